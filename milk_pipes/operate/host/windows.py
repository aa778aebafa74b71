"""Launching workers in their tmux windows.

Each window runs a short sh script, which it reads from this process's memory. So the caller's
environment and any secret reach the worker through no file, argv or tmux environment.
"""

import os
import select
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property

from milk_config import MilkPipesError
from milk_pipes import system
from milk_pipes.operate.host import logs
from milk_pipes.operate.host.scripts import IDLE_SHELL, Launch, logger_script, window_script
from milk_pipes.operate.host.sessions import foreign_session
from milk_pipes.operate.host.site import Site
from milk_pipes.operate.host.tmux import MARK_OPTION, Command, Pane, Tmux
from milk_pipes.operate.model.units import Role
from milk_pipes.operate.records.whereabouts import spare_folder
from milk_pipes.operate.records.workers import record_path, remove_record
from milk_pipes.system.waiting import patience

_WINDOWS = ("ctrl", Role.CONF, Role.RUN)  # milk's own tools type into these
_AT_ONCE = 64  # units; each window takes a file descriptor of ours until it has started


def launch(site: Site, tmux: Tmux, role: Role, launches: Sequence[Launch]) -> None:
    """Start one worker for each unit. Returns once every window has opened its script."""
    for folder in ("work", "logs"):
        (site.rootdir / folder).mkdir(exist_ok=True)
    for first in range(0, len(launches), _AT_ONCE):
        with ExitStack() as stack:
            batch = _Batch(site, role, tmux.panes(), _Scripts(stack))
            commands: list[Command] = [["set-option", "-s", "exit-unattached", "off"]]
            for each in launches[first : first + _AT_ONCE]:
                remove_record(site.rundir, each.unit, role)
                commands += batch.commands(each)
            tmux.run(commands)
            batch.scripts.wait_until_opened()


class _Scripts:
    """Scripts held in our memory. Each writes a line to one pipe, to say that it has been opened."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._unopened = 0
        self._reader, writer = os.pipe()
        stack.callback(os.close, self._reader)
        stack.callback(os.close, writer)
        self.acknowledge = _path_of(writer)

    def add(self, text: str) -> str:
        """The path at which another process can read it."""
        descriptor = os.memfd_create("milk-pipes")
        self._stack.callback(os.close, descriptor)
        os.write(descriptor, os.fsencode(text))
        self._unopened += 1
        return _path_of(descriptor)

    def wait_until_opened(self) -> None:
        waiting = select.poll()
        waiting.register(self._reader)
        while self._unopened:
            if not waiting.poll(1000 * patience()):
                raise MilkPipesError("tmux did not start our windows; is its server another user's?")
            self._unopened -= len(os.read(self._reader, self._unopened))


def _path_of(descriptor: int) -> str:
    return f"/proc/{os.getpid()}/fd/{descriptor}"


class _Batch:
    """The tmux commands that give each unit its session and windows, and one of them the worker."""

    def __init__(self, site: Site, role: Role, panes: list[Pane], scripts: _Scripts) -> None:
        self.site = site
        self.role = role
        self.panes = panes
        self.scripts = scripts

    def commands(self, launch: Launch) -> list[Command]:
        panes = [pane for pane in self.panes if pane.session == launch.session]
        if panes and panes[0].mark != self.site.mark:
            raise MilkPipesError(foreign_session(launch.session))
        commands: list[Command] = []
        for window in _WINDOWS:
            pane = next((pane for pane in panes if pane.window == window), None)
            if not panes and window == _WINDOWS[0]:
                commands += self._new_session(launch, window)
            elif window == self.role:
                commands += self._worker_window(launch, pane)
            elif not pane:
                commands.append(self._new_window(launch, window))
        return commands

    def _new_session(self, launch: Launch, window: str) -> list[Command]:
        # -E and -c keep the session from taking the caller's variables and folder.
        options = ["-d", "-E", "-c", "/", "-x", "200", "-y", "50", "-s", launch.session, "-n", window]
        target = f"={launch.session}:"
        return [
            ["new-session", *options, *self._window_argv(launch, window)],
            ["set-option", "-t", target, "destroy-unattached", "off"],
            ["set-option", "-t", target, MARK_OPTION, self.site.mark],
        ]

    def _new_window(self, launch: Launch, window: str) -> Command:
        options = ["-d", "-c", "/", "-t", f"={launch.session}:", "-n", window]
        return ["new-window", *options, *self._window_argv(launch, window)]

    def _worker_window(self, launch: Launch, pane: Pane | None) -> list[Command]:
        commands: list[Command] = []
        if pane and self._is_idle(pane):
            target = pane.id
            commands.append(["respawn-pane", "-k", "-t", target, *self._window_argv(launch, self.role)])
        else:
            if pane:  # someone is using it, so it stays as it is under another name
                commands.append(["rename-window", "-t", pane.id, f"was-{self.role}"])
            target = f"={launch.session}:={self.role}"
            commands.append(self._new_window(launch, self.role))
        logger = logger_script(logs.log_path(self.site.rootdir, launch.unit, self.role))
        logger = logger.replace("#", "##").replace("%", "%%")  # tmux would expand these
        return [*commands, ["pipe-pane", "-t", target, logger]]

    def _window_argv(self, launch: Launch, window: str) -> list[str]:
        record = record_path(self.site.rundir, launch.unit, self.role)
        spare = record_path(spare_folder(self.site.rootdir), launch.unit, self.role)
        records = (record, spare) if window == self.role else None
        script = window_script(launch, self.site.rootdir / "work", self.scripts.acknowledge, records)
        return ["/usr/bin/env", "-i", "/bin/sh", self.scripts.add(script)]

    def _is_idle(self, pane: Pane) -> bool:
        """Whether it holds our shell with nothing started in it, or the script of a worker that has ended."""
        command = system.families.command_line(pane.pid)
        if len(command) == 2 and command[0] == "/bin/sh" and command[1].startswith("/proc/"):
            return True
        return command in ([], IDLE_SHELL) and not self._processes.children(pane.pid)

    @cached_property
    def _processes(self) -> "system.families.ProcessTable":
        return system.families.ProcessTable()
