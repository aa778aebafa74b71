"""A unit's conf and run processes, as their launch records and their FPS tell of them."""

import os
from pathlib import Path
from typing import NamedTuple

from milk_pipes.system.processes import Process, boot_id, describe_exit, parse_stat, worker_of

ROLES = ("conf", "run")
_STOPPED_BY_HAND = 130  # Ctrl-C in its window, as milk's own runstop types it
_BOOT = boot_id()


class Worker(NamedTuple):
    announced: Process | None = None  # the live process that the FPS records
    launched: Process | None = None  # the process that we started, alive or not
    launched_lives: bool = False
    status: int | None = None  # how that one ended
    ended_ns: int | None = None

    @property
    def process(self) -> Process | None:
        """None unless one is alive."""
        return self.announced or (self.launched if self.launched_lives else None)

    @property
    def died(self) -> bool:
        return bool(self.launched and not self.process and self.status not in (0, _STOPPED_BY_HAND))

    @property
    def ending(self) -> str:
        return "lost with its tmux window" if self.status is None else describe_exit(self.status)


def record_path(rundir: Path, unit: str, role: str) -> Path:
    """The launcher writes the boot and the worker's /proc stat line there, and later its exit status."""
    return rundir / f"{unit}.{role}"


def recorded_units(rundir: Path) -> list[str]:
    names = os.listdir(rundir) if rundir.is_dir() else []
    return [unit for unit, _, role in (name.partition(".") for name in sorted(names)) if role in ROLES]


def read_worker(record: Path, fps_name: str, fps_pid: int) -> Worker:
    announced = worker_of(fps_pid, fps_name)
    try:
        with open(record, "rb", buffering=0) as file:
            line, _, status = os.fsdecode(file.read()).partition("\n")
            written_ns = os.fstat(file.fileno()).st_mtime_ns
        boot, _, line = line.partition(" ")
        stat = parse_stat(line) if boot == _BOOT else None
    except (FileNotFoundError, NotADirectoryError, ValueError):
        stat = None
    if not stat:
        return Worker(announced)
    launched = Process(stat.pid, stat.start_ticks)
    if status.strip().isdecimal():
        return Worker(announced, launched, False, int(status), written_ns)
    return Worker(announced, launched, launched == announced or bool(launched.stat()))
