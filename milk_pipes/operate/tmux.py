"""tmux, in batches. libtmux is not used: importing it takes longer than these calls do."""

import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from milk_config import MilkPipesError
from milk_pipes.system.waiting import patience

MARK_OPTION = "@milk-pipes"
# A server keeps the environment of the client that starts it, so ours carry nothing private.
_PASSED_ON = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|TERM|TERMINFO|LANG|LC_ALL|LC_CTYPE|TZ|TMUX_TMPDIR"
    r"|XDG_CONFIG_HOME|LD_LIBRARY_PATH"
)
_NO_SERVER = (
    "no server running",
    "No such file",
    "Connection refused",
    "server exited",
    "no current",
    "lost server",
)

Command = Sequence[str]


class Pane(NamedTuple):
    id: str
    pid: int
    server_pid: int
    mark: str
    session: str
    window: str


def default_socket() -> str:
    """The server that a plain `tmux` typed here would reach."""
    if inside := os.environ.get("TMUX", "").partition(",")[0]:
        return inside
    folder = os.environ.get("TMUX_TMPDIR", "")
    return f"{os.path.realpath(folder if os.path.isdir(folder) else '/tmp')}/tmux-{os.getuid()}/default"


class Tmux:
    def __init__(self, socket: str) -> None:
        self.socket = socket

    def _call(self, words: Sequence[str], commands: int = 1) -> "subprocess.CompletedProcess[bytes]":
        seconds = patience() * (3 + commands / 20)  # on a busy machine each new window takes its time
        env = {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)}
        argv = ["tmux", "-u", "-S", self.socket, *words]
        try:
            return subprocess.run(
                argv, env=env, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds
            )
        except FileNotFoundError:
            raise MilkPipesError("tmux is not installed, and every unit runs in it") from None
        except subprocess.TimeoutExpired:
            raise MilkPipesError(f"the tmux server at {self.socket} does not answer") from None

    def panes(self) -> list[Pane]:
        if not os.path.exists(self.socket):
            return []
        fields = "#{pane_id} #{pane_pid} #{pid} #{" + MARK_OPTION + "}:#{session_name}:#{window_name}"
        done = self._call(["list-panes", "-a", "-F", fields])
        if done.returncode and not any(text.encode() in done.stderr for text in _NO_SERVER):
            raise _failure(done)
        rows = (line.split(" ", 3) for line in os.fsdecode(done.stdout).split("\n") if line.startswith("%"))
        return [Pane(pane, int(pid), int(server), *names.split(":", 2)) for pane, pid, server, names in rows]

    def attach_command(self, session: str) -> list[str]:
        inside = os.environ.get("TMUX", "").partition(",")[0] == self.socket
        verb = (
            ["tmux", "-S", self.socket, "switch-client"]
            if inside
            else ["env", "-u", "TMUX", "tmux", "-S", self.socket, "attach-session", "-E"]
        )
        return [*verb, "-t", f"={session}:=run"]

    def run(self, commands: Iterable[Command]) -> None:
        """Run them all in one call, read from our memory.

        As arguments they would be limited in size, and would stay in the command line of a server
        that they start, where a `pkill -f` of one unit's name would find it.
        """
        os.makedirs(os.path.dirname(self.socket), 0o700, exist_ok=True)
        lines = [
            " ".join("'" + word.replace("'", "'\"'\"'") + "'" for word in command) for command in commands
        ]
        with open(os.memfd_create("tmux"), "wb", buffering=0) as script:
            script.write(os.fsencode("".join(f"{line}\n" for line in lines)))
            words = ["start-server", ";", "source-file", f"/proc/{os.getpid()}/fd/{script.fileno()}"]
            done = self._call(words, len(lines))
            if b"server exited" in done.stderr:  # it was on its way out, after its last session
                done = self._call(words, len(lines))
        if done.returncode or done.stderr.startswith(b"error"):
            raise _failure(done)


def _failure(done: "subprocess.CompletedProcess[bytes]") -> MilkPipesError:
    return MilkPipesError(f"tmux failed: {(done.stderr + done.stdout).decode(errors='replace').strip()}")
