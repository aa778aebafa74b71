"""A stream as an array: read it, write it, and wait on its semaphores as milk's C code does."""

import ctypes
import fcntl
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from milk_config.terms import Limits
from milk_pipes.engine import header
from milk_pipes.engine.header import StreamError
from milk_pipes.engine.raw_stream import RawStream, libc
from milk_pipes.system.processes import process_of

_EINTR = 4


def beyond(frame: NDArray[Any], limits: Limits) -> str:
    """How a frame leaves these limits, in words that follow "holds"; empty if it does not."""
    frame = frame.real
    extremes = frame.min(), frame.max()
    if limits.low <= float(extremes[0]) and float(extremes[1]) <= limits.high:
        return ""
    if np.isnan(extremes).any():
        return "NaN"
    low, high = limits
    if frame.dtype.kind == "f":  # a frame that is clipped at a limit holds it as its own type rounds it
        with np.errstate(over="ignore"):
            low, high = np.array(limits, frame.dtype)
    for value in extremes:
        if not low <= value <= high:
            return f"{value!s}, outside its limits {limits}"
    return ""


class Stream(RawStream):
    """An existing stream. Its array has the shape of milk's `size`, like pyMilk's with `symcode=0`."""

    _mine: int | None = None  # the semaphore that it has taken

    def __init__(self, path: Path, limits: Limits | None = None) -> None:
        """`write` refuses a frame beyond `limits`."""
        super().__init__(path)
        self.limits = limits
        self.shape, dtype = self.layout
        self.dtype = np.dtype(dtype)
        #: The shared array itself. After changing it in place, call `post`.
        self.data: NDArray[Any] = np.ndarray(self.shape, self.dtype, self._map, header.SIZE, order="F")
        self._deadline = (ctypes.c_long * 2)()
        self._count_at_open = self.count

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
        if self.limits and (how := beyond(frame.astype(self.dtype), self.limits)):
            raise StreamError(f"a frame for stream {self.name} holds {how}, so it was not written")
        self._map[header.WRITING_AT] = 1
        self.data[...] = frame
        self.post()

    def subscribe(self, preferred: int = -1) -> int:
        """Take one of the stream's semaphores, until `close`. `wait` does so when it must."""
        fcntl.flock(self._file, fcntl.LOCK_EX)  # readers that start together would take the same one
        try:
            free = [index for index, pid in enumerate(self._readers) if pid <= 0 or not process_of(pid)]
            if not free:
                raise StreamError(f"all {len(self._readers)} semaphores of stream {self.name} are taken")
            mine = preferred if preferred in free else free[0]
            self._mine = mine
            self._readers[mine] = os.getpid()
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)
        self._drain(mine)
        if self.count != self._count_at_open:
            libc.sem_post(self._semaphores[mine])
        return mine

    def _drain(self, index: int) -> None:
        while self._values[index] and libc.sem_trywait(self._semaphores[index]) == 0:
            pass

    def wait(self, timeout: float = 2.0) -> bool:
        """Wait for a frame written since the last wait, or since opening. False on timeout."""
        mine = self.subscribe() if self._mine is None else self._mine
        self._deadline[0], self._deadline[1] = divmod(time.time_ns() + int(timeout * 1e9), 1_000_000_000)
        while libc.sem_timedwait(self._semaphores[mine], self._deadline):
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
        super().close()
