"""A tmux server, driven through libtmux. Commands go in batches, since each call starts a process."""

import os
import re
import select
import shutil
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from milk_config import MilkPipesError
from milk_pipes.operate.model.applied import Claim
from milk_pipes.system.waiting import patience, wait_for

if TYPE_CHECKING:
    from libtmux.common import tmux_cmd

MARK_OPTION = "@milk-pipes"  # on each of our sessions
NOT_INSTALLED = "tmux is not installed, and every unit runs in it"
# A server keeps the environment of the client that starts it, so that one carries nothing private.
_GIVEN_TO_A_SERVER = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|TERM|TERMINFO|LANG|LC_ALL|LC_CTYPE|TZ|TMUX_TMPDIR"
    r"|XDG_CONFIG_HOME|LD_LIBRARY_PATH"
)
_PANE_FORMAT = "#{pane_id}:#{pane_pid}:#{pid}:#{" + MARK_OPTION + "}:#{session_name}:#{window_name}"
_PATIENCE_TIMES = 3  # tmux gets this many times the usual wait
_EXIT_SECONDS = 1  # for a server that has lost its last session to go
_LISTING_TRIES = 3  # one server may exit, and the next be starting
_UNKNOWN_PID = 0

Command = Sequence[str]


class Pane(NamedTuple):
    id: str
    pid: int
    server_pid: int
    mark: str
    session: str
    window: str


def is_installed() -> bool:
    return shutil.which("tmux") is not None


def server_of(claim: Claim | None) -> "Tmux":
    """The server of a deployed pipeline, or else the one that a plain `tmux` typed here would reach."""
    if claim and claim.tmux_socket:
        return Tmux(claim.tmux_socket)
    if inside := _socket_we_are_inside():
        return Tmux(inside)
    folder = os.environ.get("TMUX_TMPDIR", "")
    if not os.path.isdir(folder):
        folder = "/tmp"
    return Tmux(f"{os.path.realpath(folder)}/tmux-{os.getuid()}/default")


def _socket_we_are_inside() -> str:
    return os.environ.get("TMUX", "").partition(",")[0]


