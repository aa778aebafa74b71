"""Stopping workers, and closing their tmux sessions."""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from milk_config import MilkPipesError
from milk_pipes.operate.carry.work import Result, Work, each_attempted
from milk_pipes.operate.host.closing import close_sessions
from milk_pipes.operate.host.marks import marked_pids
from milk_pipes.operate.host.tmux import server_of
from milk_pipes.operate.model.changes import ClearAway, CloseSession, StopConf, StopRun
from milk_pipes.operate.model.live import LiveUnit, Worker
from milk_pipes.operate.model.units import Role
from milk_pipes.operate.programs.kinds import DRIVERS
from milk_pipes.operate.records.workers import remove_record
from milk_pipes.system import families
from milk_pipes.system.listener import Outcome
from milk_pipes.system.processes import ignores
from milk_pipes.system.waiting import wait_for

_ASKING_SECONDS = 0.1  # a C unit that waits on an idle stream would take seconds to notice
_STOP_TIMEOUT = 2  # unless the unit has its own
_SECONDS_APART = 2  # then for SIGTERM, and for SIGKILL


@dataclass
class _Stop:
    """One worker on its way down, with all that it has started."""

    change: StopRun | StopConf | ClearAway
    role: Role
    unit: LiveUnit | None  # None if only what it left running remains
    members: list[families.Member]
    seconds: float  # that it has to end by itself
    forced_by: signal.Signals | None = None  # what it took, if asking was not enough

    @property
    def worker_pids(self) -> list[int]:
        return _live_pids(self.unit.worker(self.role)) if self.unit else []

    @property
    def survivors(self) -> list[families.Member]:
        return [member for member in self.members if families.is_alive(member)]


class _Stopper:
    def __init__(self, work: Work) -> None:
        self.work = work
        self.table = families.ProcessTable()
        self.marked = marked_pids(work.site)

    def stop(self, changes: Sequence[StopRun | StopConf | ClearAway], role: Role) -> Iterator[Result]:
        """All at once."""
        stops = [self._prepared(change, role) for change in changes]
        with ExitStack() as stack:
            requests = [_ask_to_stop(self.work, stop.unit, role, stack) for stop in stops if stop.unit]
            wait_for(lambda: all(each.poll() is not None for each in requests if each), _ASKING_SECONDS)
            _signal(stops)
        return map(self._result, stops)

    def _prepared(self, change: StopRun | StopConf | ClearAway, role: Role) -> _Stop:
        unit = None if isinstance(change, ClearAway) else self.work.look_at(change.unit)
        spec = self.work.applied.units.get(change.unit)
        stop_timeout = spec.stop_timeout if spec and role is Role.RUN else None
        stop = _Stop(change, role, unit, [], stop_timeout or _STOP_TIMEOUT)
        stop.members = self.table.families([*stop.worker_pids, *self.marked.get((change.unit, role), ())])
        return stop

    def _result(self, stop: _Stop) -> Result:
        change = stop.change
        if pids := ", ".join(str(member.pid) for member in stop.survivors):
            why = "even SIGKILL does not end it, or it is another user's"
            return Result(
                change, Outcome.FAILED, MilkPipesError(f"cannot stop {change.unit} (pid {pids}): {why}")
            )
        if stop.worker_pids or not stop.unit:  # or the record would pass for a death
            remove_record(self.work.site.rundir, change.unit, stop.role)
        if not stop.forced_by:
            return Result(change)
        forced = f"it did not end within {stop.seconds:g} s, and needed {stop.forced_by.name}"
        advice = "; `stop_timeout` gives it longer" if stop.role is Role.RUN else ""
        self.work.report.warn(f"{change.unit}: {forced}{advice}")
        action = change.action()
        return Result(change, action=action._replace(detail="; ".join(filter(None, [action.detail, forced]))))


def _signal(stops: list[_Stop]) -> None:
    """Ask with SIGINT, or with SIGTERM one that ignores only that. When its time is up, insist."""
    for stop in stops:
        pids = stop.worker_pids or [member.pid for member in stop.members]
        wants_sigterm = any(ignores(pid, signal.SIGINT) and not ignores(pid, signal.SIGTERM) for pid in pids)
        for member in stop.members:
            families.send(member, signal.SIGTERM if wants_sigterm else signal.SIGINT)
    everyone = [member for stop in stops for member in stop.members]
    families.wait_until_gone(everyone, max(stop.seconds for stop in stops))
    for number in (signal.SIGTERM, signal.SIGKILL):
        for stop in stops:
            left = {member.pid for member in stop.survivors}
            if left.intersection(stop.worker_pids) or (left and number == signal.SIGKILL):
                stop.forced_by = number
        families.end(everyone, [number], _SECONDS_APART)


def stop_run(work: Work, changes: Sequence[StopRun]) -> Iterator[Result]:
    """One after another, in the order given."""
    stopper = _Stopper(work)
    for change in changes:
        try:
            yield from stopper.stop([change], Role.RUN)
        except KeyboardInterrupt as interrupt:
            yield Result(change, Outcome.INTERRUPTED, interrupt)
            return


def stop_conf(work: Work, changes: Sequence[StopConf]) -> Iterator[Result]:
    return _Stopper(work).stop(changes, Role.CONF)


def clear_away(work: Work, changes: Sequence[ClearAway]) -> Iterator[Result]:
    stopper = _Stopper(work)
    for change in changes:
        yield from stopper.stop([change], change.role)


def _live_pids(worker: Worker) -> list[int]:
    """The two differ if what we launched is a wrapper."""
    pids = [worker.announced.pid] if worker.announced else []
    if worker.launched and worker.launched_lives:
        pids.append(worker.launched.pid)
    return pids


def _ask_to_stop(
    work: Work, unit: LiveUnit, role: Role, stack: ExitStack
) -> "subprocess.Popen[bytes] | None":
    """Start the unit's own stop command, if it has one that can be run. `stack` ends that."""
    if not unit.spec or not unit.fps:
        return None
    place = work.place()
    # milk would type Ctrl-C into whichever session begins with the name, so it is shown no tmux.
    env = place.environment(unit.spec.program) | {"TMUX": f"{work.site.rundir}/no-tmux,0,0"}
    quiet = subprocess.DEVNULL
    try:
        argv = DRIVERS[unit.spec.kind].stop_argv(unit.spec.program, unit.fps_name, role, place)
        if not argv:
            return None
        request = subprocess.Popen(
            argv, env=env, cwd="/", stdin=quiet, stdout=quiet, stderr=quiet, process_group=0
        )
    except (MilkPipesError, OSError):
        return None  # the signals will do it
    stack.callback(_end_request, request)
    return request


def _end_request(request: "subprocess.Popen[bytes]") -> None:
    if not wait_for(lambda: request.poll() is not None, _ASKING_SECONDS):
        os.killpg(request.pid, signal.SIGKILL)
        request.wait()


def close_session(work: Work, changes: Sequence[CloseSession]) -> Iterator[Result]:
    unclean = close_sessions(work.site, server_of(work.claim), {change.session for change in changes})

    def conclude(change: CloseSession) -> None:
        if change.session in unclean:
            raise MilkPipesError(f"a process that ran in the tmux session {change.session} cannot be ended")

    return each_attempted(changes, conclude)
