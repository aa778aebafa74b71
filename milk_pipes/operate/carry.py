"""Carry out: make a list of changes, verb by verb, looking again after each."""

from collections.abc import Callable, Collection, Sequence
from itertools import groupby

from milk_config import ConfigError
from milk_pipes.operate import blocks, starting, stopping, streams
from milk_pipes.operate.claim import all_claims, clashes, write_claim
from milk_pipes.operate.compare import BOOKKEEPING, Change, in_order
from milk_pipes.operate.session import Session
from milk_pipes.system import files
from milk_pipes.system.listener import Action
from milk_pipes.system.locks import locked


def _claim(session: Session, _: Sequence[Change]) -> None:
    """Take the name and the loop number, or add the names of new units and streams to them."""
    site, goal, applied = session.site, session.goal, session.live.applied
    with locked(files.shared_folder(site.rundir.parent), "the list of pipelines"):
        if found := list(clashes(goal.config, all_claims(site.shm_dir, site.name))):
            raise ConfigError(goal.config.problems(found))
        applied.units = goal.units | applied.units
        applied.streams = dict.fromkeys(goal.streams, "") | applied.streams
        if session.live.claim:
            session.save()
        else:
            applied.rootdir, applied.starts = str(site.rootdir), goal.starts
            applied.kill_tmux = goal.config.teardown_kill_tmux
            write_claim(site.rundir, goal.config, applied, session.live.engine.name, session.tmux.socket)


_EFFECTS: dict[str, Callable[[Session, Sequence[Change]], None]] = {
    "claim": _claim,
    "reserve": _claim,
    "stop": stopping.stop,
    "confstop": stopping.confstop,
    "close": stopping.close,
    "destroy": blocks.destroy,
    "forget": blocks.forget,
    "intend": streams.intend,
    "unlink": streams.unlink,
    "init": blocks.init,
    "set": blocks.set_values,
    "skip": blocks.skip,
    "record": blocks.record,
    "create": streams.load,
    "load": streams.load,
    "link": streams.link,
    "confstart": starting.confstart,
    "start": starting.start,
    "delete": streams.delete,
    "release": stopping.release,
}


def _action(session: Session, change: Change) -> Action:
    size = session.sizes.get(change.subject) if change.verb == "load" else None
    return Action(change.verb, change.subject, f"{size} from {change.detail}" if size else change.detail)


def carry_out(session: Session, changes: Collection[Change]) -> None:
    """In a dry run, only report them."""
    session.keep_tuned(change.subject for change in changes if change.verb in ("set", "destroy"))
    for verb, group in groupby(in_order(changes), key=lambda change: change.verb):
        batch = list(group)
        session.tell([_action(session, change) for change in batch if verb not in BOOKKEEPING])
        if not session.dry_run or verb == "skip":
            try:
                _EFFECTS[verb](session, batch)
            finally:
                session.look()
