"""The files that keep each worker's output."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from milk_pipes.operate.model.units import Role
from milk_pipes.system.waiting import wait_for

MAX_BYTES = 4 * 2**20  # then the file becomes <name>.1, in place of the one before
STARTED = "--- milk-pipes: started"  # these begin the lines that the window adds round a worker's output
ENDED = "--- milk-pipes: ended"
PROMPT = "$ "  # of the shell that follows a worker in its window
_ESCAPES = re.compile(
    r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|[()].|.)|[\x00-\x08\x0b-\x1f\x7f]"
)
_TAIL_BYTES = 2**14
_LINES_QUOTED = 12
_FOLLOW_SECONDS = 0.05
_CATCH_UP_SECONDS = 1  # output reaches the file through tmux, a little after the process has ended


class LastRun(NamedTuple):
    output: str  # the end of what the latest worker printed
    has_ended: bool  # whether the log has seen it end


def log_path(rootdir: Path, unit: str, role: Role) -> Path:
    return rootdir / "logs" / f"{unit}.{role}.log"


def is_full(path: Path) -> bool:
    try:
        return path.stat().st_size > MAX_BYTES
    except OSError:
        return False


def _older(path: Path) -> Path:
    return path.with_name(f"{path.name}.1")


def plain_lines(text: str) -> list[str]:
    """What a terminal would be left showing: no colours, and of a rewritten line only its last form."""
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in text.removesuffix("\n").split("\n"))
    return [_ESCAPES.sub("", line).rstrip() for line in lines]


def quoted_output(text: str) -> str:
    """The end of some output, to follow an error message."""
    lines = [line for line in plain_lines(text) if line]
    return "".join(f"\n  | {line}" for line in lines[-_LINES_QUOTED:])


def last_words(path: Path) -> str:
    """The output of a worker that has just ended, quoted."""
    wait_for(lambda: last_run(path).has_ended, _CATCH_UP_SECONDS)
    return quoted_output(last_run(path).output)


def last_run(path: Path) -> LastRun:
    newest = _tail(path, _TAIL_BYTES)
    text = (_tail(_older(path), _TAIL_BYTES - len(newest)) + newest).decode(errors="replace")
    since_start = text.rpartition(STARTED)[2].partition("\n")[2]
    output, end_mark, _ = since_start.partition(ENDED)
    return LastRun(output, has_ended=bool(end_mark))


class OutputSince:
    """What a worker that is about to be launched goes on to print."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._read_to = path.stat().st_size if path.exists() else 0
        self._recent = b""

    def has(self, text: str) -> bool:
        """Whether `text` is in what has come since the last call, or just before that."""
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            if file.seek(0, os.SEEK_END) < self._read_to:  # the file has become the older one
                self._recent += _older(self._path).read_bytes()[self._read_to :]
                self._read_to = 0
            file.seek(self._read_to)
            self._recent += file.read()
            self._read_to = file.tell()
        lines = plain_lines(self._recent.decode(errors="replace"))
        self._recent = self._recent[-_TAIL_BYTES:]
        return any(text.strip() in line for line in lines if not line.startswith((STARTED, ENDED)))


def tail_of(path: Path) -> str:
    return _tail(path, _TAIL_BYTES).decode(errors="replace")


def _tail(path: Path, size: int) -> bytes:
    try:
        with path.open("rb", buffering=0) as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return file.read(size)
    except OSError:
        return b""


def read_lines(path: Path, follow: bool) -> Iterator[str]:
    """Every line kept and, if `follow`, each new one as it comes."""
    rest = b""  # a line may begin in one chunk, or file, and end in the next
    for chunk in _chunks(path, follow):
        whole, newline, rest = (rest + chunk).rpartition(b"\n")
        if newline:
            yield from plain_lines((whole + newline).decode(errors="replace"))
    if rest not in (b"", PROMPT.encode()):
        yield from plain_lines(rest.decode(errors="replace"))


def _chunks(path: Path, follow: bool) -> Iterator[bytes]:
    with suppress(FileNotFoundError):
        yield _older(path).read_bytes()
    if not follow:
        with suppress(FileNotFoundError):
            yield path.read_bytes()
        return
    while True:
        with suppress(FileNotFoundError), path.open("rb") as file:
            while _still_has_name(file, path):
                yield file.read()
                time.sleep(_FOLLOW_SECONDS)
            yield file.read()
        time.sleep(_FOLLOW_SECONDS)


def _still_has_name(file: BinaryIO, path: Path) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(file.fileno()))
    except FileNotFoundError:
        return False
