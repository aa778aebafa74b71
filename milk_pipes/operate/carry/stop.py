"""Stopping workers, and closing their tmux sessions."""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from milk_config import MilkPipesError
from milk_pipes.operate.carry.work import Result, Work, each_attempted
from milk_pipes.operate.host.sessions import close_sessions
from milk_pipes.operate.host.tmux import server_of
from milk_pipes.operate.model.changes import CloseSession, StopConf, StopRun
from milk_pipes.operate.model.live import LiveUnit, Worker
from milk_pipes.operate.model.units import Role
from milk_pipes.operate.programs.kinds import DRIVERS
from milk_pipes.operate.records.workers import remove_record
from milk_pipes.system import families
from milk_pipes.system.waiting import wait_for

_ASKING_SECONDS = 0.1  # a C unit that waits on an idle stream would take seconds to notice
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
_SECONDS_APART = 2


def stop_run(work: Work, changes: Sequence[StopRun]) -> Iterator[Result]:
    """One after another, in the order given."""
    table = families.ProcessTable()

    def stop(change: StopRun) -> None:
        survivors = _stop_together(work, table, Role.RUN, [change.unit])
        _require_none(survivors, change.unit)

    return each_attempted(changes, stop)


def stop_conf(work: Work, changes: Sequence[StopConf]) -> Iterator[Result]:
    survivors = _stop_together(work, families.ProcessTable(), Role.CONF, [change.unit for change in changes])
    return each_attempted(changes, lambda change: _require_none(survivors, change.unit))


def _stop_together(
    work: Work, table: families.ProcessTable, role: Role, names: Sequence[str]
) -> dict[str, list[int]]:
    """Ask each worker to end, then signal it and all its descendants. Returns the pids left, by unit."""
    units = {name: work.look_at(name) for name in names}
    members = {name: table.families(_live_pids(unit.worker(role))) for name, unit in units.items()}
    with ExitStack() as stack:
        requests = [_ask_to_stop(work, unit, role, stack) for unit in units.values()]
        wait_for(lambda: all(each.poll() is not None for each in requests if each), _ASKING_SECONDS)
        everyone = [member for family in members.values() for member in family]
        families.end(everyone, _SIGNALS, _SECONDS_APART)
    survivors = {}
    for name, unit in units.items():
        survivors[name] = [member.pid for member in members[name] if families.is_alive(member)]
        if unit.worker(role).process and not survivors[name]:  # or the record would pass for a death
            remove_record(work.site.rundir, name, role)
    return survivors


def _require_none(survivors: dict[str, list[int]], unit: str) -> None:
    if pids := ", ".join(map(str, survivors[unit])):
        raise MilkPipesError(
            f"cannot stop {unit} (pid {pids}): even SIGKILL does not end it, or it is another user's"
        )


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
