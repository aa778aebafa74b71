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
ATIME_AT = 184
WRITETIME_AT = 200
CNT0_AT = 264
CNT1_AT = 272
CNT2_AT = 280
WRITING_AT = 288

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
    "float32": 4,
    "float64": 8,
    "complex64": 8,
    "complex128": 16,
    "float16": 2,
}
_DTYPES = list(ITEM_BYTES)
_SEMAPHORES = 10
_KEYWORDS = 50
_TRACES = 10
_KEYWORD_BYTES = 128
_TRACE_BYTES = 64
_MATH_DATA = 0x2
_IN_MAIN_MEMORY = -1  # a location from 0 up is the number of a GPU

# The header in three runs of fields, one after the other.
_IMAGE = struct.Struct("=32s80sB3x3IQB7xQ")  # version, name, naxis, size[3], nelement, datatype, imagetype
_ORIGIN = struct.Struct("=2q48xi4xB7xQb17x")  # creation time, creator, shared, inode, location
_COUNTS = struct.Struct("=HH2xQ18xHI16xQ64x")  # semaphores, traces, cnt0, keywords, ring frames, data bytes
_ORIGIN_AT = _IMAGE.size
_COUNTS_AT = _ORIGIN_AT + _ORIGIN.size

Layout = tuple[tuple[int, ...], str]  # shape and dtype


class StreamError(MilkPipesError):
    pass


def _padded(size: int) -> int:
    """`size`, rounded up to a multiple of 8."""
    return (size + 7) // 8 * 8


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
    version, _, naxis, *sizes, _, code, _ = _IMAGE.unpack_from(data)
    seconds, nanos, creator, _, _, location = _ORIGIN.unpack_from(data, _ORIGIN_AT)
    semaphores, traces, cnt0, keywords, ring_frames, _ = _COUNTS.unpack_from(data, _COUNTS_AT)
    shape = tuple(sizes[:naxis])
    if not (1 <= naxis <= 3 and all(shape) and 1 <= code <= len(_DTYPES)):
        return None
    found = Header(
        version=version.partition(b"\0")[0].decode(errors="replace"),
        shape=shape,
        dtype=_DTYPES[code - 1],
        created_ns=seconds * 10**9 + nanos,
        creator=creator,
        count=cnt0,
        semaphores=semaphores,
        keywords=keywords,
        traces=traces,
        ring_frames=ring_frames,
        on_gpu=location >= 0,
    )
    return found if found.size <= file_size else None


def read(descriptor: int) -> Header | None:
    return parse(os.pread(descriptor, SIZE, 0), os.fstat(descriptor).st_size)


def peek(path: str | os.PathLike[str]) -> Header | None:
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


class Semaphore(NamedTuple):
    backlog: int  # the posts that its reader has yet to take
    waiters: int


def semaphore_of(path: os.PathLike[str], reader: int) -> Semaphore | None:
    """The one that the process `reader` holds on this stream; None if it holds none."""
    found = peek(path)
    if not found:
        return None
    with open(path, "rb") as file:
        readers = os.pread(file.fileno(), 4 * found.semaphores, found.readers_at)
        pids = memoryview(readers).cast("i").tolist()
        if reader not in pids:
            return None
        at = found.semaphores_at + pids.index(reader) * SEM_BYTES
        return Semaphore(*struct.unpack("II", os.pread(file.fileno(), 8, at)))


def create_file(path: os.PathLike[str], name: str, wanted: Header) -> None:
    """Write a new stream of zeros at `path`, to be renamed to `name` once it is filled."""
    tail = _new_tail(wanted)
    with open(path, "xb", buffering=0) as file:
        os.fchmod(file.fileno(), 0o666)  # as milk does: every reader opens it for writing
        # Taken now, so that a full folder is an error here and not a SIGBUS in some unit.
        os.posix_fallocate(file.fileno(), 0, wanted.size)
        file.write(_new_header(name, wanted, os.fstat(file.fileno()).st_ino))
        os.pwrite(file.fileno(), tail, wanted.size - len(tail))


def _new_header(name: str, wanted: Header, inode: int) -> bytes:
    version = wanted.version.encode()
    naxis = len(wanted.shape)
    sizes = (*wanted.shape, 0, 0)[:3]
    code = _DTYPES.index(wanted.dtype) + 1
    seconds, nanos = divmod(time.clock_gettime_ns(time.CLOCK_TAI), 10**9)
    image = _IMAGE.pack(version, name.encode(), naxis, *sizes, math.prod(wanted.shape), code, _MATH_DATA)
    origin = _ORIGIN.pack(seconds, nanos, os.getpid(), 1, inode, _IN_MAIN_MEMORY)
    counts = _COUNTS.pack(wanted.semaphores, wanted.traces, 0, wanted.keywords, 0, wanted.data_bytes)
    return image + origin + counts


def _new_tail(wanted: Header) -> bytearray:
    """What follows the data: unused keywords, semaphores at zero, and no reader or writer."""
    tail_at = SIZE + _padded(wanted.data_bytes)
    tail = bytearray(wanted.size - tail_at)
    tail[16 : wanted.keywords * _KEYWORD_BYTES : _KEYWORD_BYTES] = b"N" * wanted.keywords  # unused
    no_pids = struct.pack("i", -1) * 2 * wanted.semaphores
    block = _new_semaphore() * (wanted.semaphores + 1) + no_pids
    start = wanted.semaphores_at - tail_at
    tail[start : start + len(block)] = block
    return tail


def _new_semaphore() -> bytes:
    import ctypes  # slow to load, and commands that only read headers do without it

    semaphore = ctypes.create_string_buffer(SEM_BYTES)
    ctypes.CDLL(None).sem_init(semaphore, 1, 0)  # process-shared, and so free of addresses
    return semaphore.raw
