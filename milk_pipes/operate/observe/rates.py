"""Watching for half a second: each stream's frame rate, and the units that get no frames."""

import time
from collections.abc import Collection, Mapping
from typing import NamedTuple

from milk_config.procinfo import DELAY
from milk_pipes.engine import header
from milk_pipes.operate.host.site import Site
from milk_pipes.operate.model.flow import Flow
from milk_pipes.operate.model.live import Live, LiveUnit
from milk_pipes.system.families import Activity, activity_of

_SECONDS = 0.5
_FRAMES_MISSED = 3  # fewer could be a unit that is merely slow
_IDLE_CPU_SECONDS = 0.015  # one kernel tick, and no second


class Rates(NamedTuple):
    hertz: dict[str, float]  # for each stream that exists
    starved: list[str]  # the units whose trigger advances while they do nothing
    silent: list[str]  # those that a clock drives, and that write nothing


def measure_rates(site: Site, live: Live, streams: Collection[str]) -> Rates:
    pids = {name: unit.run.process.pid for name, unit in live.units.items() if unit.run.process}
    before = {name: activity_of(pid) for name, pid in pids.items()}
    began = time.monotonic()
    first = _counts(site, streams)
    if not first:
        return Rates({}, [], [])
    time.sleep(_SECONDS)
    seconds = time.monotonic() - began
    frames = {name: max(0, count - first[name]) for name, count in _counts(site, first).items()}
    starved = []
    silent = [name for name in pids if _is_clocked_and_silent(live.units[name], frames)]
    for name, pid in pids.items():
        flow = live.units[name].flow
        if frames.get(flow.trigger, 0) < _FRAMES_MISSED:
            continue
        if _slept(before[name], activity_of(pid)) or _left_frames_waiting(site, flow, pid, frames):
            starved.append(name)
    return Rates({name: round(count / seconds, 1) for name, count in frames.items()}, starved, silent)


def _is_clocked_and_silent(unit: LiveUnit, frames: Mapping[str, int]) -> bool:
    """One with a switch that is off may well be silent."""
    if not unit.fps or not unit.spec or not unit.flow.writes:
        return False
    values = unit.fps.values
    if values.get("procinfo.triggermode") != DELAY or not values.get("procinfo.enabled"):
        return False
    if float(values["procinfo.triggerdelay"]) * _FRAMES_MISSED > _SECONDS:
        return False
    if not all(values[key] for key in unit.spec.switches if key in values):
        return False
    return not any(frames.get(stream) for stream in unit.flow.writes)


def _counts(site: Site, streams: Collection[str]) -> dict[str, int]:
    headers = {name: header.peek(site.stream_path(name)) for name in streams}
    return {name: found.count for name, found in headers.items() if found}


def _slept(before: Activity | None, after: Activity | None) -> bool:
    if not before or not after:
        return False
    return after.wakes - before.wakes <= 1 and after.cpu_seconds - before.cpu_seconds < _IDLE_CPU_SECONDS


def _left_frames_waiting(site: Site, flow: Flow, pid: int, frames: Mapping[str, int]) -> bool:
    """Whether it wrote nothing, and its semaphore has filled up."""
    if not flow.writes or any(frames.get(stream) for stream in flow.writes):
        return False
    semaphore = header.semaphore_of(site.stream_path(flow.trigger), pid)
    return semaphore is not None and semaphore.backlog >= header.SEM_MAX
