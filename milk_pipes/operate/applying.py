"""Apply: bring a confdir's edits into the rootdir, and make the smallest change to the live pipeline."""

from milk_config import MilkPipesError
from milk_pipes.operate.carry import carry_out
from milk_pipes.operate.checking import require_sound
from milk_pipes.operate.compare import Change, compare, starts
from milk_pipes.operate.goal import build_goal
from milk_pipes.operate.health import replaced_streams
from milk_pipes.operate.session import Session
from milk_pipes.operate.states import require
from milk_pipes.provision.resyncing import staged


def apply(session: Session, restart: bool) -> None:
    if not session.live.rival:
        require(session.live, "cold_or_consistent", mends=["deploy", "unlink all"])
    with staged(session.site.rootdir, session.listener) as stage:
        live, changes = session.look(), []  # again, since hooks may have taken minutes
        session.config = stage.config
        if live.claim:
            session.goal = build_goal(stage.config, stage.folder, live.engine, live.applied)
            changes = compare(session.goal, live)
            require_sound(session, changes)
            changes += _restarts(session, changes, restart)
        if (in_the_way := [change for change in changes if change.verb == "stop"]) and not restart:
            reasons = "".join(f"\n  {change.subject}: {change.detail}" for change in in_the_way)
            refusal = (
                f"running units would have to be stopped:{reasons}\n`milk-pipes apply --restart` does so"
            )
            if not session.dry_run:
                raise MilkPipesError(f"nothing was changed, since {refusal}")
            session.listener.warning(refusal)
        session.tell(stage.actions)
        if not session.dry_run:
            if (
                due := [change.subject for change in changes if change.verb == "start"]
            ) != live.applied.resume:
                live.applied.resume = due
                session.save()
            stage.commit()
    carry_out(session, changes)
    # A restarted unit may have made its output anew, under readers that were not restarted.
    for _ in range(len(live.units) if restart and not session.dry_run else 0):
        if not (more := _restarts(session, [], restart)):
            break
        session.live.applied.resume = [change.subject for change in more if change.verb == "start"]
        session.save()
        carry_out(session, more)


def _restarts(session: Session, changes: list[Change], restart: bool) -> list[Change]:
    """Stop the stranded units. Start what is stopped, and what is new to a running pipeline."""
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
    wanted = {*stopped, *new, *live.applied.resume}
    order = [name for name in dict.fromkeys((*goal.starts, *goal.units)) if name in wanted]
    written = {change.subject for change in changes if change.verb == "set"}
    rebuilt = {change.subject for change in changes if change.verb == "init"}
    due = starts(goal, live, order, stopped)
    return stranded + [c for c in due if c.verb == "start" or not (c.subject in written or c.unit in rebuilt)]
