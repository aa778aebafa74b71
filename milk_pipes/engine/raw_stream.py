"""A stream as mapped bytes: its counters, and posting a frame. It needs no numpy, which is slow to load."""

import ctypes
import mmap
import time
from pathlib import Path
from typing import Self

from milk_pipes.engine import header
from milk_pipes.engine.header import StreamError

libc = ctypes.CDLL(None, use_errno=True)

# Places in the header, counted in 64-bit words.
_ATIME = header.ATIME_AT // 8
_WRITETIME = header.WRITETIME_AT // 8
_CNT0 = header.CNT0_AT // 8
_CNT1 = header.CNT1_AT // 8
_CNT2 = header.CNT2_AT // 8


class RawStream:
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
        self.layout = found.layout
        self._map = mmap.mmap(self._file.fileno(), found.size)
        memory = memoryview(self._map)
        #: The shared frame itself, column-major.
        self.memory = memory[header.SIZE : header.SIZE + found.data_bytes]
        self._words = memory.cast("Q")
        self._readers = memory[found.readers_at : found.readers_at + 4 * found.semaphores].cast("i")
        # A semaphore's value is its first 32 bits; reading it there saves a call for each of eleven.
        semaphore_words = memory[found.semaphores_at : found.readers_at].cast("I")
        self._values = semaphore_words[:: header.SEM_BYTES // 4]
        map_address = ctypes.addressof(ctypes.c_char.from_buffer(self._map))
        offsets = range(found.semaphores_at, found.readers_at, header.SEM_BYTES)
        self._semaphores = [ctypes.c_void_p(map_address + offset) for offset in offsets]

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

    def write_bytes(self, frame: bytes) -> None:
        self._map[header.WRITING_AT] = 1
        self.memory[:] = frame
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
                libc.sem_post(self._semaphores[index])

    def close(self) -> None:
        """The mapping goes with the last reference to it."""
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self.close()
