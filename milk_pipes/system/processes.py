"""Processes as /proc shows them. One is known by its pid and start time, since pids are reused."""

import os
from typing import NamedTuple


class Stat(NamedTuple):
    pid: int
    state: str
    parent: int
    group: int
    cpu_ticks: int
    start_ticks: int


def read_proc(pid: int | str, name: str) -> str:
    """A file of /proc/<pid>; empty when the process is gone or is not ours to look at."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def parse_stat(line: str) -> Stat | None:
    fields = line.rpartition(") ")[2].split()
    if len(fields) < 22:
        return None
    cpu = int(fields[11]) + int(fields[12])
    return Stat(int(line.partition(" ")[0]), fields[0], int(fields[1]), int(fields[2]), cpu, int(fields[19]))


def stat_of(pid: int) -> Stat | None:
    """None unless the process is alive. A zombie is not."""
    stat = parse_stat(read_proc(pid, "stat"))
    return stat if stat and stat.state not in "ZX" else None


def all_processes() -> list[Stat]:
    return [stat for name in os.listdir("/proc") if name.isdigit() and (stat := stat_of(int(name)))]


def boot_id() -> str:
    return read_proc("sys", "kernel/random/boot_id").strip()


class Process(NamedTuple):
    pid: int
    start_ticks: int

    def stat(self) -> Stat | None:
        stat = stat_of(self.pid)
        return stat if stat and stat.start_ticks == self.start_ticks else None

    def signal(self, number: int) -> None:
        try:
            if self.stat():
                os.kill(self.pid, number)
        except ProcessLookupError:
            return


def with_descendants(process: Process, table: list[Stat]) -> list[Process]:
    family = [process]
    for member in family:
        family += [Process(stat.pid, stat.start_ticks) for stat in table if stat.parent == member.pid]
    return family


def worker_of(pid: int, fps_name: str) -> Process | None:
    """The process that an FPS records, if it lives and its command line still names that FPS."""
    words = read_proc(pid, "cmdline").split("\0") if pid > 0 else []
    # milk cuts NAME:command at the colon, in place, so the name may stand alone.
    named = any(word.partition(":")[0] == fps_name for word in words[1:])
    return Process(pid, stat.start_ticks) if named and (stat := stat_of(pid)) else None


def describe_exit(status: int) -> str:
    """An exit status as subprocess (negative) or a shell (over 128) gives it."""
    import signal

    number = -status if status < 0 else status - 128
    return f"killed by {signal.Signals(number).name}" if 0 < number < 32 else f"exit status {status}"
