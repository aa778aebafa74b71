"""Stopping workers, closing their tmux sessions, and giving up the claim."""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from milk_config import MilkPipesError
from milk_pipes.operate.compare import Change
from milk_pipes.operate.programs import argv_of, environment_of
from milk_pipes.operate.session import Session
from milk_pipes.operate.workers import Worker, record_path
from milk_pipes.system import files
from milk_pipes.system.processes import Process, Stat, all_processes, read_proc, with_descendants
from milk_pipes.system.waiting import wait_for

_ASKING_SECONDS = 0.1  # a C unit that waits on an idle stream would take seconds to notice
_ESCALATION = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
_SECONDS_APART = 2


def _family(worker: Worker, table: list[Stat]) -> list[Process]:
    roots = filter(None, (worker.announced, worker.launched if worker.launched_lives else None))
    return list(dict.fromkeys(member for root in roots for member in with_descendants(root, table)))


def _are_gone(processes: Sequence[Process], seconds: float) -> bool:
    return wait_for(lambda: not any(process.stat() for process in processes), seconds)


def _end(processes: Sequence[Process], signals: Sequence[int] = _ESCALATION) -> bool:
    for number in signals:
        for process in processes:
            with suppress(PermissionError):
                process.signal(number)
                process.signal(signal.SIGCONT)
        if _are_gone(processes, _SECONDS_APART):
            return True
    return False


@contextmanager
def _asking(session: Session, name: str, role: str) -> "Iterator[subprocess.Popen[bytes] | None]":
    """Run a C unit's own stop command. For a Python unit that is SIGINT, which comes next anyway."""
    site, live, spec = session.site, session.live, session.live.units[name].spec
    asker = None
    if spec and spec.signature and not spec.signature.native and live.units[name].fps:
        with suppress(MilkPipesError, OSError):
            argv = [*argv_of(spec.program, site.rootdir, live.engine), f"{site.fps_name(name)}:{role}stop"]
            # milk would type Ctrl-C into whichever session begins with the name, so it is shown no tmux.
            env = environment_of(spec.program, live.engine, site.name) | {
                "TMUX": f"{site.rundir}/no-tmux,0,0"
            }
            quiet = subprocess.DEVNULL
            asker = subprocess.Popen(
                argv, env=env, cwd="/", stdin=quiet, stdout=quiet, stderr=quiet, process_group=0
            )
    try:
        yield asker
    finally:
        if asker and not wait_for(lambda: asker.poll() is not None, _ASKING_SECONDS):
            os.killpg(asker.pid, signal.SIGKILL)
            asker.wait()


def _stop(session: Session, role: str, groups: Sequence[Sequence[str]]) -> None:
    """The units of one group stop together, and the groups one after another."""
    session.adopt_streams()
    table, survivors = all_processes(), []
    for names in groups:
        workers: dict[str, Worker] = {name: getattr(session.live.units[name], role) for name in names}
        family = [member for worker in workers.values() for member in _family(worker, table)]
        with ExitStack() as stack:
            if askers := list(
                filter(None, [stack.enter_context(_asking(session, name, role)) for name in names])
            ):
                wait_for(lambda: all(asker.poll() is not None for asker in askers), _ASKING_SECONDS)
            if not _end(family):
                survivors += [
                    f"{name} (pid {w.process.pid})"
                    for name, w in workers.items()
                    if w.process and w.process.stat()
                ]
        for name, worker in workers.items():
            if worker.process and not worker.process.stat():
                record_path(session.site.rundir, name, role).unlink(missing_ok=True)
    if survivors:
        raise MilkPipesError(
            f"cannot stop {', '.join(survivors)}: even SIGKILL does not end it, or it is another user's"
        )


def stop(session: Session, changes: Sequence[Change]) -> None:
    _stop(session, "run", [[change.subject] for change in changes])


def confstop(session: Session, changes: Sequence[Change]) -> None:
    _stop(session, "conf", [[change.subject for change in changes]])


def our_sessions(session: Session) -> list[str]:
    """The units that have a tmux session."""
    panes = [] if session.live.rival else session.tmux.panes()
    names = (pane.session for pane in panes if pane.mark == session.site.tmux_mark)
    return list(dict.fromkeys(name.removeprefix(session.site.fps_name("")) for name in names))


def close(session: Session, changes: Sequence[Change]) -> None:
    site, names = session.site, {session.site.fps_name(change.subject) for change in changes}
    everything = session.tmux.panes()
    panes = [pane for pane in everything if pane.session in names and pane.mark == site.tmux_mark]
    if not panes:
        return
    table, pids = all_processes(), {pane.pid for pane in panes}
    logs = [f"/logs/{change.subject}.{role}.log" for change in changes for role in ("conf", "run")]
    shells = [Process(stat.pid, stat.start_ticks) for stat in table if stat.pid in pids]
    loggers = [
        Process(stat.pid, stat.start_ticks)
        for stat in table
        if stat.parent == panes[0].server_pid and stat.pid not in pids
        if site.rootdir.name in (command := read_proc(stat.pid, "cmdline"))
        and any(log in command for log in logs)
    ]
    me = [Process(stat.pid, stat.start_ticks) for stat in table if stat.pid == os.getpid()]
    spared = with_descendants(me[0], table)  # the command may have been typed in one of these windows
    family = [member for shell in shells for member in with_descendants(shell, table) if member not in spared]
    session.tmux.run(["kill-session", "-t", f"={name}"] for name in {pane.session for pane in panes})
    if not _are_gone(family, _SECONDS_APART):
        _end(family, _ESCALATION[1:])
    _are_gone(loggers, _ASKING_SECONDS * 5)


def release(session: Session, _: Sequence[Change]) -> None:
    site, live = session.site, session.live
    if left := [
        name for name, unit in live.units.items() if unit.has_block or unit.conf.process or unit.run.process
    ]:
        raise MilkPipesError(f"the claim is kept, since {', '.join(left)} still has an FPS or a process")
    files.discard(site.rundir)
    session.save_ledger()  # again, in case shared memory was full until now
