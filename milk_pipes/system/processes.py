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
_FROZEN_STATES = ("T", "t")  # by SIGSTOP, or by a debugger
_LISTENING = "0A"  # the state of a socket
_SHELL_SIGNAL_BASE = 128  # a shell reports death by signal N as this plus N


class Process(NamedTuple):
    pid: int
    start_ticks: int

    def is_alive(self) -> bool:
        """One that /proc hides is taken to be the same process still."""
        stat = stat_of(self.pid)
        return stat.process == self if stat else session_if_hidden(self.pid) is not None

    def send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            if self.is_alive():
                os.kill(self.pid, number)


class Stat(NamedTuple):
    process: Process
    state: str
    parent: int
    session: int

    def is_still_alive(self) -> bool:
        """For a line that was kept. A process that /proc hides is known by its session."""
        now = stat_of(self.process.pid)
        return now.process == self.process if now else session_if_hidden(self.process.pid) == self.session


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
    return Stat(process, state=fields[0], parent=int(fields[1]), session=int(fields[3]))


def stat_of(pid: int) -> Stat | None:
    """None unless the process is alive. A zombie is not."""
    stat = parse_stat(read_proc(pid, "stat"))
    if stat is None or stat.state in _ENDED_STATES:
        return None
    return stat


def session_if_hidden(pid: int) -> int | None:
    """The session of a process that lives, although /proc does not show it.

    A /proc mounted with `hidepid` hides other accounts' processes, and our own that have file capabilities.
    """
    if pid <= 0 or read_proc(pid, "stat"):
        return None
    try:
        return os.getsid(pid)
    except OSError:
        return None


def process_of(pid: int) -> Process | None:
    """None unless it is alive. The start time of a hidden one is not known."""
    if stat := stat_of(pid):
        return stat.process
    return None if session_if_hidden(pid) is None else Process(pid, start_ticks=0)


def is_frozen(process: Process) -> bool:
    stat = stat_of(process.pid)
    return stat is not None and stat.state in _FROZEN_STATES


def ignores(pid: int, number: int) -> bool:
    """Whether the process is known to ignore this signal."""
    mask = read_proc(pid, "status").partition("\nSigIgn:")[2].partition("\n")[0]
    return bool(int(mask or "0", 16) >> (number - 1) & 1)


def variable_by_pid(name: str) -> dict[int, str]:
    """The value of an environment variable, in each process that has it and lets us look."""
    values = {pid: variable_of(pid, name) for pid in _pids()}
    return {pid: value for pid, value in values.items() if value}


def variable_of(pid: int, name: str) -> str:
    return f"\0{read_proc(pid, 'environ')}".partition(f"\0{name}=")[2].partition("\0")[0]


def pids_working_in(folder: os.PathLike[str]) -> list[int]:
    found = []
    for pid in _pids():
        with suppress(OSError):
            if os.readlink(f"/proc/{pid}/cwd") == os.fspath(folder):
                found.append(pid)
    return found


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def listening_ports() -> set[int]:
    """The TCP ports that anyone listens on. Connecting instead could take a server's only client slot."""
    rows = [line.split() for table in ("tcp", "tcp6") for line in read_proc("net", table).splitlines()[1:]]
    return {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == _LISTENING}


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
