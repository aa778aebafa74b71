"""The built-in tasks. Each takes its share of the one comparison, for some units or for all."""

from collections.abc import Callable, Collection, Sequence

from milk_config import MilkPipesError
from milk_config.errors import unknown
from milk_pipes.operate import logs, stopping, streams
from milk_pipes.operate.carry import carry_out
from milk_pipes.operate.checking import require_sound
from milk_pipes.operate.compare import Change, compare, starts, to_cold
from milk_pipes.operate.session import Session
from milk_pipes.system.waiting import patience, wait_for

Task = Callable[[Session, Sequence[str]], None]

_RUN_END_PATIENCE = 12  # times the usual wait: a calibration takes minutes
_STREAM_VERBS = ("create", "load", "link", "unlink")


def _share(changes: Collection[Change], verbs: Collection[str], units: Collection[str]) -> list[Change]:
    return [change for change in changes if change.verb in verbs and (not units or change.unit in units)]


def refuse_edits(session: Session, changes: Collection[Change]) -> None:
    """A new value for a stopped unit is simply written. Any other edit is for `apply` to make."""
    running = session.live.running
    edits = [
        c
        for c in changes
        if c.edit and c.verb != "stop" and (c.verb not in ("set", "skip") or c.unit in running)
    ]
    if edits:
        names = ", ".join(dict.fromkeys(change.subject for change in edits))
        raise MilkPipesError(
            f"the rootdir has changed since it was deployed ({names}); run `milk-pipes apply`"
        )


def _towards_goal(*verbs: str, by_unit: bool = True) -> Task:
    def task(session: Session, units: Sequence[str]) -> None:
        changes = _share(compare(session.goal, session.live), verbs, units if by_unit else ())
        if changes and not session.live.claim and not session.dry_run and "claim" not in verbs:
            raise MilkPipesError(f"{session.site.name} is cold: a plan that deploys begins with ClaimRundir")
        carry_out(session, changes)

    return task


def _towards_cold(verb: str) -> Task:
    return lambda session, units: carry_out(session, _share(to_cold(session.live), [verb], units))


def run_start(session: Session, units: Sequence[str]) -> None:
    goal, live = session.goal, session.live
    if not live.claim:
        raise MilkPipesError(f"{session.site.name} is cold; run `milk-pipes deploy` first")
    due = starts(goal, live, dict.fromkeys(units) or goal.starts)
    if not (names := {change.unit for change in due}):
        return
    named = {stream for name in names & live.units.keys() for stream in live.units[name].flow.named}
    ours = [
        c for c in compare(goal, live) if (c.subject in named if c.verb in _STREAM_VERBS else c.unit in names)
    ]
    refuse_edits(session, ours)
    lacking = [c.subject for c in ours if c.verb in ("init", *_STREAM_VERBS)] + sorted(
        names - live.units.keys()
    )
    if lacking:
        raise MilkPipesError(
            f"{', '.join(dict.fromkeys(lacking))}: not as configured; run `milk-pipes apply`"
        )
    own = _share(ours, ("set", "skip", "record", "confstart"), names)
    require_sound(session, own, only=names)
    carry_out(session, own + due)


def run_stop(session: Session, units: Sequence[str]) -> None:
    applied = session.live.applied
    if applied.resume:  # an `apply` that was cut short must not start them again
        applied.resume = [name for name in applied.resume if units and name not in units]
        session.save()
    _towards_cold("stop")(session, units)


def wait_run_end(session: Session, units: Sequence[str]) -> None:
    live, seconds = session.live, _RUN_END_PATIENCE * patience()
    names = list(units or live.running)

    def unfinished() -> list[str]:
        workers = {name: live.look_at(name).run for name in names}
        return [name for name, worker in workers.items() if worker.process]

    if not wait_for(lambda: not unfinished(), seconds):
        raise MilkPipesError(f"{', '.join(unfinished())} did not end within {seconds:g} s")
    for name in names:
        log = logs.log_path(session.site.rootdir, name, "run")
        if live.look_at(name).run.launched:
            wait_for(lambda: logs.last_run(log)[1], 1)  # noqa: B023
            if (worker := live.look_at(name).run).status != 0:
                raise MilkPipesError(
                    f"{name} failed ({worker.ending}){logs.quoted_output(logs.last_run(log)[0])}"
                )
    session.look()
    session.adopt_streams()


