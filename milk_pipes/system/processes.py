"""Knowing one process from another: by its pid and its start time, since pids are reused.

This reads /proc itself. A worker's record holds the kernel's own stat line, psutil gives no start time
in ticks to compare with it, and each unit's process would pay for psutil's import. For all else about
processes, see `families`.
"""

import os
import signal
from contextlib import suppress
from functools import cache
from typing import NamedTuple

_ENDED_STATES = ("Z", "X")  # a zombie, and one that is being removed
_SHELL_SIGNAL_BASE = 128  # a shell reports death by signal N as this plus N


class Process(NamedTuple):
    pid: int
    start_ticks: int

    def is_alive(self) -> bool:
        stat = stat_of(self.pid)
        return stat is not None and stat.process == self

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            if self.is_alive():
                os.kill(self.pid, number)


class Stat(NamedTuple):
    process: Process
    state: str
    parent: int


def read_proc(pid: int | str, name: str) -> str:
    """A file of /proc/<pid>; empty when the process is gone or is not ours to look at."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def parse_stat(line: str) -> Stat | None:
    """A line of /proc/<pid>/stat; None if it is cut short."""
    fields = line.rpartition(") ")[2].split()  # what follows the program's name, which may hold anything
    if len(fields) < 22:
        return None
    process = Process(pid=int(line.partition(" ")[0]), start_ticks=int(fields[19]))
    return Stat(process, state=fields[0], parent=int(fields[1]))


def stat_of(pid: int) -> Stat | None:
    """None unless the process is alive. A zombie is not."""
    stat = parse_stat(read_proc(pid, "stat"))
    if stat is None or stat.state in _ENDED_STATES:
        return None
    return stat


@cache
def boot_id() -> str:
    return read_proc("sys", "kernel/random/boot_id").strip()


def worker_of(pid: int, fps_name: str) -> Process | None:
    """The process that an FPS records, if it lives and its command line still names that FPS."""
    if pid <= 0:
        return None
    arguments = read_proc(pid, "cmdline").split("\0")[1:]
    # milk cuts NAME:command at the colon, in place, so the name may stand alone.
    if not any(argument.partition(":")[0] == fps_name for argument in arguments):
        return None
    stat = stat_of(pid)
    return stat.process if stat else None


def describe_exit(status: int) -> str:
    """An exit status as subprocess (negative) or a shell (over 128) gives it."""
    number = -status if status < 0 else status - _SHELL_SIGNAL_BASE
    if 0 < number < 32:
        return f"killed by {signal.Signals(number).name}"
    return f"exit status {status}"
