"""Calls into pyMilk from a safe distance.

pyMilk can end its process, prints to stdout, clears the umask and remembers the first
MILK_SHM_DIR it sees. So it runs in a child, which is replaced when it dies.
"""

import os
import pickle
import subprocess
import sys
import weakref
from contextlib import suppress
from typing import Any

from milk_config import MilkPipesError
from milk_pipes.engine.params import FpsError


class Bridge:
    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        self._child = subprocess.Popen(
            [sys.executable, "-P", os.path.join(os.path.dirname(__file__), "bridge_server.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "MILK_SHM_DIR": ".", "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )
        self._end = weakref.finalize(self, _end, self._child)

    def call(self, request: str, folder: str, name: str, values: Any = None) -> Any:
        if not self._end.alive:
            self._start()
        assert self._child.stdin and self._child.stdout
        try:
            pickle.dump((request, folder, name, values), self._child.stdin)
            self._child.stdin.flush()
            reply = pickle.load(self._child.stdout)
        except (EOFError, BrokenPipeError):
            self._end()
            raise FpsError("pyMilk crashed on it: the file is cut short, or from another milk") from None
        except BaseException:
            self._end()  # or the next call would get this one's reply
            raise
        if isinstance(reply, ImportError):
            self._end()
            raise MilkPipesError(
                f"the milk engine needs pyMilk, which does not import: {reply}. Install the site's pyMilk "
                f"for {sys.executable}. A deployed pipeline keeps its engine; "
                "a cold one can be rehearsed without milk, with MILK_PIPES_ENGINE=embedded"
            )
        if isinstance(reply, Exception):
            raise reply
        return reply


_started_early: list[Bridge] = []


def start_early() -> None:
    """Let pyMilk load now, on another core, for the next `open_bridge`."""
    _started_early.append(Bridge())


def open_bridge() -> Bridge:
    return _started_early.pop() if _started_early else Bridge()


def _end(child: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), child:
        child.kill()
