"""The built-in tasks, which are the steps of deploy, runstart, runstop and teardown.

Each looks at the pipeline afresh. It asks `compare` for all the changes that lead to the goal, or `to_cold`
for all that lead back, and carries out those of its own types.
"""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from milk_config import MilkPipesError
from milk_pipes.operate.commands import link, opening, starting
from milk_pipes.operate.commands.job import Job
from milk_pipes.operate.decide import linkages
from milk_pipes.operate.decide.compare import compare, to_cold
from milk_pipes.operate.decide.edits import refuse_edits
from milk_pipes.operate.decide.leftovers import deaths_to_accept, leftovers
from milk_pipes.operate.decide.plans import Task
from milk_pipes.operate.decide.state import require_claim
from milk_pipes.operate.host import logs
from milk_pipes.operate.host.marks import marked_pids
from milk_pipes.operate.host.sessions import our_sessions
from milk_pipes.operate.host.tmux import server_of
from milk_pipes.operate.model import changes
from milk_pipes.operate.model.changes import Change, UnitChange
from milk_pipes.operate.model.goal import Goal
from milk_pipes.operate.model.live import Live
from milk_pipes.operate.model.units import Role
from milk_pipes.system.waiting import patience, wait_for

_RUN_END_PATIENCE = 12  # times the usual wait: a calibration takes minutes


class Scope(NamedTuple):
    """What a plan's step asks of its task."""

    units: Collection[str] = ()  # none means all
    heads_for_cold: bool = False  # its plan does

    def share(self, due: Iterable[Change], *types: type[Change]) -> list[Change]:
        """The changes of these types, but for those to other units."""
        return [change for change in due if isinstance(change, types) and self._covers(change)]

    def _covers(self, change: Change) -> bool:
        return not self.units or not isinstance(change, UnitChange) or change.unit in self.units


def goal_for_deploy(job: Job, live: Live) -> Goal:
    """A unit that is not running would start from its executable as that is now."""
    return job.goal(live, ask_again=[name for name, unit in live.units.items() if not unit.is_running])


def claim_rundir(job: Job, scope: Scope) -> None:
    live = job.look()
    goal = goal_for_deploy(job, live)
    if live.claim:
        job.carry_out(live, scope.share(compare(goal, live), changes.ExtendClaim))
    else:
        job.carry_out(live, [changes.ClaimName(goal, live.engine, job.released_tuning)])


def init_fps(job: Job, scope: Scope) -> None:
    _deploy_share(job, scope, changes.InitFps, changes.SetValue, changes.RecordUnit)


def load_data(job: Job, scope: Scope) -> None:
    _deploy_share(job, scope, changes.RecordSettings, changes.FillStream)


def conf_start(job: Job, scope: Scope) -> None:
    _deploy_share(job, scope, changes.StartConf)


def _deploy_share(job: Job, scope: Scope, *types: type[Change]) -> None:
    live = job.look()
    goal = goal_for_deploy(job, live)
    everything = compare(goal, live)
    due = scope.share(everything, *types)
    if due and not job.report.dry_run:
        require_claim(live, "a plan that deploys begins with ClaimRundir")
        _refuse_half_measures(goal, live, due, everything)
    job.carry_out(live, due)


def _refuse_half_measures(goal: Goal, live: Live, due: list[Change], everything: list[Change]) -> None:
    """A confdir's plan may leave out the steps that its changes depend on."""
    units = {change.unit for change in due if isinstance(change, UnitChange)}
    if unclaimed := sorted(units - live.applied.units.keys()):
        raise MilkPipesError(f"{', '.join(unclaimed)} is new, so the plan needs ClaimRundir before this step")
    if units:
        refuse_edits(goal, live, Scope(units).share(everything, changes.DestroyFps, changes.RecordUnit))


def run_start(job: Job, scope: Scope) -> None:
    starting.start(job, scope.units)


