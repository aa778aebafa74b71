"""Both ends of the line to a pipeline's guard: finding, starting and stopping it, and asking it questions.

The guard holds a lock on `guard.lock` in the rundir, which tells its pid and keeps a second one away. It
listens on the socket `guard.sock` there. It runs outside tmux, so that it outlives the units' server.
"""

import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

from milk_config import MilkPipesError
from milk_pipes.operate.host import logs
from milk_pipes.operate.host.marks import unmarked
from milk_pipes.operate.host.site import Site
from milk_pipes.system.files import inode_of
from milk_pipes.system.processes import process_of
from milk_pipes.system.waiting import patience, wait_for

_SOCKET = "guard.sock"
_MESSAGE_BYTES = 2**16
_ENDING_SECONDS = 2
_TRIES = 3  # a guard may be leaving as it is asked, and the next may lose a race to start


class Question(NamedTuple):
    """Why would the loops of these units trip? With no unit, it only has the guard look again."""

    units: Collection[str] = ()
    written: Collection[str] = ()  # the values, by CU.PARAM, that are about to be replaced by sound ones
    just_opened: Collection[str] = ()  # no question: these units' loops may have a frame on its way still


def guard_argv(site: Site, *more: str) -> list[str]:
    return [sys.executable, "-P", "-m", "milk_pipes.guard", site.name, str(site.rootdir), *more]


@contextmanager
def _address(site: Site) -> Iterator[str]:
    """A socket's path has room for 107 bytes, so it goes through a descriptor of its folder."""
    folder = os.open(site.rundir, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{_SOCKET}"
    finally:
        os.close(folder)


# A command's end


def start_guard(site: Site) -> None:
    """Returns once it is watching."""
    log = site.rootdir / "logs/guard.log"
    with ExitStack() as stack:
        errors: Any = subprocess.DEVNULL
        with suppress(OSError):
            errors = stack.enter_context(log.open("ab"))
        shell = subprocess.Popen(
            ["/bin/sh", "-c", '"$@" &', "sh", *guard_argv(site)],  # so that it is no child of ours
            env=unmarked(os.environ) | {"MILK_SHM_DIR": str(site.shm_dir)},
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,  # which it closes when it is ready, or has failed
            stderr=errors,
            start_new_session=True,
        )
        with shell, suppress(subprocess.TimeoutExpired):
            shell.communicate(timeout=patience())
    if not site.guard_pid():
        said = logs.quoted_output(logs.tail_of(log))
        raise MilkPipesError(f"the guard of {site.name} does not start; see {log}{said}")


def stop_guard(site: Site, signals: Collection[int] = (signal.SIGTERM, signal.SIGKILL)) -> None:
    process = process_of(site.guard_pid() or 0)
    if not process:
        return
    for number in signals:
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        if wait_for(lambda: not process.is_alive(), _ENDING_SECONDS):
            return


def nudge(site: Site, just_opened: Collection[str] = ()) -> None:
    """Have it look again. It would do so soon anyway, so this neither waits nor fails."""
    with suppress(OSError):
        _exchange(site, Question(just_opened=just_opened), seconds=0)


def ask(site: Site, question: Question) -> list[str]:
    """The guard's answer. One that is missing, or does not answer, is replaced first."""
    for _ in range(_TRIES):
        if not site.guard_pid():
            start_guard(site)
        try:
            return _exchange(site, question, patience() / 4)
        except PermissionError:
            raise MilkPipesError(f"the guard of {site.name} is another account's") from None
        except TimeoutError:
            stop_guard(site, [signal.SIGKILL])
        except OSError:
            wait_for(lambda: not site.guard_pid(), _ENDING_SECONDS / _TRIES)
    raise MilkPipesError(f"the guard of {site.name} does not answer")


def _exchange(site: Site, question: Question, seconds: float) -> list[str]:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line, _address(site) as address:
        line.settimeout(seconds)
        line.bind("")  # any free name, for the answer
        line.connect(address)
        line.send(json.dumps([list(names) for names in question]).encode())
        return list(json.loads(line.recv(_MESSAGE_BYTES)))


# The guard's end


class Post:
    """The guard's place in the rundir. Raises BlockingIOError if another guard has it."""

    def __init__(self, site: Site) -> None:
        self._lock_path = site.guard_lock
        mode = site.rundir.stat().st_mode & 0o666
        self._lock = os.open(self._lock_path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW)
        with suppress(PermissionError):
            os.fchmod(self._lock, mode)
        fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self._inode = os.fstat(self._lock).st_ino
        self.line = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        (site.rundir / _SOCKET).unlink(missing_ok=True)
        with _address(site) as address:
            self.line.bind(address)
            os.chmod(address, mode)

    def is_gone(self) -> bool:
        """Whether the rundir has been deleted, as when shared memory is emptied."""
        return inode_of(self._lock_path) != self._inode

    def receive(self) -> tuple[Question, Any]:
        """With who asks."""
        message, asker = self.line.recvfrom(_MESSAGE_BYTES)
        with suppress(ValueError, TypeError):
            return Question(*(list(map(str, names)) for names in json.loads(message))), asker
        return Question(), asker

    def answer(self, asker: Any, reasons: list[str]) -> None:
        with suppress(OSError, TypeError):  # it has not waited
            self.line.sendto(json.dumps(reasons[:20]).encode(), asker)
