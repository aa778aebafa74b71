"""FITS files into streams, a slab at a time, so that no second copy is held."""

import gzip
import math
import os
import shutil
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray

from milk_config import MilkPipesError

_SLAB_BYTES = 2**22
_TILE_BYTES = 2**17  # a transposing copy is fast only while it stays in the cache
_WORKERS = 2
_GZIP_MAGIC = b"\x1f\x8b"


class FitsError(MilkPipesError):
    pass


class Image:
    """The first image of a FITS file, with the values and type that astropy reads."""

    def __init__(self, hdu: Any, axes: str) -> None:
        self._section = hdu.section
        self._shape = tuple(hdu.shape)
        self._axes = axes
        self.shape: tuple[int, ...] = self._shape[::-1] if axes == "milk" else self._shape
        first_pixel = (slice(0, 1),) * len(self._shape)
        self.dtype: str = self._section[first_pixel].dtype.name
        self._reading = threading.Lock()

    def copy_into(self, data: NDArray[Any], progress: Callable[[int, int], None]) -> None:
        """Fill a stream's array, which has this image's shape."""
        target = data.T if self._axes == "milk" else data
        leading = (0,) * _leading_ones(self._shape)
        target = target[leading]  # or a single frame of a cube would be one slab
        rows = _rows_in_a_slab(target)

        def copy_slab(start: int) -> int:
            part = target[start : start + rows]
            with self._reading:
                slab = self._section[*leading, start : start + len(part)]
            _copy(np.reshape(slab, part.shape), part)
            return int(part.nbytes)

        done = 0
        with _explained("the file"), ThreadPoolExecutor(_WORKERS) as pool:
            for size in pool.map(copy_slab, range(0, len(target), rows)):
                done += size
                progress(done, data.nbytes)


def _leading_ones(shape: tuple[int, ...]) -> int:
    """How many axes of size 1 come first. The last axis is never counted."""
    for axis, size in enumerate(shape):
        if size > 1:
            return axis
    return len(shape) - 1


def _rows_in_a_slab(target: NDArray[Any]) -> int:
    rows = max(1, _SLAB_BYTES // (target[:1].size * target.itemsize))
    if target.flags.c_contiguous:
        return rows
    return min(4 * rows, max(rows, 256))  # write whole cache lines, within reason


def _copy(source: NDArray[Any], target: NDArray[Any]) -> None:
    if target.flags.c_contiguous:
        target[...] = source
        return
    step = max(1, _TILE_BYTES // source[:, :1].nbytes)
    for start in range(0, source.shape[1], step):
        target[:, start : start + step] = source[:, start : start + step]


@contextmanager
def _explained(label: str) -> Iterator[None]:
    """astropy reports a bad file by many kinds of exception, and warns of flaws that do no harm."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except MilkPipesError:
        raise
    except EOFError:
        raise FitsError(f"{label} is cut short") from None
    except Exception as error:
        raise FitsError(f"{label} cannot be read as FITS: {str(error).partition('. ')[0]}") from None


@contextmanager
def open_image(path: Path, label: str, axes: str) -> Iterator[Image]:
    """Raises FitsError, naming the file as `label`, for anything that a stream cannot hold."""
    with ExitStack() as stack:
        with _explained(label):
            file = stack.enter_context(_open_unpacked(path))
            size = file.seek(0, 2)
            if not size:
                raise FitsError(f"{label} is empty")
            if not b"SIMPLE".startswith(os.pread(file.fileno(), 6, 0)):
                raise FitsError(f"{label} cannot be read as FITS, plain, .gz or .fz")
            file.seek(0)
            hdus = stack.enter_context(fits.open(file, memmap=False))
            image = Image(_image_hdu(hdus, size, label), axes)
        yield image


@contextmanager
def _open_unpacked(path: Path) -> Iterator[IO[bytes]]:
    """A gzipped file is unpacked to disk: astropy would do it onto the heap, or once for each slab."""
    with path.open("rb") as file:
        if file.read(2) != _GZIP_MAGIC:
            yield file
            return
    with tempfile.TemporaryFile() as unpacked:
        with gzip.open(path) as packed:
            shutil.copyfileobj(packed, unpacked, 2**20)
        unpacked.flush()
        with open(unpacked.fileno(), "rb", closefd=False) as file:
            yield file


def _image_hdu(hdus: Any, file_size: int, label: str) -> Any:
    hdu = _first_image(hdus, label)
    if len(hdu.shape) > 3:
        raise FitsError(f"{label} has {len(hdu.shape)} axes, and a stream has at most 3")
    place = hdu.fileinfo()
    plain_bytes = math.prod(hdu.shape) * abs(hdu.header["BITPIX"]) // 8
    stored_bytes = place["datSpan"] if isinstance(hdu, fits.CompImageHDU) else plain_bytes
    if place["datLoc"] + stored_bytes > file_size:
        raise FitsError(f"{label} is cut short")
    return hdu


def _first_image(hdus: Any, label: str) -> Any:
    has_table = False
    for hdu in hdus:
        if not hdu.header.get("NAXIS"):
            continue
        if not hdu.is_image or isinstance(hdu, fits.GroupsHDU):
            has_table = True
        elif all(hdu.shape):
            return hdu
    why = "a table, and a stream takes an image" if has_table else "no data: it is empty or cut short"
    raise FitsError(f"{label} holds {why}")
