"""Calls into pyMilk from a safe distance.

pyMilk can end its process, prints to stdout, clears the umask and remembers the first
MILK_SHM_DIR it sees. So it runs in a child, which is replaced when it dies.
"""

import os
import pickle
import signal
import sys
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, BinaryIO

from milk_config import MilkPipesError
from milk_pipes.engine import bridge_server
from milk_pipes.engine.params import FpsError

Request = tuple[str, str, str, Any]  # a verb, a folder, a name in it, and values


class Bridge:
    def __init__(self, *, fork: bool = False) -> None:
        self._turn = threading.Lock()
        self._start(fork)

    def _start(self, fork: bool = False) -> None:
        """The child has a session of its own, since Ctrl-C is the parent's to handle."""
        its_input, requests = os.pipe()
        replies, its_output = os.pipe()
        self._requests = open(requests, "wb")  # noqa: SIM115
        self._replies = open(replies, "rb")  # noqa: SIM115
        with open(its_input, "rb"), open(its_output, "wb"):
            if fork:
                pid = _fork_server(its_input, its_output, parents_ends=(requests, replies))
            else:
                pid = _spawn_server(its_input, its_output)
        self._end = weakref.finalize(self, _end, pid, self._requests, self._replies)

    def call(self, verb: str, folder: str, name: str, values: Any = None) -> Any:
        (reply,) = self.call_each([(verb, folder, name, values)])
        if isinstance(reply, Exception):
            raise reply
        return reply

    def call_each(self, requests: Sequence[Request]) -> list[Any]:
        """For each request its answer, or its error. One that crashes pyMilk keeps no other from a try."""
        replies: list[Any] = []
        with self._turn:
            while len(replies) < len(requests):
                replies += self._until_a_crash(requests[len(replies) :])
        return replies

    def _until_a_crash(self, requests: Sequence[Request]) -> list[Any]:
        if not self._end.alive:
            self._start()
        replies = []
        try:
            pickle.dump(requests, self._requests)
            self._requests.flush()
            for _ in requests:
                replies.append(self._next_reply())
        except (EOFError, BrokenPipeError):
            self._end()
            replies.append(FpsError("pyMilk crashed on it: the file is cut short, or from another milk"))
        except BaseException:
            self._end()  # or the next call would get this one's replies
            raise
        return replies

    def _next_reply(self) -> Any:
        reply = pickle.load(self._replies)
        if isinstance(reply, ImportError):
            raise MilkPipesError(
                f"the milk engine needs pyMilk, which does not import: {reply}. Install the site's pyMilk "
                f"for {sys.executable}. A deployed pipeline keeps its engine; "
                "a cold one can be rehearsed without milk, with MILK_PIPES_ENGINE=embedded"
            )
        return reply


def _spawn_server(its_input: int, its_output: int) -> int:
    argv = [sys.executable, "-P", bridge_server.__file__]
    pipes = [(os.POSIX_SPAWN_DUP2, its_input, 0), (os.POSIX_SPAWN_DUP2, its_output, 1)]
    return os.posix_spawn(argv[0], argv, os.environ, file_actions=pipes, setsid=True)


def _fork_server(its_input: int, its_output: int, parents_ends: tuple[int, int]) -> int:
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        for end in parents_ends:  # or its input would never end
            os.close(end)
        os.dup2(its_input, 0)
        os.dup2(its_output, 1)
        bridge_server.serve()
    finally:
        os._exit(0)


_forked: list[Bridge] = []


def fork_early() -> None:
    """Spare each `open_bridge` a new Python. Only for a process with no thread or lock yet."""
    _forked.append(Bridge(fork=True))


def open_bridge() -> Bridge:
    return _forked[0] if _forked else Bridge()


def _end(pid: int, *pipes: BinaryIO) -> None:
    with suppress(ChildProcessError):  # a program that reaps its own children may have been first
        if not os.waitpid(pid, os.WNOHANG)[0]:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    for pipe in pipes:
        with suppress(BrokenPipeError):
            pipe.close()
