"""Taking a name and a loop number on this machine, and giving them back."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from milk_config import ConfigError, MilkPipesError, Problem
from milk_pipes.operate.carry.work import Result, Work
from milk_pipes.operate.decide import bookkeeping
from milk_pipes.operate.decide.ownership import clashes
from milk_pipes.operate.host.guard_line import stop_guard
from milk_pipes.operate.host.tmux import server_of
from milk_pipes.operate.model.applied import Applied
from milk_pipes.operate.model.changes import ClaimName, ExtendClaim, ReleaseClaim
from milk_pipes.operate.model.goal import Goal
from milk_pipes.operate.records.claim import all_claims, claims_locked, remove_claim, write_claim
from milk_pipes.operate.records.whereabouts import remove_whereabouts, write_whereabouts


def claim_name(work: Work, changes: Sequence[ClaimName]) -> Iterator[Result]:
    (change,) = changes
    site = work.site
    with claims_locked(site.shm_dir):
        _refuse_clashes(work, change.goal)
        applied = bookkeeping.after(Applied(rootdir=str(site.rootdir)), change)
        socket_path = server_of(None).socket_path
        write_whereabouts(site.rootdir, site.shm_dir)
        write_claim(site.shm_dir, site.name, change.goal.loop_number, change.engine, socket_path, applied)
    work.read_claim()
    yield Result(change)


def extend_claim(work: Work, changes: Sequence[ExtendClaim]) -> Iterator[Result]:
    (change,) = changes
    with claims_locked(work.site.shm_dir):
        _refuse_clashes(work, change.goal)
        work.record(lambda applied: bookkeeping.after(applied, change))  # now, while no one else can claim
    yield Result(change)


def _refuse_clashes(work: Work, goal: Goal) -> None:
    """Another pipeline may have been deployed since the check."""
    if found := clashes(goal, all_claims(work.site.shm_dir, but=work.site.name)):
        raise ConfigError(Problem(clash.name, clash.why) for clash in found)


def release_claim(work: Work, changes: Sequence[ReleaseClaim]) -> Iterator[Result]:
    (change,) = changes
    units = {name: work.look_at(name) for name in work.seen}
    if left := [name for name, unit in units.items() if unit.fps_exists or unit.has_process]:
        raise MilkPipesError(f"the claim is kept, since {', '.join(left)} still has an FPS or a process")
    stop_guard(work.site)
    remove_claim(work.site.shm_dir, work.site.name)
    with suppress(OSError):  # with no claim and no process, it means nothing
        remove_whereabouts(work.site.rootdir)
    work.read_claim()
    _forget_removed_links(work)
    yield Result(change)


def _forget_removed_links(work: Work) -> None:
    """The ledger still lists them if shared memory was full when they went. Now there is room."""
    streams = work.look_at_streams()
    ledger = streams.ledger
    for local in streams.ledger.links:
        if not streams.is_our_link(local) and local not in streams.aside:
            ledger = ledger.without_link(local)
    if ledger != streams.ledger:
        work.save_ledger(ledger)
