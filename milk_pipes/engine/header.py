"""The layout of an ImageStreamIO stream file on 64-bit Linux. Reading it takes no semaphore."""

import math
import os
import struct
import time
from typing import NamedTuple

from milk_config import MilkPipesError

SUFFIX = ".im.shm"
VERSION = "2.00"
SIZE = 384
SEM_BYTES = 32
SEM_MAX = 10  # a post is skipped at this value
ATIME_AT, WRITETIME_AT, CNT0_AT, CNT1_AT, CNT2_AT, WRITING_AT = 184, 200, 264, 272, 280, 288

# By type code, from 1.
ITEM_BYTES = {
    "uint8": 1,
    "int8": 1,
    "uint16": 2,
    "int16": 2,
    "uint32": 4,
    "int32": 4,
    "uint64": 8,
    "int64": 8,
}
ITEM_BYTES |= {"float32": 4, "float64": 8, "complex64": 8, "complex128": 16, "float16": 2}
_DTYPES = list(ITEM_BYTES)
_SEMAPHORES, _KEYWORDS, _TRACES = 10, 50, 10
_KEYWORD_BYTES, _TRACE_BYTES = 128, 64
_MATH_DATA = 0x2
_FIELDS = struct.Struct(
    "=32s80sB3x3IQB7xQ"  # version, name, naxis, size, nelement, datatype, imagetype
    "2q48xi4xB7xQb17x"  # creation time, creator, shared, inode, location
    "HH2xQ18xHI16xQ64x"  # semaphores, traces, cnt0, keywords, ring frames, data bytes
)


Layout = tuple[tuple[int, ...], str]  # shape and dtype


class StreamError(MilkPipesError):
    pass


def _padded(size: int) -> int:
    return -(-size // 8) * 8


class Header(NamedTuple):
    version: str
    shape: tuple[int, ...]  # milk's `size`; the data is column-major
    dtype: str
    created_ns: int = 0  # CLOCK_TAI
    creator: int = 0
    count: int = 0  # type: ignore[assignment]
    semaphores: int = _SEMAPHORES
    keywords: int = _KEYWORDS
    traces: int = _TRACES
    ring_frames: int = 0
    on_gpu: bool = False

    @property
    def layout(self) -> Layout:
        return self.shape, self.dtype

    @property
    def data_bytes(self) -> int:
        return 0 if self.on_gpu else math.prod(self.shape) * ITEM_BYTES[self.dtype]

    @property
    def semaphores_at(self) -> int:
        """The readers' semaphores are followed by one for logging."""
        return SIZE + _padded(self.data_bytes) + self.keywords * _KEYWORD_BYTES

    @property
    def readers_at(self) -> int:
        """The pid of each semaphore's reader; then its writer, control and status."""
        return self.semaphores_at + (self.semaphores + 1) * SEM_BYTES

    @property
    def size(self) -> int:
        """The size of the file, short of any ring buffer."""
        return self.readers_at + 4 * _padded(4 * self.semaphores) + self.traces * _TRACE_BYTES


def describe(shape: tuple[int, ...], dtype: str) -> str:
    return f"{'x'.join(map(str, shape))} {dtype}"


def parse(data: bytes, file_size: int) -> Header | None:
    """None unless `data` begins a whole stream file of `file_size` bytes."""
    if len(data) < SIZE:
        return None
    version, _, naxis, *rest = _FIELDS.unpack_from(data)
    shape, (_, code, _, seconds, nanos, creator, _, _, location, sems, traces, cnt0, keywords, ring, _) = (
        tuple(rest[: min(naxis, 3)]),
        rest[3:],
    )
    if not (1 <= naxis <= 3 and all(shape) and 1 <= code <= len(_DTYPES)):
        return None
    text = version.partition(b"\0")[0].decode(errors="replace")
    created = seconds * 10**9 + nanos
    found = Header(
        text, shape, _DTYPES[code - 1], created, creator, cnt0, sems, keywords, traces, ring, location >= 0
    )
    return found if found.size <= file_size else None


def read(descriptor: int) -> Header | None:
    return parse(os.pread(descriptor, SIZE, 0), os.fstat(descriptor).st_size)


def peek(path: os.PathLike[str]) -> Header | None:
    """The header of the stream at `path`; None if it is missing, dangling or damaged."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        return read(descriptor)
    except OSError:
        return None
    finally:
        os.close(descriptor)


def backlog(path: os.PathLike[str], reader: int) -> int | None:
    """The posts waiting on the semaphore that `reader` holds, or None if it holds none."""
    if not (found := peek(path)):
        return None
    with open(path, "rb") as file:
        pids = memoryview(os.pread(file.fileno(), 4 * found.semaphores, found.readers_at)).cast("i").tolist()
        if reader not in pids:
            return None
        at = found.semaphores_at + pids.index(reader) * SEM_BYTES
        return int.from_bytes(os.pread(file.fileno(), 4, at), "little")


def create_file(path: os.PathLike[str], name: str, wanted: Header) -> None:
    """Write a new stream of zeros at `path`, to be renamed to `name` once it is filled."""
    import ctypes

    tail = bytearray(wanted.size - SIZE - _padded(wanted.data_bytes))
    tail[16 : wanted.keywords * _KEYWORD_BYTES : _KEYWORD_BYTES] = b"N" * wanted.keywords  # unused
    tail_at = wanted.size - len(tail)
    semaphore = ctypes.create_string_buffer(SEM_BYTES)
    ctypes.CDLL(None).sem_init(semaphore, 1, 0)  # process-shared, and so free of addresses
    no_pids = struct.pack("i", -1) * 2 * wanted.semaphores
    block = semaphore.raw * (wanted.semaphores + 1) + no_pids
    tail[wanted.semaphores_at - tail_at : wanted.semaphores_at - tail_at + len(block)] = block

    with open(path, "xb", buffering=0) as file:
        os.fchmod(file.fileno(), 0o666)  # as milk does: every reader opens it for writing
        # Taken now, so that a full folder is an error here and not a SIGBUS in some unit.
        os.posix_fallocate(file.fileno(), 0, wanted.size)
        size = (*wanted.shape, 0, 0)[:3]
        created = divmod(time.clock_gettime_ns(time.CLOCK_TAI), 10**9)
        code, inode = _DTYPES.index(wanted.dtype) + 1, os.fstat(file.fileno()).st_ino
        file.write(
            _FIELDS.pack(
                *(wanted.version.encode(), name.encode(), len(wanted.shape), *size, math.prod(wanted.shape)),
                *(code, _MATH_DATA, *created, os.getpid(), 1, inode, -1),
                *(wanted.semaphores, wanted.traces, 0, wanted.keywords, 0, wanted.data_bytes),
            )
        )
        os.pwrite(file.fileno(), tail, tail_at)
