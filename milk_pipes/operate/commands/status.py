"""state and list: is it working?"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from milk_config import Config, MilkPipesError
from milk_config.layout import is_rootdir
from milk_pipes.engine import header
from milk_pipes.operate import observe
from milk_pipes.operate.commands.view import View
from milk_pipes.operate.decide.limits import broken_limits
from milk_pipes.operate.decide.state import PipelineState, flaws, state_of
from milk_pipes.operate.host import logs
from milk_pipes.operate.host.site import NO_ROOTDIR, Site, machine_shm_dir
from milk_pipes.operate.model.applied import Applied
from milk_pipes.operate.model.goal import with_configured_values
from milk_pipes.operate.model.live import Live, LiveUnit, Worker, WorkerStatus
from milk_pipes.operate.model.units import Program, Role
from milk_pipes.operate.observe.stranded import stranded_units
from milk_pipes.operate.records.claim import all_claims
from milk_pipes.operate.records.trip import Trip, read_trip
from milk_pipes.provision.drift import drift
from milk_pipes.system.listener import QUIET
from milk_pipes.system.processes import is_frozen


class UnitState(NamedTuple):
    conf_pid: int | None  # None unless the process is alive
    run_pid: int | None
    conf: str  # the status in words, which for a death say how; empty if the unit has no conf process
    run: str
    last_output: str
    warnings: list[str]
    conf_status: WorkerStatus | None
    run_status: WorkerStatus


class StreamState(NamedTuple):
    """The count, the shape and the type are None for a stream that does not exist."""

    count: int | None  # type: ignore[assignment]
    rate_hz: float | None
    shape: tuple[int, ...] | None
    dtype: str | None
    remote: str | None  # where it links to


class GuardState(NamedTuple):
    pid: int | None  # None unless it is alive
    trip: Trip | None  # the last one since the deploy
    is_missing: bool  # it should be there, and is not


class State(NamedTuple):
    name: str
    state: PipelineState
    engine: str
    rootdir: Path
    links: list[str]
    reasons: list[str]  # why it is inconsistent, or whose the name is
    units: dict[str, UnitState]
    streams: dict[str, StreamState]
    tuned: int
    drift: list[str]
    loops: dict[str, bool]  # each switch, by CU.PARAM, and whether it is on
    guard: GuardState

    def to_dict(self) -> dict[str, Any]:
        return {
            **self._asdict(),
            "rootdir": str(self.rootdir),
            "units": {name: unit._asdict() for name, unit in self.units.items()},
            "streams": {name: stream._asdict() for name, stream in self.streams.items()},
            "guard": {**self.guard._asdict(), "trip": self.guard.trip._asdict() if self.guard.trip else None},
        }


class Deployment(NamedTuple):
    name: str
    state: PipelineState
    loop_number: int | None
    engine: str | None
    user: str | None
    rootdir: Path | None


def state(view: View, rates: bool) -> State:
    site = view.site
    live = view.look()
    streams = _stream_names(live)
    hertz, starved, silent = observe.rates.measure_rates(site, live, streams) if rates else ({}, [], [])
    warnings = _warnings(site, live, starved, silent)
    reasons = [str(flaw) for flaw in flaws(live)]
    if live.rival:
        reasons.append(f"the name is taken by a pipeline deployed from {live.rival.rootdir}")
    return State(
        name=live.name,
        state=state_of(live),
        engine=live.engine,
        rootdir=live.rootdir,
        links=list(live.applied.settings.modes),
        reasons=reasons,
        units={name: _unit_state(site, name, unit, warnings[name]) for name, unit in live.units.items()},
        streams={name: _stream_state(site, live, name, hertz.get(name)) for name in streams},
        tuned=len(view.tuned(live)),
        drift=_drift_notes(view, live),
        loops=_loops(live),
        guard=_guard_state(site, live),
    )


def _loops(live: Live) -> dict[str, bool]:
    found: dict[str, bool] = {}
    for name, unit in live.units.items():
        if unit.fps and unit.spec:
            values = unit.fps.values
            found |= {f"{name}.{key}": bool(values[key]) for key in unit.spec.switches if key in values}
    return found


def _guard_state(site: Site, live: Live) -> GuardState:
    if not live.claim:
        return GuardState(None, None, is_missing=False)
    pid = site.guard_pid()
    is_needed = live.applied.needs_guard and any(unit.has_process for unit in live.units.values())
    return GuardState(pid, read_trip(site.rundir), is_missing=is_needed and not pid)


def _stream_names(live: Live) -> list[str]:
    names: list[str] = []
    for unit in live.units.values():
        names += [*unit.flow.reads, *unit.flow.writes]
    names += [*live.applied.streams, *live.streams.our_links]
    names += sorted(name for name, file in live.streams.files.items() if file.ours)
    return list(dict.fromkeys(names))


def _stream_state(site: Site, live: Live, name: str, rate_hz: float | None) -> StreamState:
    remote = live.streams.links.get(name)
    found = header.peek(site.stream_path(name))
    if not found:
        return StreamState(None, None, None, None, remote)
    return StreamState(found.count, rate_hz, found.shape, found.dtype, remote)


def _warnings(site: Site, live: Live, starved: Sequence[str], silent: Sequence[str]) -> dict[str, list[str]]:
    """By unit."""
    found: dict[str, list[str]] = {name: [] for name in live.units}
    for name, streams in stranded_units(site, live).items():
        found[name] += [f"still maps the old {stream}, which was replaced" for stream in streams]
    for name, unit in live.units.items():
        if unit.run.process and is_frozen(unit.run.process):
            found[name].append(f"is frozen, as by SIGSTOP; `kill -CONT {unit.run.process.pid}` lets it go on")
        found[name] += _values_beyond_limits(unit)
    for name in silent:
        found[name].append(f"is clocked, and silent: {live.units[name].flow.writes[0]} does not advance")
    for name in starved:
        found[name].append(f"gets no frames, although {live.units[name].flow.trigger} advances")
    for ref in sorted(live.applied.awaiting_start):
        if ref.unit in live.running:
            found[ref.unit].append(f"{ref.key} takes effect at its next start")
    return found


def _values_beyond_limits(unit: LiveUnit) -> list[str]:
    if not unit.fps or not unit.spec:
        return []
    found = []
    for key in unit.spec.limits_in_force.keys() & unit.fps.values.keys():
        value = unit.fps.values[key]
        if limits := broken_limits(unit.spec, key, unit.fps.params[key], value):
            found.append(f"{key} is {value}, outside its limits {limits}")
    return sorted(found)


def _unit_state(site: Site, name: str, unit: LiveUnit, warnings: list[str]) -> UnitState:
    has_conf = not unit.spec or unit.spec.signature is not None
    only_conf_died = unit.conf.status is WorkerStatus.DIED and unit.run.status is not WorkerStatus.DIED
    log = logs.log_path(site.rootdir, name, Role.CONF if only_conf_died else Role.RUN)
    lines = [line for line in logs.plain_lines(logs.last_run(log).output) if line]
    return UnitState(
        conf_pid=unit.conf.process.pid if unit.conf.process else None,
        run_pid=unit.run.process.pid if unit.run.process else None,
        conf=_in_words(unit.conf) if has_conf else "",
        run=_in_words(unit.run),
        last_output=lines[-1] if lines else "",
        warnings=warnings,
        conf_status=unit.conf.status if has_conf else None,
        run_status=unit.run.status,
    )


def _in_words(worker: Worker) -> str:
    if worker.status is WorkerStatus.DIED:
        return f"{worker.status}: {worker.ending}"
    return str(worker.status)


def _drift_notes(view: View, live: Live) -> list[str]:
    if not is_rootdir(live.rootdir):
        return []
    try:
        found = drift(live.rootdir)
    except (MilkPipesError, OSError) as error:
        return [str(error)]
    notes = [f"{key} changed in the confdir" for key in found.source_changes]
    notes += [f"{key} was edited in the rootdir" for key in found.local_changes]
    config = view.config_if_any()
    if live.applied.units and config and not _is_applied(config, live.applied):
        notes.append("the rootdir has changes that are not applied")
    return notes + found.problems[:1]


def _is_applied(config: Config, applied: Applied) -> bool:
    """Whether the units, their programs' words and their values are those of `config`."""
    if applied.units.keys() != config.compute_units.keys():
        return False
    for name, spec in applied.units.items():
        if spec.program.words != Program.of(config.compute_units[name]).words:
            return False
        if spec.limits != config.compute_units[name].limits:
            return False
        if spec.values != with_configured_values(spec, config, name, applied.settings.modes).values:
            return False
    return True


def deployed_pipelines() -> list[Deployment]:
    """Every pipeline that has a claim on this machine."""
    found = []
    for claim in all_claims(machine_shm_dir()):
        site = Site(claim.name, claim.rootdir or NO_ROOTDIR)
        try:
            now = state_of(View(site, QUIET).look())
        except (MilkPipesError, OSError):  # another user's FPS, or an engine that we lack
            now = PipelineState.UNKNOWN
        found.append(Deployment(claim.name, now, claim.loop_number, claim.engine, claim.user, claim.rootdir))
    return found
