"""SHA-256 of files and folders. A file whose size, times and inode are known is not read again."""

import hashlib
import os
import stat
import time
from collections.abc import Mapping
from pathlib import Path

from milk_config import MilkPipesError

_SMALL = 16 * 2**10  # hashed about as fast as it is looked up
_TICK_NS = 12_000_000  # file times move in kernel ticks, which last up to 10 ms
_COARSE_TICK_NS = 2 * 10**9  # on a file system that keeps only whole seconds


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}-{status.st_ino}"


def _let_its_tick_pass(status: os.stat_result) -> None:
    """A write in the same tick as a file's last would leave its stamp as it is."""
    has_whole_seconds = status.st_ctime_ns % 10**9 == 0
    tick = _COARSE_TICK_NS if has_whole_seconds else _TICK_NS
    left = status.st_ctime_ns + tick - time.time_ns()
    if left > 0:
        time.sleep(min(left, tick) / 1e9)


def members(folder: Path) -> list[Path]:
    """Everything below a folder, through links, in a fixed order."""
    found = [folder]
    for path in found:
        if path.is_dir():
            if path.is_symlink() and path.parent.resolve().is_relative_to(path.resolve()):
                raise MilkPipesError(f"{path} links to a folder that holds it")
            found += sorted(each for each in path.iterdir() if each.name != "__pycache__")
    return found[1:]


def size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *members(path)) if file.is_file())


class Hasher:
    def __init__(self, known: Mapping[str, str] | None = None) -> None:
        self.known = dict(known or {})
        self.used: dict[str, str] = {}  # the stamps worth keeping for next time

    def of(self, path: Path) -> str | None:
        """None if there is no such file or folder."""
        if not path.is_dir():
            return self._of_file(path)
        listing = (f"{each.relative_to(path)}\0{self._of_file(each)}\0" for each in members(path))
        return hashlib.sha256(os.fsencode("".join(listing))).hexdigest()

    def _of_file(self, path: Path) -> str | None:
        try:
            status = path.stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        if status.st_size < _SMALL:
            return hashlib.sha256(path.read_bytes()).hexdigest()
        stamp = _stamp(status)
        if stamp not in self.known:
            _let_its_tick_pass(status)
            with path.open("rb") as file:
                self.known[stamp] = hashlib.file_digest(file, "sha256").hexdigest()
        self.used[stamp] = self.known[stamp]
        return self.used[stamp]
