"""The automatic snapshot, taken before tuned values are overwritten or dropped."""

import shlex
from collections.abc import Iterator, Sequence

from milk_config import MilkPipesError
from milk_config.errors import counted
from milk_config.tree import toml_text
from milk_pipes.operate.carry.work import Result, Work
from milk_pipes.operate.model.changes import TakeSnapshot
from milk_pipes.operate.records.snapshots import LAST, new_path, snapshot_folder, write_snapshot
from milk_pipes.system.listener import Outcome


def take_snapshot(work: Work, changes: Sequence[TakeSnapshot]) -> Iterator[Result]:
    """In the rootdir or, if that cannot take it, in shared memory."""
    (change,) = changes
    site = work.site
    reason = f"before {work.report.command}"
    # `last` is what a tired operator restores, so it must neither flip nor turn into a mere switch.
    passed_over = change.undoes_last or change.only_switches
    for parent in (site.rootdir, site.state_folder):
        path = new_path(snapshot_folder(parent), None)
        try:
            write_snapshot(path, site.name, change.values, change.modes, reason, passed_over)
        except OSError:
            continue
        if parent != site.rootdir:
            restore_by = str(path)
        elif change.undoes_last:
            restore_by = path.stem
        else:
            restore_by = LAST
        yield Result(change, action=change.action(shlex.quote(restore_by)))
        return
    yield _no_room(work, change)


def _no_room(work: Work, change: TakeSnapshot) -> Result:
    count = counted(len(change.values), "tuned value")
    if not work.urgent:
        error = MilkPipesError(f"there is no room for a snapshot of {count}, so nothing is overwritten")
        return Result(change, Outcome.FAILED, error)
    listing = "".join(f"\n  {ref} = {toml_text(value)}" for ref, value in change.values.items())
    error = MilkPipesError(f"there is no room for a snapshot, so note these {count}:{listing}")
    work.report.warn(str(error))
    return Result(change, Outcome.FAILED, error, stops_the_rest=False)
