"""A stream's safe frame, in a form that needs no file, and no numpy, when the time comes to write it."""

import math
import struct
from typing import NamedTuple

from milk_pipes.engine import header
from milk_pipes.engine.header import Layout, StreamError

_CODES = {
    "uint8": "B",
    "int8": "b",
    "uint16": "H",
    "int16": "h",
    "uint32": "I",
    "int32": "i",
    "uint64": "Q",
    "int64": "q",
    "float16": "e",
    "float32": "f",
    "float64": "d",
}


class SafeFrame(NamedTuple):
    doubles: bytes  # float64, column-major
    shape: tuple[int, ...] = ()  # none, for one number in every element
    source: str = ""  # the product, if it is from one
    digest: str = ""  # of that product

    @classmethod
    def of_number(cls, number: float) -> "SafeFrame":
        return cls(struct.pack("d", number))

    @property
    def values(self) -> list[float]:
        return [value for (value,) in struct.iter_unpack("d", self.doubles)]

    def __str__(self) -> str:
        return self.source or f"{self.values[0]:g}"

    def as_bytes(self, layout: Layout) -> bytes:
        """As a stream of this layout holds it. Raises StreamError if it does not fit."""
        shape, dtype = layout
        misfit = StreamError(
            f"the safe frame {self} does not fit a stream of {header.describe(shape, dtype)}"
        )
        if dtype not in _CODES or (self.shape and _squeezed(self.shape) != _squeezed(shape)):
            raise misfit
        values = [int(value) if value.is_integer() else value for value in self.values]
        try:
            packed = struct.pack(f"={len(values)}{_CODES[dtype]}", *values)
        except (struct.error, OverflowError):
            raise misfit from None
        return packed if self.shape else packed * math.prod(shape)


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size > 1]