class Tmux:
    def __init__(self, socket_path: str) -> None:
        self.socket_path = socket_path

    def panes(self) -> list[Pane]:
        panes = []
        for line in self._pane_lines():
            if line.startswith("%"):  # any other line is the rest of someone's window name
                pane, pid, server_pid, mark, session, window = line.split(":", 5)
                panes.append(Pane(pane, int(pid), int(server_pid), mark, session, window))
        return panes

    def run(self, commands: Sequence[Command]) -> None:
        """Run them all in one call. The server is started if there is none."""
        server = self._server_pid()
        if server is not None:
            done = self._run_batch(commands)
            if not done.returncode:
                return
            if not self._exits(server):
                raise _failure(done)
        with self._new_server():
            done = self._run_batch(commands)
        if done.returncode:
            raise _failure(done)

    def kill_sessions(self, names: Sequence[str]) -> None:
        done = self._run_batch([["kill-session", "-t", f"={name}"] for name in names])
        if done.returncode and any(pane.session in names for pane in self.panes()):
            raise _failure(done)

    def attach_command(self, session: str) -> list[str]:
        tmux = ["tmux", "-S", self.socket_path]
        target = ["-t", f"={session}:=run"]
        if _socket_we_are_inside() == self.socket_path:
            return [*tmux, "switch-client", *target]
        return ["env", "-u", "TMUX", *tmux, "attach-session", "-E", *target]

    def _pane_lines(self) -> list[str]:
        """tmux lists no panes while a server has no session: as another command starts it, or as it exits."""
        for _ in range(_LISTING_TRIES):
            server = self._server_pid()
            if server is None:
                return []
            listing = self._call("list-panes", "-a", "-F", _PANE_FORMAT)
            if not listing.returncode:
                return listing.stdout
            sessions = self._call("list-sessions")
            if not sessions.returncode and not sessions.stdout:
                return []
            if sessions.returncode and not self._exits(server):
                break
        raise _failure(listing)

    def _server_pid(self) -> int | None:
        """Of the server that listens on the socket; None if none does."""
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            try:
                probe.connect(self.socket_path)
            except (FileNotFoundError, ConnectionRefusedError):
                return None
            except OSError:
                return _UNKNOWN_PID  # something is there, and tmux will say what is wrong with it
            return probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)  # its first field

    def _exits(self, server_pid: int) -> bool:
        """Whether this server was on its way out. Another command may start the next one at once."""
        return wait_for(lambda: self._server_pid() != server_pid, _EXIT_SECONDS)

    @contextmanager
    def _new_server(self) -> Iterator[None]:
        """Start a server apart from libtmux, which would hand it the caller's whole environment.

        A server with no session lasts only while it has a client. This client waits for its input to
        end, so a server that gets no session goes when the block ends, or when we are killed.
        """
        if not is_installed():
            raise MilkPipesError(NOT_INSTALLED)
        os.makedirs(os.path.dirname(self.socket_path), 0o700, exist_ok=True)
        says_a_line = ["show-options", "-s", "exit-unattached"]  # once the user's settings are read
        argv = ["tmux", "-S", self.socket_path, "start-server", ";", *says_a_line, ";", "load-buffer", "-"]
        env = {name: value for name, value in os.environ.items() if _GIVEN_TO_A_SERVER.fullmatch(name)}
        pipe = subprocess.PIPE
        with subprocess.Popen(argv, env=env, cwd="/", stdin=pipe, stdout=pipe, stderr=pipe) as client:
            try:
                import_module("libtmux")  # it is about to be needed, and loads while the server starts
                self._wait_for_a_line(client)
                yield
            finally:
                client.kill()

    def _wait_for_a_line(self, client: "subprocess.Popen[bytes]") -> None:
        assert client.stdout and client.stderr
        waiting = select.poll()
        waiting.register(client.stdout)
        if not waiting.poll(1000 * _PATIENCE_TIMES * patience()):
            raise self._no_answer()
        if not client.stdout.readline():
            raise MilkPipesError(f"tmux failed: {client.stderr.read().decode(errors='replace').strip()}")

    def _run_batch(self, commands: Sequence[Command]) -> "tmux_cmd":
        """tmux reads the commands from our memory: as arguments they would be limited in size."""
        text = "".join(" ".join(map(_quoted, command)) + "\n" for command in commands)
        with open(os.memfd_create("tmux"), "wb", buffering=0) as script:
            script.write(os.fsencode(text))
            path = f"/proc/{os.getpid()}/fd/{script.fileno()}"
            return self._call("source-file", path, batch_size=len(commands))

    def _call(self, *words: str, batch_size: int = 1) -> "tmux_cmd":
        import libtmux  # slow to load, and many commands find no server to ask

        # On a busy machine each new window takes its time.
        seconds = patience() * (_PATIENCE_TIMES + batch_size / 20)
        try:
            return libtmux.Server(socket_path=self.socket_path).cmd(*words, timeout=seconds)
        except libtmux.exc.TmuxCommandNotFound:
            raise MilkPipesError(NOT_INSTALLED) from None
        except libtmux.exc.TmuxCommandTimeout:
            raise self._no_answer() from None
        except libtmux.exc.LibTmuxException as error:
            raise MilkPipesError(f"tmux failed: {error}") from None

    def _no_answer(self) -> MilkPipesError:
        return MilkPipesError(f"the tmux server at {self.socket_path} does not answer")


def _quoted(word: str) -> str:
    """Always in quotes, since tmux gives a meaning to more characters than a shell does."""
    return "'" + word.replace("'", "'\"'\"'") + "'"


def _failure(done: "tmux_cmd") -> MilkPipesError:
    return MilkPipesError("tmux failed: " + "\n".join([*done.stderr, *done.stdout]))
