"""tmux, in batches. libtmux is not used: importing it takes longer than these calls do."""

import os
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from milk_config import MilkPipesError
from milk_pipes.system.waiting import patience

MARK_OPTION = "@milk-pipes"
_BATCH_BYTES, _BATCH_WORDS = 15_000, 900  # tmux refuses a little more of either
# A server keeps the environment of the client that starts it, so ours carry nothing private.
_PASSED_ON = (
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TERM",
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "TZ",
    "TMUX_TMPDIR",
)
_ALSO_PASSED_ON = ("XDG_CONFIG_HOME", "LD_LIBRARY_PATH", "TERMINFO")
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

    def _call(self, words: Sequence[str]) -> "subprocess.CompletedProcess[bytes]":
        env = {name: os.environ[name] for name in (*_PASSED_ON, *_ALSO_PASSED_ON) if name in os.environ}
        argv = ["tmux", "-u", "-S", self.socket, *words]
        try:
            return subprocess.run(
                argv, env=env, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=3 * patience()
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
            raise MilkPipesError(f"tmux failed: {done.stderr.decode(errors='replace').strip()}")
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

    def run(self, groups: Iterable[Sequence[Command]]) -> None:
        """The commands of one group reach the server together, so a kill cannot part them."""
        os.makedirs(os.path.dirname(self.socket), 0o700, exist_ok=True)
        for batch in _batches(groups):
            done = self._call(batch)
            if b"server exited" in done.stderr:  # it was on its way out, after its last session
                done = self._call(batch)
            if done.returncode or done.stderr.startswith(b"error"):
                raise MilkPipesError(f"tmux failed: {done.stderr.decode(errors='replace').strip()}")


def _batches(groups: Iterable[Sequence[Command]]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for group in groups:
        words = [word for command in group for word in (*command, ";")]
        added = sum(len(os.fsencode(word)) + 1 for word in words)
        if batch and (size + added > _BATCH_BYTES or len(batch) + len(words) > _BATCH_WORDS):
            yield batch
            batch, size = [], 0
        batch += words
        size += added
    if batch:
        yield batch
