"""Processes with their descendants, through psutil: finding them, watching them and ending them."""

import signal
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

import psutil

from milk_pipes.system.processes import Process, process_of
from milk_pipes.system.waiting import wait_for

#: Either knows when its pid has gone to another process. psutil cannot find one that /proc hides.
Member = psutil.Process | Process


class ProcessTable:
    """Who was whose child at one moment. One table serves many questions, as it is slow to make."""

    def __init__(self) -> None:
        self.members: dict[int, psutil.Process] = {}
        self._children: dict[int, list[Member]] = defaultdict(list)
        for pid in psutil.pids():
            with suppress(psutil.Error):
                member = psutil.Process(pid)
                self._children[member.ppid()].append(member)
                self.members[pid] = member

    def children(self, pid: int) -> list[Member]:
        return self._children[pid]

    def families(self, pids: Iterable[int]) -> list[Member]:
        """These processes and all their descendants, each once."""
        found: list[Member] = []
        for pid in pids:
            member = self.members.get(pid) or process_of(pid)  # it may be hidden, or newer than the table
            if member:
                found.append(member)
        for member in found:  # the list grows as it is walked
            found += self.children(member.pid)
        return list(dict.fromkeys(found))


class Activity(NamedTuple):
    """How much a process has done so far."""

    is_asleep: bool
    wakes: int
    cpu_seconds: float


def activity_of(pid: int) -> Activity | None:
    """None if the process is gone."""
    try:
        member = psutil.Process(pid)
        with member.oneshot():
            times = member.cpu_times()
            return Activity(
                is_asleep=member.status() == psutil.STATUS_SLEEPING,
                wakes=sum(member.num_ctx_switches()),
                cpu_seconds=times.user + times.system,
            )
    except psutil.Error:
        return None


def command_line(pid: int) -> list[str]:
    """Empty if the process is gone, or is not ours to look at."""
    try:
        return psutil.Process(pid).cmdline()
    except psutil.Error:
        return []


def environment(member: psutil.Process) -> dict[str, str]:
    """Empty if the process is gone, or is not ours to look at."""
    try:
        return member.environ()
    except psutil.Error:
        return {}


def is_alive(member: Member) -> bool:
    if isinstance(member, Process):
        return member.is_alive()
    try:
        return member.is_running() and member.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until_gone(members: Collection[Member], seconds: float) -> bool:
    return wait_for(lambda: not any(is_alive(member) for member in members), seconds)


def send(member: Member, number: int) -> None:
    with suppress(psutil.Error, PermissionError):
        member.send_signal(number)
        member.send_signal(signal.SIGCONT)  # a stopped process would not act on it


def end(members: Collection[Member], signals: Iterable[int], seconds_apart: float) -> bool:
    """Send each signal in turn until all are gone. Returns whether they are."""
    for number in signals:
        for member in members:
            send(member, number)
        if wait_until_gone(members, seconds_apart):
            return True
    return False
