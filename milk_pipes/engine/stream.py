"""A stream, mapped: read it, write it, and wait on its semaphores as milk's C code does."""

import ctypes
import fcntl
import mmap
import os
import time
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from milk_pipes.engine import header
from milk_pipes.engine.header import StreamError
from milk_pipes.system.processes import stat_of

_libc = ctypes.CDLL(None, use_errno=True)
_EINTR = 4
# Places in the header, counted in 64-bit words.
_ATIME = header.ATIME_AT // 8
_WRITETIME = header.WRITETIME_AT // 8
_CNT0 = header.CNT0_AT // 8
_CNT1 = header.CNT1_AT // 8
_CNT2 = header.CNT2_AT // 8


class Stream:
    """An existing stream. Its array has the shape of milk's `size`, like pyMilk's with `symcode=0`."""

    def __init__(self, path: Path) -> None:
        self.name = path.name.removesuffix(header.SUFFIX)
        try:
            self._file = path.open("r+b", buffering=0)
        except FileNotFoundError:
            dangling = f": it links to {path.readlink().name}, which is missing" if path.is_symlink() else ""
            raise StreamError(f"stream {self.name} does not exist in {path.parent}{dangling}") from None
        found = header.read(self._file.fileno())
        if not found or found.on_gpu:
            self._file.close()
            raise StreamError(f"stream {self.name} is {'on a GPU' if found else 'empty or cut short'}")
        self.shape = found.shape
        self.dtype = np.dtype(found.dtype)
        self._map = mmap.mmap(self._file.fileno(), found.size)
        #: The shared array itself. After changing it in place, call `post`.
        self.data: NDArray[Any] = np.ndarray(self.shape, self.dtype, self._map, header.SIZE, order="F")
        memory = memoryview(self._map)
        self._words = memory.cast("Q")
        self._readers = memory[found.readers_at : found.readers_at + 4 * found.semaphores].cast("i")
        # A semaphore's value is its first 32 bits; reading it there saves a call for each of eleven.
        semaphore_words = memory[found.semaphores_at : found.readers_at].cast("I")
        self._values = semaphore_words[:: header.SEM_BYTES // 4]
        map_address = self.data.ctypes.data - header.SIZE
        offsets = range(found.semaphores_at, found.readers_at, header.SEM_BYTES)
        self._semaphores = [ctypes.c_void_p(map_address + offset) for offset in offsets]
        self._deadline = (ctypes.c_long * 2)()
        self._mine: int | None = None
        self._count_at_open = self.count

    @property
    def count(self) -> int:
        """How many frames have been written: milk's cnt0."""
        return self._words[_CNT0]

    @property
    def age(self) -> float:
        """The seconds since the last frame was written."""
        now = time.clock_gettime(time.CLOCK_TAI)
        return now - self._words[_WRITETIME] - self._words[_WRITETIME + 1] / 1e9

    def counters(self) -> tuple[int, int, int]:
        """milk's cnt0, cnt1 and cnt2."""
        return self.count, self._words[_CNT1], self._words[_CNT2]

    def read(self) -> NDArray[Any]:
        """A copy of the current frame."""
        return self.data.copy("F")

    def write(self, frame: ArrayLike) -> None:
        """Write a frame of this stream's shape, and wake its readers."""
        frame = np.asarray(frame)
        if frame.shape != self.shape:
            raise StreamError(f"stream {self.name} has shape {self.shape}, and the frame {frame.shape}")
        if frame.dtype != self.dtype and not np.can_cast(frame.dtype, self.dtype, "same_kind"):
            raise StreamError(f"stream {self.name} holds {self.dtype}; convert the {frame.dtype} frame first")
        self._map[header.WRITING_AT] = 1
        self.data[...] = frame
        self.post()

    def post(self) -> None:
        """Count the array as a new frame, and wake the readers."""
        words = self._words
        seconds, nanos = divmod(time.clock_gettime_ns(time.CLOCK_TAI), 1_000_000_000)
        words[_WRITETIME] = words[_ATIME] = seconds
        words[_WRITETIME + 1] = words[_ATIME + 1] = nanos
        words[_CNT0] += 1
        self._map[header.WRITING_AT] = 0
        for index, value in enumerate(self._values.tolist()):
            if value < header.SEM_MAX:
                _libc.sem_post(self._semaphores[index])

    def subscribe(self, preferred: int = -1) -> int:
        """Take one of the stream's semaphores, until `close`. `wait` does so when it must."""
        fcntl.flock(self._file, fcntl.LOCK_EX)  # readers that start together would take the same one
        try:
            free = [index for index, pid in enumerate(self._readers) if pid <= 0 or not stat_of(pid)]
            if not free:
                raise StreamError(f"all {len(self._readers)} semaphores of stream {self.name} are taken")
            mine = preferred if preferred in free else free[0]
            self._mine = mine
            self._readers[mine] = os.getpid()
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)
        self._drain(mine)
        if self.count != self._count_at_open:
            _libc.sem_post(self._semaphores[mine])
        return mine

    def _drain(self, index: int) -> None:
        while self._values[index] and _libc.sem_trywait(self._semaphores[index]) == 0:
            pass

    def wait(self, timeout: float = 2.0) -> bool:
        """Wait for a frame written since the last wait, or since opening. False on timeout."""
        mine = self.subscribe() if self._mine is None else self._mine
        self._deadline[0], self._deadline[1] = divmod(time.time_ns() + int(timeout * 1e9), 1_000_000_000)
        while _libc.sem_timedwait(self._semaphores[mine], self._deadline):
            if ctypes.get_errno() != _EINTR:
                return False
        if self._values[mine]:  # only the newest frame can be read, however many came
            self._drain(mine)
        return True

    def close(self) -> None:
        """Give the semaphore back. The mapping goes with the last reference to it or to `data`."""
        if self._mine is not None:
            self._readers[self._mine] = 0
            self._mine = None
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        if hasattr(self, "_mine"):
            self.close()