def wait_run_end(job: Job, scope: Scope) -> None:
    seconds = _RUN_END_PATIENCE * patience()
    names = list(scope.units or job.look().running)

    def unfinished() -> list[str]:
        units = job.look_at_few(names).units
        return [name for name in names if name in units and units[name].is_running]

    if not wait_for(lambda: not unfinished(), seconds):
        raise MilkPipesError(f"{', '.join(unfinished())} did not end within {seconds:g} s")
    for name in names:
        _require_ended_well(job, name)
    job.carry_out(job.look(), [])  # which records the streams that they made


def _require_ended_well(job: Job, name: str) -> None:
    unit = job.look_at_few([name]).units.get(name)
    if not unit or not unit.run.launched:
        return
    output = logs.last_words(logs.log_path(job.site.rootdir, name, Role.RUN))
    worker = job.look_at_few([name]).units[name].run  # its exit status is on record before its log ends
    if worker.exit_status != 0:
        raise MilkPipesError(f"{name} failed ({worker.ending}){output}")


def run_stop(job: Job, scope: Scope) -> None:
    live = job.look()
    # An `apply` that was cut short must not start these again.
    still_to_start = tuple(name for name in live.applied.to_start if scope.units and name not in scope.units)
    due = [changes.RecordToStart(still_to_start), *scope.share(to_cold(live), changes.StopRun)]
    ended = {
        each.unit: each for each in (*deaths_to_accept(live, scope.units), *_leftovers(job, live, Role.RUN))
    }
    job.carry_out(live, [*due, *scope.share(ended.values(), changes.ClearAway)], urgent=True)
    if job.early_opening:
        job.early_opening.mend()  # a unit may have written until it stopped


def _leftovers(job: Job, live: Live, role: Role) -> list[changes.ClearAway]:
    return [] if live.rival else leftovers(live, marked_pids(job.site), role)


def deapply_all_linkages(job: Job, scope: Scope) -> None:
    if scope.heads_for_cold:
        live = job.look()
        try:
            if not live.rival:
                opening.make_safe(job.site, job.report)  # while the links still lead to the mirror
        finally:
            job.carry_out(live, linkages.drop_links(live), urgent=True)
    else:
        link.unlink(job, link.ALL)


def conf_stop(job: Job, scope: Scope) -> None:
    live = job.look()
    job.carry_out(
        live,
        scope.share([*to_cold(live), *_leftovers(job, live, Role.CONF)], changes.StopConf, changes.ClearAway),
        urgent=True,
    )


def kill_tmux(job: Job, scope: Scope) -> None:
    live = job.look()
    config = job.config_if_any()
    if config:
        is_wanted = config.teardown_kill_tmux
    else:
        is_wanted = live.applied.settings.kill_tmux or not live.rootdir_exists
    if is_wanted:
        job.carry_out(live, scope.share(session_closings(job, live), changes.CloseSession), urgent=True)


def session_closings(job: Job, live: Live) -> list[Change]:
    """A session that is left from a unit no longer known goes by its own name."""
    sessions = [] if live.rival else our_sessions(job.site, server_of(live.claim))
    units = {unit.fps_name: name for name, unit in live.units.items()}
    return [changes.CloseSession(units.get(session, session), session) for session in sessions]


def destroy_fps(job: Job, scope: Scope) -> None:
    live = job.look()
    job.carry_out(live, scope.share(to_cold(live), changes.DestroyFps), urgent=scope.heads_for_cold)


def release_rundir(job: Job, scope: Scope) -> None:
    live = job.look()
    job.carry_out(live, scope.share(to_cold(live), changes.ReleaseClaim), urgent=True)
    job.released_tuning = live.applied.carried_over


TASKS: dict[str, Callable[[Job, Scope], None]] = {
    Task.CLAIM_RUNDIR: claim_rundir,
    Task.INIT_FPS: init_fps,
    Task.LOAD_DATA: load_data,
    Task.CONF_START: conf_start,
    Task.RUN_START: run_start,
    Task.WAIT_RUN_END: wait_run_end,
    Task.RUN_STOP: run_stop,
    Task.DEAPPLY_ALL_LINKAGES: deapply_all_linkages,
    Task.CONF_STOP: conf_stop,
    Task.KILL_TMUX: kill_tmux,
    Task.DESTROY_FPS: destroy_fps,
    Task.RELEASE_RUNDIR: release_rundir,
}