def relink(session: Session, modes: Sequence[str]) -> None:
    """Make `modes` the applied linkages, with the values that go with them."""
    live = session.live
    session.goal = session.goal.linked(modes)
    everything = compare(session.goal, live)
    changes = _share(everything, ("intend", "unlink", "link", "set", "skip", "record"), ())
    if live.running and modes == live.applied.modes and not _share(changes, ("link", "unlink"), ()):
        return
    _refuse_while_running(session)
    refuse_edits(session, [change for change in everything if change.verb not in ("link", "unlink")])
    if missing := _share(everything, ("reserve", "init"), ()):
        raise MilkPipesError(f"{missing[0].subject} is not wholly deployed; run `milk-pipes deploy`")
    require_sound(session, changes, only={change.unit for change in changes if change.verb == "set"})
    carry_out(session, changes)


def _refuse_while_running(session: Session) -> None:
    if running := session.live.running:
        raise MilkPipesError(
            f"links cannot change under running units ({', '.join(running)}); run `milk-pipes runstop` first"
        )


def link(session: Session, mode: str) -> None:
    linkages = session.config.systemlinkage
    applied = session.live.applied.modes
    kept = [m for m in applied if m == mode or not linkages.get(m, {}).keys() & linkages[mode].keys()]
    relink(session, kept if mode in kept else [*kept, mode])


def unlink(session: Session, mode: str = "all") -> None:
    """Links go from any state. The base values go back too, where there are blocks to hold them."""
    live, applied = session.live, session.live.applied
    if mode != "all" and mode not in applied.modes:
        if mode not in session.config.systemlinkage:
            raise MilkPipesError(unknown("linkage", mode, [*session.config.systemlinkage, "all"]))
        return
    changes = _share(to_cold(live), ["unlink"], ())
    if not changes and not applied.modes:
        return
    if not session.closing:
        _refuse_while_running(session)
        if mode != "all" or (
            live.claim
            and not live.claim.flaw
            and all(u.fps or not u.spec or not u.spec.program.has_fps for u in live.units.values())
        ):
            relink(session, [kept for kept in applied.modes if mode not in (kept, "all")])
            return
    applied.modes, applied.links = [], {}
    session.save()
    carry_out(session, changes)


def kill_tmux(session: Session, units: Sequence[str], always: bool = False) -> None:
    live, config = session.live, session.config_if_any()
    if always or (
        config.teardown_kill_tmux if config else live.applied.kill_tmux or not session.site.rootdir.is_dir()
    ):
        carry_out(
            session,
            _share([Change("close", name) for name in stopping.our_sessions(session)], ["close"], units),
        )


def delete_streams(session: Session) -> None:
    carry_out(session, streams.deletions(session))


TASKS: dict[str, Task] = {
    "ClaimRundir": _towards_goal("claim", "reserve", by_unit=False),
    "InitFPS": _towards_goal("init", "set", "skip", "record"),
    "LoadData": _towards_goal("intend", "create", "load", by_unit=False),
    "ConfStart": _towards_goal("confstart"),
    "RunStart": run_start,
    "WaitRunEnd": wait_run_end,
    "RunStop": run_stop,
    "DeapplyAllLinkages": lambda session, _: unlink(session),
    "ConfStop": _towards_cold("confstop"),
    "KillTmux": kill_tmux,
    "DestroyFPS": _towards_cold("destroy"),
    "ReleaseRundir": lambda session, _: _towards_cold("release")(session, ()),
}
