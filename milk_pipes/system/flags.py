"""Flags: a process says what it is doing, and anyone may look. The kernel lowers them when it dies.

A flag is a shared lock on one byte of a folder, chosen by the flag's name. So it needs no file, works on a
full disk, and never makes anyone wait.
"""

import fcntl
import os
import struct
from binascii import crc32
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid


def _byte(kind: int, place: int) -> bytes:
    return _FLOCK.pack(kind, os.SEEK_SET, place, 1, 0)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def flying(folder: Path, names: Iterable[str]) -> Iterator[Callable[[str], None]]:
    """The block is given a function that lowers one of them early."""
    with _opened(folder) as descriptor:

        def move(kind: int, name: str) -> None:
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _byte(kind, crc32(name.encode())))

        for name in names:
            move(fcntl.F_RDLCK, name)
        yield partial(move, fcntl.F_UNLCK)


def is_flying(folder: Path, name: str) -> bool:
    with _opened(folder) as descriptor:
        return _holder(descriptor, crc32(name.encode())) is not None


def pid_that_locks(path: Path) -> int | None:
    """The process that holds `fcntl.lockf` on this file. It must not ask itself, or it loses that lock."""
    try:
        with _opened(path) as descriptor:
            return _holder(descriptor, 0)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _holder(descriptor: int, place: int) -> int | None:
    answer = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _byte(fcntl.F_WRLCK, place))
    kind, _, _, _, pid = _FLOCK.unpack(answer)
    return None if kind == fcntl.F_UNLCK else int(pid)
