"""Hearing at once that a process has ended; journalling the deaths of our units, and respawning them."""

import os
import select
import subprocess
import time
from collections import defaultdict
from collections.abc import Mapping

from milk_pipes.operate.carry.precaution import is_in_hand
from milk_pipes.operate.carry.report import Report
from milk_pipes.operate.decide.starts import obeying_after
from milk_pipes.operate.host.guard_line import guard_argv
from milk_pipes.operate.host.site import Site
from milk_pipes.operate.model.live import LiveUnit, WorkerStatus
from milk_pipes.operate.model.units import Role
from milk_pipes.operate.model.wiring import UnitRef
from milk_pipes.operate.records.workers import EXIT_STATUS_SECONDS
from milk_pipes.system.listener import Action, Failure, Outcome
from milk_pipes.system.locks import is_locked
from milk_pipes.system.processes import Process

_RESPAWNS = 3
_RESPAWN_SECONDS = 60


class Endings:
    """Processes whose end is awaited. The kernel tells of each through a pidfd, which `waiting` polls."""

    def __init__(self, waiting: "select.poll") -> None:
        self._waiting = waiting
        self._ended = select.poll()
        self._awaited: dict[Process, tuple[UnitRef, Role]] = {}
        self._by_descriptor: dict[int, Process] = {}
        self._unheard: set[Process] = set()  # those that must be asked after instead

    def await_end(self, process: Process, unit: UnitRef, role: Role) -> None:
        if process in self._awaited:
            return
        self._awaited[process] = (unit, role)
        try:
            descriptor = os.pidfd_open(process.pid)
        except (OSError, AttributeError):  # it has just ended, or the kernel or Python was built without
            self._unheard.add(process)
            return
        self._by_descriptor[descriptor] = process
        for poll in (self._waiting, self._ended):
            poll.register(descriptor, select.POLLIN)

    def take(self) -> list[tuple[UnitRef, Role]]:
        """Those that have ended since the last call."""
        ended = [process for process in self._unheard if not process.is_alive()]
        self._unheard.difference_update(ended)
        for descriptor, _ in self._ended.poll(0):
            ended.append(self._by_descriptor.pop(descriptor))
            for poll in (self._waiting, self._ended):
                poll.unregister(descriptor)
            os.close(descriptor)
        return [self._awaited.pop(process) for process in ended]


class Deaths:
    def __init__(
        self, site: Site, report: Report, units: Mapping[str, LiveUnit], environment: Mapping[str, str]
    ) -> None:
        """Those that are dead already are an earlier guard's to tell of."""
        self._site = site
        self._report = report
        self._environment = environment
        self._told = set(_dead(units))
        self._untold_since: dict[Process, float] = {}
        self._respawned_at: dict[str, list[float]] = defaultdict(list)
        self._held_back: set[str] = set()
        self._respawning: tuple[str, subprocess.Popen[bytes]] | None = None

    def journal(self, units: Mapping[str, LiveUnit]) -> bool:
        """Whether all are told. A death waits for its exit status, and for a command at work on it."""
        now = time.monotonic()
        dead = _dead(units)
        self._told &= dead.keys()
        self._untold_since = {each: self._untold_since.get(each, now) for each in dead.keys() - self._told}
        for process, since in self._untold_since.items():
            name, role = dead[process]
            worker = units[name].worker(role)
            if is_in_hand(self._site, UnitRef(self._site.name, name)):
                continue
            if role is Role.CONF and is_locked(self._site.state_folder):
                continue
            if worker.exit_status is not None or now > since + EXIT_STATUS_SECONDS:
                self._report.add(Action("died", name, f"its {role} process, {worker.ending}"))
                self._told.add(process)
        return self._told >= dead.keys()

    def respawn(self, units: Mapping[str, LiveUnit]) -> bool:
        """Start one of the dead again, in a process of its own. Whether any is still to come."""
        if self._respawning and not self._has_concluded(*self._respawning):
            return True
        specs = {name: unit.spec for name, unit in units.items() if unit.spec and unit.spec.respawn}
        due = obeying_after([name for name in specs if units[name].run.status is WorkerStatus.DIED], specs)
        told = [name for name in due if units[name].run.launched in self._told]
        name = next(filter(self._may_respawn, told), None)
        if name and not is_locked(self._site.state_folder):
            self._respawned_at[name].append(time.monotonic())
            self._respawning = (
                name,
                subprocess.Popen(
                    guard_argv(self._site, "respawn", name), env=self._environment, stderr=subprocess.PIPE
                ),
            )
        return bool(due)

    def _may_respawn(self, name: str) -> bool:
        now = time.monotonic()
        self._respawned_at[name] = [at for at in self._respawned_at[name] if now - at < _RESPAWN_SECONDS]
        if len(self._respawned_at[name]) < _RESPAWNS:
            self._held_back.discard(name)
            return True
        if name not in self._held_back:
            why = f"it was respawned {_RESPAWNS} times within a minute, so the next has to wait"
            self._report.add_failure(Failure(Action("respawn", name), Outcome.SKIPPED, why))
            self._held_back.add(name)
        return False

    def _has_concluded(self, name: str, child: "subprocess.Popen[bytes]") -> bool:
        if child.poll() is None:
            return False
        said = child.communicate()[1].decode(errors="replace").strip()
        if child.returncode:
            self._report.add_failure(Failure(Action("respawn", name), Outcome.FAILED, said))
        self._respawning = None
        return True

    def end(self) -> None:
        if self._respawning:
            self._respawning[1].terminate()


def _dead(units: Mapping[str, LiveUnit]) -> dict[Process, tuple[str, Role]]:
    found = {}
    for name, unit in units.items():
        for role in Role:
            worker = unit.worker(role)
            if worker.launched and worker.status is WorkerStatus.DIED:
                found[worker.launched] = (name, role)
    return found
