"""apply: bring a confdir's edits into the rootdir, and make the smallest change to the live pipeline.

resync brings them into the rootdir alone.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from milk_config import MilkPipesError
from milk_pipes.operate.check.findings import Proposal
from milk_pipes.operate.check.review import require_sound
from milk_pipes.operate.commands.job import Job
from milk_pipes.operate.commands.starting import mend_stranded, name_stranded_elsewhere
from milk_pipes.operate.decide.compare import compare
from milk_pipes.operate.decide.gate import Admitted
from milk_pipes.operate.decide.restarts import possibly_stranded, restarts
from milk_pipes.operate.decide.state import Accepts, Remedy, require
from milk_pipes.operate.model.changes import Change, RecordToStart, StartRun, StopConf, StopRun, actions_of
from milk_pipes.operate.model.goal import Goal
from milk_pipes.operate.model.live import Live, WorkerStatus
from milk_pipes.operate.observe.goal import GoalReader
from milk_pipes.operate.observe.stranded import stranded_units
from milk_pipes.provision.resync import Resync, Stage, finish, staged
from milk_pipes.system.listener import Action

_RESTART_ADVICE = "`milk-pipes apply --restart` does so"


def apply(job: Job, restart: bool, unset: Collection[str]) -> None:
    live = job.look()
    if not live.rival:
        require(live, Accepts.COLD_OR_CONSISTENT, mends=[Remedy.DEPLOY, Remedy.UNLINK])
    with staged(job.site.rootdir, job.listener, unset=unset) as stage:
        live = job.look()  # again, since hooks may have taken minutes
        if not live.claim:
            _commit(job, stage)
            return
        goal, changes = _decide(job, live, stage, restart)
        if not restart:
            _refuse_stops(job, changes)
        admitted = job.prepare(live, changes)
        with job.report.ahead_of(actions_of(admitted.changes)):
            job.carry_out(live, [_promise_of_starts(changes)])  # first, as the edit is what calls for them
            _commit(job, stage)
    if job.report.dry_run:
        job.carry(admitted)
        if restart or _stops(changes):
            _foretell_restarts(job, goal, live, changes)
        return
    _carry_in_two_halves(job, goal, admitted)
    _warn_of_the_dead(job, mend_stranded(job, goal, left_alone={}) if restart else job.look())
    if restart:
        name_stranded_elsewhere(job)


def _carry_in_two_halves(job: Job, goal: Goal, admitted: Admitted) -> None:
    """Stopping may take seconds, in which a value can be tuned. So what follows it is decided again."""
    stops = [change for change in admitted.changes if isinstance(change, StopRun | StopConf)]
    if not stops:
        job.carry(admitted)
        return
    end = admitted.changes.index(stops[-1]) + 1
    with job.report.ahead_of(actions_of(admitted.changes[end:])):
        job.carry(admitted._replace(changes=admitted.changes[:end], left_off=[]))
    live = job.look()
    changes = compare(goal, live)
    changes += restarts(goal, live, changes, stranded={}, revive=False)
    job.carry_out(live, [_promise_of_starts(changes), *changes])


def _stops(changes: Sequence[Change]) -> list[StopRun]:
    return [change for change in changes if isinstance(change, StopRun)]


def _decide(job: Job, live: Live, stage: Stage, restart: bool) -> tuple[Goal, list[Change]]:
    """The goal of the staged rootdir, and the checked changes that lead to it."""
    reader = GoalReader(job.site, live, stage.config, stage.folder)
    goal = reader.goal(live, ask_again=stage.config.compute_units)
    changes = compare(goal, live)
    stranded = stranded_units(job.site, live) if restart else {}
    changes += restarts(goal, live, changes, stranded, revive=restart)
    require_sound(Proposal(job.site, stage.config, reader.place, goal, live, changes), job.listener)
    return goal, changes


def _refuse_stops(job: Job, changes: Sequence[Change]) -> None:
    reasons = [f"  {change.unit}: {change.why}" for change in _stops(changes)]
    if not reasons:
        return
    refusal = "\n".join(["running units would have to be stopped:", *reasons, _RESTART_ADVICE])
    if not job.report.dry_run:
        raise MilkPipesError(f"nothing was changed, since {refusal}")
    job.listener.warning(refusal)


def _promise_of_starts(changes: Sequence[Change]) -> Change:
    return RecordToStart(tuple(change.unit for change in changes if isinstance(change, StartRun)))


def _commit(job: Job, stage: Stage) -> None:
    with job.report.attempt(stage.actions):
        if not job.report.dry_run:
            stage.commit()


def _foretell_restarts(job: Job, goal: Goal, live: Live, changes: Sequence[Change]) -> None:
    """What `mend_stranded` could come to do."""
    for name, stream in possibly_stranded(goal, live, changes).items():
        job.report.tell_done([Action("restart", name, f"only if {stream} is made anew")])


def _warn_of_the_dead(job: Job, live: Live) -> None:
    dead = [name for name, unit in live.units.items() if unit.run.status is WorkerStatus.DIED]
    if dead:
        job.listener.warning(f"still dead, until `milk-pipes runstart {' '.join(dead)}`: {', '.join(dead)}")


def finish_killed_resync(job: Job) -> None:
    finish(job.site.rootdir)


def resync(
    job: Job,
    artifacts: Collection[str],
    overrides: Mapping[str, Any] | None,
    unset: Collection[str],
    overwrite_local: bool,
) -> Resync:
    if running := job.look().running:
        raise MilkPipesError(
            f"{', '.join(running)} of {job.site.name} is running; `milk-pipes apply` changes a running "
            "pipeline, and `milk-pipes runstop` stops it"
        )
    with staged(job.site.rootdir, job.listener, artifacts, overrides, unset, overwrite_local) as stage:
        _commit(job, stage)
        return Resync(stage.actions, stage.changes)
