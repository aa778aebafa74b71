"""Locks that the kernel releases when their holder dies."""

import fcntl
import os
import pwd
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from milk_config import MilkPipesError
from milk_pipes.system.waiting import patience, wait_for


class BusyError(MilkPipesError):
    def __init__(self, what: str, holder: str) -> None:
        super().__init__(f"{what} is busy: {holder} holds its lock; try again when it is done")
        self.holder = holder


def user_name() -> str:
    with suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_name
    return str(os.getuid())


@contextmanager
def locked(
    folder: Path,
    what: str,
    note: Path | None = None,
    seconds: float | None = None,
    when_held: Callable[[], object] = lambda: None,
) -> Iterator[int]:
    """Hold the lock on `folder`, and say in `note` who does.

    A second caller waits for `seconds`, by default half the usual wait, and calls `when_held` as it does.
    """
    descriptor = os.open(folder, os.O_RDONLY)

    def take() -> bool:
        if _try(descriptor):
            return True
        when_held()
        return False

    try:
        if not wait_for(take, patience() / 2 if seconds is None else seconds):
            raise BusyError(what, _holder(note))
        if note:
            command = " ".join([os.path.basename(sys.argv[0]), *sys.argv[1:]])
            holder = f"{user_name()} (pid {os.getpid()}, since {time.strftime('%X')}: {command!r})"
            with suppress(OSError):  # a full disk must not stop a teardown
                note.unlink(missing_ok=True)
                note.write_text(holder)
        yield descriptor
    finally:
        os.close(descriptor)


def is_locked(folder: Path) -> bool:
    try:
        with locked(folder, "", seconds=0):
            return False
    except BusyError:
        return True
    except FileNotFoundError:
        return False


def _try(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _holder(note: Path | None) -> str:
    with suppress(OSError):
        if note and (text := note.read_text()):
            return text
    return "another command"
