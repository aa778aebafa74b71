"""Starting workers in their tmux windows.

Each window runs a short sh script, which it reads from this process's memory: so the caller's
environment and any secret reach the worker through no file, argv or tmux environment.
"""

import os
import re
import select
import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from milk_config import MilkPipesError
from milk_pipes.operate import logs
from milk_pipes.operate.site import Site
from milk_pipes.operate.tmux import MARK_OPTION, Command, Pane, Tmux
from milk_pipes.operate.workers import record_path
from milk_pipes.system.processes import all_processes, boot_id, read_proc
from milk_pipes.system.waiting import patience

_WINDOWS = ("ctrl", "conf", "run")  # milk's own tools type into these
_AT_ONCE = 64  # units; each window takes a file descriptor of ours until it has started
_NOT_EXPORTED = ("_", "PWD", "OLDPWD", "OPTIND", "TMUX_PANE", "TERM", "COLUMNS", "LINES", "ENV", "PS1")

_PRELUDE = """\
echo >{acknowledge} || exit
enter() {{
export TERM=screen {exports}
cd {work}
}}
"""
# The record is created exclusively, so two launches can never both start a worker. The shell's own
# "Killed" is silenced, or it would pass for the unit's last words. What is typed while the worker
# runs is drained, or it would run in the shell and restart a crashed unit.
_WORKER = """\
trap : INT QUIT TERM
set -C; exec 3>{record}; set +C
command -p stty -ixon susp undef
printf '\\r%s\\n' {started}
exec 2>/dev/null
( exec 2>&1; read -r stat </proc/self/stat && echo "{boot} $stat" >&3 && enter && {secrets}exec {argv} 3>&- )
status=$?
echo $status >&3; exec 3>&- 2>&1
kill -TERM 0
printf '\\n%s\\n' "{mark} ended with status $status"
saved=$(command -p stty -g); command -p stty -icanon min 0 time 0
command -p cat >/dev/null; command -p stty "$saved"
"""
_SHELL = f"enter; PS1='{logs.PROMPT}' exec /bin/sh -i\n"
# dd writes each read at once, as head would not, and returns after a count, as cat would not.
_LOGGER = (
    'log={log}; while [ -f "$log" ] && [ $(wc -c <"$log") -gt {most} ] && mv -f "$log" "$log.1"; '
    'got=$(LC_ALL=C dd bs=4096 count=256 2>&1 >>"$log") && [ "${{got#0+0}}" = "$got" ]; do :; done'
)


class Launch(NamedTuple):
    unit: str
    argv: Sequence[str]
    env: Mapping[str, str]
    secrets: Mapping[str, str]  # values


def _exports(variables: Mapping[str, str]) -> str:
    usable = (
        name for name in variables if name not in _NOT_EXPORTED and re.fullmatch(r"(?a)(?!\d)\w+", name)
    )
    return " ".join(f"{name}={shlex.quote(variables[name])}" for name in usable)


def launch(site: Site, tmux: Tmux, role: str, launches: Sequence[Launch]) -> None:
    """Start one worker for each unit. Returns once every window has opened its script."""
    for folder in ("work", "logs"):
        (site.rootdir / folder).mkdir(exist_ok=True)
    for first in range(0, len(launches), _AT_ONCE):
        with ExitStack() as stack:
            batch = _Batch(site, role, tmux.panes(), stack)
            commands = [
                command for each in launches[first : first + _AT_ONCE] for command in batch.commands(each)
            ]
            tmux.run([["set-option", "-s", "exit-unattached", "off"], *commands])
            batch.wait()


class _Batch:
    def __init__(self, site: Site, role: str, panes: list[Pane], stack: ExitStack) -> None:
        self.site, self.role, self.panes, self.stack = site, role, panes, stack
        self.parents = {stat.parent for stat in all_processes()} if panes else set()
        self.reader, self.writer = os.pipe()
        self.scripts = 0
        for descriptor in (self.reader, self.writer):
            stack.callback(os.close, descriptor)

    def commands(self, each: Launch) -> Iterator[Command]:
        session = self.site.fps_name(each.unit)
        panes = [pane for pane in self.panes if pane.session == session]
        if panes and panes[0].mark != self.site.tmux_mark:
            raise MilkPipesError(foreign_session(session))
        record_path(self.site.rundir, each.unit, self.role).unlink(missing_ok=True)
        exists = bool(panes)
        for window in _WINDOWS:
            pane = next((pane for pane in panes if pane.window == window), None)
            target, is_worker = f"={session}:={window}", window == self.role
            if pane and not is_worker:
                continue
            program = ["/usr/bin/env", "-i", "/bin/sh", self._script(each, is_worker)]
            if pane and self._is_idle(pane):
                yield ["respawn-pane", "-k", "-t", (target := pane.id), *program]
            elif exists:
                if pane:  # someone is using it, so it stays as it is under another name
                    yield ["rename-window", "-t", pane.id, f"was-{window}"]
                yield ["new-window", "-d", "-t", f"={session}:", "-n", window, *program]
            else:
                yield ["new-session", "-d", "-s", session, "-n", window, "-x", "200", "-y", "50", *program]
                yield ["set-option", "-t", f"={session}:", "destroy-unattached", "off"]
                yield ["set-option", "-t", f"={session}:", MARK_OPTION, self.site.tmux_mark]
                exists = True
            if is_worker:
                log = shlex.quote(str(logs.log_path(self.site.rootdir, each.unit, window)))
                logger = _LOGGER.format(log=log, most=logs.MAX_BYTES)
                yield ["pipe-pane", "-t", target, logger.replace("#", "##").replace("%", "%%")]

    def _is_idle(self, pane: Pane) -> bool:
        """Our shell with nothing started in it, or the script of a worker that has ended."""
        command = read_proc(pane.pid, "cmdline")
        return command.startswith("/bin/sh\0/proc/") or (
            command in ("", "/bin/sh\0-i\0") and pane.pid not in self.parents
        )

    def _script(self, each: Launch, is_worker: bool) -> str:
        ours = f"/proc/{os.getpid()}/fd"
        work = shlex.quote(str(self.site.rootdir / "work"))
        text = _PRELUDE.format(acknowledge=f"{ours}/{self.writer}", exports=_exports(each.env), work=work)
        if is_worker:
            text += _WORKER.format(
                record=shlex.quote(str(record_path(self.site.rundir, each.unit, self.role))),
                started=shlex.quote(f"{logs.MARK} started {time.strftime('%F %T %Z')}"),
                boot=boot_id(),
                secrets=f"export {_exports(each.secrets)} && " if _exports(each.secrets) else "",
                argv=shlex.join(each.argv),
                mark=logs.MARK,
            )
        descriptor = os.memfd_create("milk-pipes")
        self.stack.callback(os.close, descriptor)
        os.write(descriptor, os.fsencode(text + _SHELL))
        self.scripts += 1
        return f"{ours}/{descriptor}"

    def wait(self) -> None:
        waiting = select.poll()
        waiting.register(self.reader)
        while self.scripts:
            if not waiting.poll(1000 * patience()):
                raise MilkPipesError("tmux did not start our windows; is its server another user's?")
            self.scripts -= len(os.read(self.reader, self.scripts))


def foreign_session(session: str) -> str:
    return f"a tmux session named {session} exists and is not this pipeline's; rename it, or kill it"
