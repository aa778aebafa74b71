"""Apply: bring a confdir's edits into the rootdir, and make the smallest change to the live pipeline."""

from collections.abc import Collection

from milk_config import MilkPipesError
from milk_pipes.operate.carry import carry_out
from milk_pipes.operate.checking import require_sound
from milk_pipes.operate.compare import Change, compare, starts
from milk_pipes.operate.goal import build_goal
from milk_pipes.operate.health import replaced_streams
from milk_pipes.operate.session import Session
from milk_pipes.operate.states import require
from milk_pipes.provision.resync import staged


def apply(session: Session, restart: bool, unset: Collection[str]) -> None:
    if not session.live.rival:
        require(session.live, "cold_or_consistent", mends=["deploy", "unlink all"])
    with staged(session.site.rootdir, session.listener, unset=unset) as stage:
        live, changes = session.look(), []  # again, since hooks may have taken minutes
        session.config = stage.config
        if live.claim:
            session.goal = build_goal(stage.config, stage.folder, live.engine, live.applied)
            changes = compare(session.goal, live)
            changes += _restarts(session, changes, restart)
            require_sound(session, changes)
        if not restart:
            _refuse_stops(session, changes)
        session.tell(stage.actions)
        if not session.dry_run:
            _promise_starts(session, changes)
            stage.commit()
    carry_out(session, changes)
    if session.dry_run:
        return
    # A restarted unit may have made its output anew, under readers that were not restarted.
    for _ in range(len(live.units) if restart else 0):
        if not (more := _restarts(session, [], restart)):
            break
        _promise_starts(session, more)
        carry_out(session, more)
    if dead := [name for name, unit in session.live.units.items() if unit.run.died]:
        session.listener.warning(
            f"still dead, until `milk-pipes runstart {' '.join(dead)}`: {', '.join(dead)}"
        )


def _refuse_stops(session: Session, changes: list[Change]) -> None:
    if reasons := "".join(f"\n  {c.subject}: {c.detail}" for c in changes if c.verb == "stop"):
        refusal = f"running units would have to be stopped:{reasons}\n`milk-pipes apply --restart` does so"
        if not session.dry_run:
            raise MilkPipesError(f"nothing was changed, since {refusal}")
        session.listener.warning(refusal)


def _promise_starts(session: Session, changes: list[Change]) -> None:
    """So that a killed apply, run again, starts what it had stopped."""
    if (
        due := [change.subject for change in changes if change.verb == "start"]
    ) != session.live.applied.resume:
        session.live.applied.resume = due
        session.save()


def _restarts(session: Session, changes: list[Change], restart: bool) -> list[Change]:
    """Stop the stranded units. Start what is stopped, new to a running pipeline, or dead and now edited."""
    goal, live = session.goal, session.live
    stopped = [change.subject for change in changes if change.verb == "stop"]
    stranded = [
        Change("stop", name, f"it still maps the old {', '.join(replaced)}")
        for name in (live.running if restart else ())
        if name not in stopped and (replaced := replaced_streams(live, name))
    ]
    stopped += [change.subject for change in stranded]
    is_running = set(live.running) & set(live.applied.starts) or live.applied.resume
    new = [name for name in goal.starts if name not in live.applied.starts and is_running]
    edited = {change.subject for change in changes if change.verb in ("record", "create", "load", "link")}
    mended = [
        name
        for name, unit in live.units.items()
        if restart and unit.run.died and name in goal.starts and edited & {name, *unit.flow.named}
    ]
    wanted = {*stopped, *new, *mended, *live.applied.resume}
    order = [name for name in dict.fromkeys((*goal.starts, *goal.units)) if name in wanted]
    written = {change.subject for change in changes if change.verb == "set"}
    rebuilt = {change.subject for change in changes if change.verb == "init"}
    due = starts(goal, live, order, stopped)
    return stranded + [c for c in due if c.verb == "start" or not (c.subject in written or c.unit in rebuilt)]
