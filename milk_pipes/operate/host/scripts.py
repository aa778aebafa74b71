"""The shell scripts that run in our tmux windows. Whatever goes into one is quoted here."""

import shlex
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from milk_pipes.operate.host import logs
from milk_pipes.system.processes import boot_id

IDLE_SHELL = ["/bin/sh", "-i"]  # what each script ends in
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
( exec 2>&1; read -r stat </proc/self/stat && echo "{boot} $stat" >&3 && enter && export {private} &&
  {{ echo "{boot} $stat" 2>/dev/null >{spare}; exec {argv} 3>&-; }} )
status=$?
echo $status >&3; exec 3>&- 2>&1
kill -TERM 0
printf '\\n%s\\n' "{ended} with status $status"
saved=$(command -p stty -g); command -p stty -icanon min 0 time 0
command -p cat >/dev/null; command -p stty "$saved"
"""
_SHELL = f"enter; PS1='{logs.PROMPT}' exec {shlex.join(IDLE_SHELL)}\n"
# dd writes each read at once, as head would not, and returns after a count, as cat would not.
_COPY_SOME = 'got=$(LC_ALL=C dd bs=4096 count=256 2>&1 >>"$log") && [ "${got#0+0}" = "$got" ]'
_ROTATE_IF_FULL = f'[ -f "$log" ] && [ $(wc -c <"$log") -gt {logs.MAX_BYTES} ] && mv -f "$log" "$log.1"'


class Launch(NamedTuple):
    """One worker to start."""

    unit: str
    session: str
    argv: Sequence[str]
    env: Mapping[str, str]
    private: Mapping[str, str]  # the variables that only the worker gets: its mark, and secrets


def window_script(launch: Launch, work: Path, acknowledge: str, records: tuple[Path, Path] | None) -> str:
    """Write a line to `acknowledge`, run the worker if it has a record and a spare, then be a shell."""
    text = _PRELUDE.format(acknowledge=acknowledge, exports=_exports(launch.env), work=shlex.quote(str(work)))
    if records:
        record, spare = records
        text += _WORKER.format(
            record=shlex.quote(str(record)),
            started=shlex.quote(f"{logs.STARTED} {time.strftime('%F %T %Z')}"),
            boot=boot_id(),
            spare=shlex.quote(str(spare)),
            private=_exports(launch.private),
            argv=shlex.join(launch.argv),
            ended=logs.ENDED,
        )
    return text + _SHELL


def logger_script(log: Path) -> str:
    """Append standard input to `log`, and keep that within its size."""
    steps = [f"log={shlex.quote(str(log))}"]
    if logs.is_full(log):
        steps.append(_ROTATE_IF_FULL)
    return "; ".join([*steps, f"while {_COPY_SOME}; do {_ROTATE_IF_FULL}; done"])


def _exports(variables: Mapping[str, str]) -> str:
    assignments = []
    for name, value in variables.items():
        if name.isascii() and name.isidentifier() and name not in _NOT_EXPORTED:
            assignments.append(f"{name}={shlex.quote(value)}")
    return " ".join(assignments)
