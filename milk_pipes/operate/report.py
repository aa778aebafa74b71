"""Is it working? The state of one pipeline, and of every pipeline on the machine."""

import time
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from milk_config import MilkPipesError
from milk_config.layout import is_rootdir
from milk_pipes.engine import header
from milk_pipes.operate import health, logs
from milk_pipes.operate.claim import all_claims
from milk_pipes.operate.observe import Live, LiveUnit
from milk_pipes.operate.session import Session
from milk_pipes.operate.site import Site, machine_shm_dir
from milk_pipes.operate.states import flaws, state_of
from milk_pipes.operate.workers import Worker
from milk_pipes.provision.drift import drift
from milk_pipes.system.listener import QUIET

_RATE_SECONDS = 0.5


class UnitState(NamedTuple):
    conf_pid: int | None  # None unless the process is alive
    run_pid: int | None
    conf: str  # running, stopped, finished, or how it died; empty for a `command` unit
    run: str
    last_output: str
    warnings: list[str]


class StreamState(NamedTuple):
    """The count, the shape and the type are None for a stream that does not exist."""

    count: int | None  # type: ignore[assignment]
    rate_hz: float | None
    shape: tuple[int, ...] | None
    dtype: str | None
    remote: str | None  # where it links to


class State(NamedTuple):
    name: str
    state: str
    engine: str
    rootdir: Path
    links: list[str]
    reasons: list[str]  # why it is inconsistent, or whose the name is
    units: dict[str, UnitState]
    streams: dict[str, StreamState]
    tuned: int
    drift: list[str]

    def to_dict(self) -> dict[str, Any]:
        tables = {
            part: {key: row._asdict() for key, row in getattr(self, part).items()}
            for part in ("units", "streams")
        }
        return {**self._asdict(), "rootdir": str(self.rootdir), **tables}


class Deployment(NamedTuple):
    name: str
    state: str
    loop_number: int | None
    engine: str | None
    user: str | None
    rootdir: Path | None


def report(session: Session, rates: bool) -> State:
    live, site = session.live, session.site
    drifted, names = _drift(session), _stream_names(live)
    pulses = {name: health.pulse(live, name) for name in live.running if rates}
    began, first = time.monotonic(), {name: header.peek(live.engine.stream_path(name)) for name in names}
    tuned = len(session.tuned())
    last, advanced = first, {}
    if rates and any(first.values()):
        time.sleep(max(0.0, began + _RATE_SECONDS - time.monotonic()))
        last = {name: header.peek(live.engine.stream_path(name)) for name in names}
        advanced = {
            name: max(0, b.count - a.count) for name in names if (a := first[name]) and (b := last[name])
        }
    seconds = time.monotonic() - began
    streams = {}
    for name, held in last.items():
        rate = round(advanced[name] / seconds, 1) if name in advanced else None
        count, shape, dtype = (held.count, held.shape, held.dtype) if held else (None, None, None)
        streams[name] = StreamState(count, rate, shape, dtype, live.links.get(name))
    units = {}
    for name, unit in live.units.items():
        warnings = [
            f"still maps the old {stream}, which was replaced"
            for stream in health.replaced_streams(live, name)
        ]
        if advanced and health.is_starved(live, name, pulses.get(name), advanced):
            warnings.append(f"gets no frames, although {unit.flow.trigger} advances")
        unseen = (key.partition(".") for key in live.applied.unseen if unit.run.process)
        warnings += [f"{key} takes effect at its next start" for owner, _, key in unseen if owner == name]
        units[name] = _unit_state(site, name, unit, warnings)
    reasons = [str(flaw) for flaw in flaws(live)]
    if live.rival:
        reasons.append(f"the name is taken by a pipeline deployed from {live.rival.rootdir}")
    modes = list(live.applied.modes)
    return State(
        site.name,
        state_of(live),
        live.engine.name,
        site.rootdir,
        modes,
        reasons,
        units,
        streams,
        tuned,
        drifted,
    )


def _stream_names(live: Live) -> Collection[str]:
    flows = [unit.flow for unit in live.units.values()]
    named = [stream for flow in flows for stream in (*flow.reads, *flow.writes)]
    ours = [name for name, stream in live.streams.items() if stream.ours]
    return dict.fromkeys([*named, *live.applied.streams, *live.our_links, *sorted(ours)])


def _status(worker: Worker) -> str:
    if worker.process:
        return "running"
    return f"died: {worker.ending}" if worker.died else "finished" if worker.status == 0 else "stopped"


def _unit_state(site: Site, name: str, unit: LiveUnit, warnings: list[str]) -> UnitState:
    conf, run = _status(unit.conf), _status(unit.run)
    role = "conf" if conf.startswith("died") and not run.startswith("died") else "run"
    lines = logs.plain_lines(logs.last_run(logs.log_path(site.rootdir, name, role))[0])
    pids = (worker.process.pid if worker.process else None for worker in (unit.conf, unit.run))
    is_command = unit.spec and not unit.spec.program.has_fps
    last = next(filter(None, reversed(lines)), "")
    return UnitState(next(pids), next(pids), "" if is_command else conf, run, last, warnings)


def _drift(session: Session) -> list[str]:
    if not is_rootdir(session.site.rootdir):
        return []
    try:
        found = drift(session.site.rootdir)
    except (MilkPipesError, OSError) as error:
        return [str(error)]
    notes = [f"{key} changed in the confdir" for key in found.source_changes]
    notes += [f"{key} was edited in the rootdir" for key in found.local_changes]
    applied, config = session.live.applied, session.config_if_any()
    if applied.units and config and not applied.matches(config):
        notes.append("the rootdir has changes that are not applied")
    return notes + found.problems[:1]


def deployed_pipelines() -> list[Deployment]:
    """Every pipeline that has a claim on this machine."""
    found = []
    for claim in all_claims(machine_shm_dir()):
        try:
            state = state_of(
                Session(Site(claim.name, claim.rootdir or Path("/nonexistent")), QUIET, "list").live
            )
        except (MilkPipesError, OSError):  # another user's FPS, or an engine that we lack
            state = "unknown"
        found.append(
            Deployment(claim.name, state, claim.loop_number, claim.engine, claim.user, claim.rootdir)
        )
    return found
