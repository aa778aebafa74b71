"""Signs that a live unit is not working."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from milk_pipes.engine import header
from milk_pipes.operate.observe import Live
from milk_pipes.system.processes import read_proc

_FRAMES_MISSED = 3


class Pulse(NamedTuple):
    """How much a process has done so far."""

    wakes: int
    cpu_ticks: int


def pulse(live: Live, unit: str) -> Pulse | None:
    process = live.units[unit].run.process
    if not process or not (stat := process.stat()):
        return None
    switches = re.findall(r"ctxt_switches:\s*(\d+)", read_proc(process.pid, "status"))
    return Pulse(sum(map(int, switches)), stat.cpu_ticks)


def replaced_streams(live: Live, unit: str) -> list[str]:
    """The streams that it names whose file, as it maps it, is no longer the one under that name."""
    process, found = live.units[unit].run.process, []
    if not process or not (named := live.units[unit].flow.named):
        return []
    lines = read_proc(process.pid, "maps").split("\n")
    mapped = {
        (line.split()[4], line.rpartition("/")[2].rpartition(header.SUFFIX)[0])
        for line in lines
        if header.SUFFIX in line
    }
    for name in sorted(named):
        inodes = {int(inode) for inode, file in mapped if file in (name, live.links.get(name))}
        if inodes and _inode(live.engine.stream_path(name)) not in inodes:
            found.append(name)
    return found


def _inode(path: os.PathLike[str]) -> int | None:
    with suppress(OSError):
        return os.stat(path).st_ino
    return None


def is_starved(live: Live, unit: str, before: Pulse | None, advanced: dict[str, int]) -> bool:
    """Whether its trigger stream advanced while it wrote nothing, and slept or left the frames waiting."""
    flow, process, after = live.units[unit].flow, live.units[unit].run.process, pulse(live, unit)
    if not (before and after and process) or advanced.get(flow.trigger, 0) < _FRAMES_MISSED:
        return False
    if after.wakes - before.wakes <= 1 and after.cpu_ticks - before.cpu_ticks <= 1:
        return True
    silent = flow.writes and not any(advanced.get(stream) for stream in flow.writes)
    return bool(
        silent and (header.backlog(live.engine.stream_path(flow.trigger), process.pid) or 0) >= header.SEM_MAX
    )
