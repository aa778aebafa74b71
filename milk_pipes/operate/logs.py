"""The files that keep each worker's output."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

MAX_BYTES = 4 * 2**20  # then the file becomes <name>.1, in place of the one before
MARK = "--- milk-pipes:"  # begins the lines that say when a worker started and how it ended
PROMPT = "$ "  # of the shell that follows a worker in its window
_ESCAPES = re.compile(
    r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|[()].|.)|[\x00-\x08\x0b-\x1f\x7f]"
)
_TAIL_BYTES = 2**14
_LINES_QUOTED = 12


def log_path(rootdir: Path, unit: str, role: str) -> Path:
    return rootdir / "logs" / f"{unit}.{role}.log"


def _older(path: Path) -> Path:
    return path.with_name(f"{path.name}.1")


def plain_lines(text: str) -> list[str]:
    """What a terminal would be left showing: no colours, and of a rewritten line only its last form."""
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in text.removesuffix("\n").split("\n"))
    return [_ESCAPES.sub("", line).rstrip() for line in lines]


def quoted_output(text: str) -> str:
    """The end of some output, to follow an error message."""
    return "".join(f"\n  | {line}" for line in list(filter(None, plain_lines(text)))[-_LINES_QUOTED:])


def last_run(path: Path) -> tuple[str, bool]:
    """The end of what the latest worker printed, and whether the log has seen it end."""
    data = b""
    for each in (path, _older(path)):
        with suppress(OSError), each.open("rb", buffering=0) as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES + len(data)))
            data = file.read(_TAIL_BYTES - len(data)) + data
    output = data.decode(errors="replace").rpartition(f"{MARK} started")[2].partition("\n")[2]
    before, ended, _ = output.partition(f"{MARK} ended")
    return before, bool(ended)


def read_lines(path: Path, follow: bool) -> Iterator[str]:
    """Every line kept and, if `follow`, each new one as it comes."""
    rest = b""  # a line may begin in one file and end in the next
    with suppress(FileNotFoundError):
        rest = _older(path).read_bytes()
    while True:
        with ExitStack() as stack, suppress(FileNotFoundError):
            file = stack.enter_context(path.open("rb"))
            current = True
            while (chunk := file.read(2**20)) or current:
                whole, newline, rest = (rest + chunk).rpartition(b"\n")
                if newline:
                    yield from plain_lines((whole + newline).decode(errors="replace"))
                if not chunk:
                    time.sleep(0.05 if follow else 0)
                    current = (
                        follow and path.exists() and os.path.samestat(path.stat(), os.fstat(file.fileno()))
                    )
        if not follow:
            yield from (
                plain_lines(rest.decode(errors="replace")) if rest not in (b"", PROMPT.encode()) else ()
            )
            return
        time.sleep(0.05)
