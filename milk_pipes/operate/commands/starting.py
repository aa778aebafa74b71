"""Starting units, for runstart, restart and a respawn, and mending the readers that a start strands."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from milk_config import MilkPipesError
from milk_config.errors import unknown
from milk_pipes.operate.check.review import require_sound_units
from milk_pipes.operate.commands.check import proposal_of
from milk_pipes.operate.commands.job import Job
from milk_pipes.operate.decide.compare import compare, last_started_first
from milk_pipes.operate.decide.edits import refuse_edits
from milk_pipes.operate.decide.plans import find_plan
from milk_pipes.operate.decide.restarts import Stranded, stops_of
from milk_pipes.operate.decide.starts import starts
from milk_pipes.operate.decide.state import Accepts, require, require_claim
from milk_pipes.operate.model import changes
from milk_pipes.operate.model.changes import Change, RecordToStart, StopRun, StreamChange, UnitChange
from milk_pipes.operate.model.goal import Goal
from milk_pipes.operate.model.live import Live, WorkerStatus
from milk_pipes.operate.observe.live import look
from milk_pipes.operate.observe.stranded import stranded_units
from milk_pipes.operate.records.claim import all_claims


def start(job: Job, units: Collection[str]) -> None:
    """Those of these that are not running, or with none those that start by default."""
    live = job.look()
    require_claim(live, "run `milk-pipes deploy` first")
    wanted = units or job.goal(live).settings.default_starts
    _stop_and_start(job, live, [name for name in wanted if name not in live.running])


def restart(job: Job, units: Sequence[str]) -> None:
    if not units:
        raise MilkPipesError("restart takes the names of units")
    for name in units:
        if name not in job.config.compute_units:
            raise MilkPipesError(unknown("unit", name, job.config.compute_units))
    find_plan(job.config, "runstart")  # which may not be allowed
    live = job.look()
    require(live, Accepts.CONSISTENT)
    unfinished = [name for name in live.applied.to_start if name not in live.running]  # by a killed restart
    _stop_and_start(job, live, list(dict.fromkeys([*units, *unfinished])))


def respawn(job: Job, unit: str) -> None:
    """Under the lock it may turn out that someone has started it, stopped it or torn it down."""
    live = job.look()
    if unit in live.units and live.units[unit].run.status is WorkerStatus.DIED:
        require(live, Accepts.CONSISTENT)
        _stop_and_start(job, live, [unit])


def _stop_and_start(job: Job, live: Live, names: list[str]) -> None:
    if not names:
        return
    goal = job.goal(live, ask_again=names)
    stops = [StopRun(name) for name in names if name in live.running]
    due = [*_changes_before_start(goal, live, names), *_around(stops, goal, live, names)]
    require_sound_units(proposal_of(job, goal, live, due), names, job.listener)
    stranded_before = stranded_units(job.site, live)
    job.carry_out(live, due)
    if live.running:
        written = {stream for name in names for stream in live.units[name].flow.writes}
        mend_stranded(
            job, goal, {name: found for name, found in stranded_before.items() if written.isdisjoint(found)}
        )
    name_stranded_elsewhere(job)


def _around(stops: list[StopRun], goal: Goal, live: Live, names: Collection[str]) -> list[Change]:
    """The stops and the starts. What stops is promised its start, in case the command is killed."""
    stopping = [stop.unit for stop in stops]
    promise = [RecordToStart(tuple(dict.fromkeys([*live.applied.to_start, *stopping])))] if stops else []
    return [*promise, *last_started_first(stops, live), *starts(goal, live, names, stopping)]


def _changes_before_start(goal: Goal, live: Live, names: Collection[str]) -> list[Change]:
    """A start may write new values and start a conf process. If its units lack more, it is refused."""
    streams = {stream for name in names if name in live.units for stream in live.units[name].flow.named}
    everything = compare(goal, live)
    to_streams = [each for each in everything if isinstance(each, StreamChange) and each.stream in streams]
    to_units = [each for each in everything if isinstance(each, UnitChange) and each.unit in names]
    refuse_edits(goal, live, [*to_streams, *to_units])
    lacking = [change.stream for change in to_streams]
    lacking += [change.unit for change in to_units if isinstance(change, changes.InitFps)]
    lacking += [name for name in names if name not in live.units]
    if lacking:
        raise MilkPipesError(
            f"{', '.join(dict.fromkeys(lacking))}: not as configured; run `milk-pipes apply`"
        )
    return [
        each
        for each in to_units
        if isinstance(each, changes.SetValue | changes.RecordUnit | changes.StartConf)
    ]


def mend_stranded(job: Job, goal: Goal, left_alone: Stranded) -> Live:
    """A unit that has started may have made its output anew, under readers that were running.

    Units that were stranded before, as `left_alone` has them, are not this command's doing.
    """
    live = job.look()
    for _ in goal.units:  # each round gets one unit further downstream, and a ring must not go on for ever
        stranded = {
            name: streams
            for name, streams in stranded_units(job.site, live).items()
            if name in goal.units and streams != left_alone.get(name)
        }
        if not stranded:
            break
        job.carry_out(live, _around(stops_of(stranded), goal, live, stranded))
        live = job.look()
    return live


def name_stranded_elsewhere(job: Job) -> None:
    """Another pipeline's units are not ours to restart."""
    for claim in all_claims(job.site.shm_dir, but=job.site.name):
        theirs = job.site.neighbour(claim)
        with suppress(MilkPipesError, OSError):
            for name, streams in stranded_units(theirs, look(theirs)).items():
                advice = f"`milk-pipes restart {name} -p {claim.name}` mends that"
                job.listener.warning(f"{claim.name}/{name} still maps the old {', '.join(streams)}; {advice}")
