"""Bounds that keep a mistaken configuration from filling the memory of a real-time machine."""

from typing import Any

MAX_FILE_BYTES = 16 * 2**20
MAX_NESTING = 64  # far below Python's recursion limit, so trees can be walked recursively
MAX_INTEGER_BITS = 512  # Python refuses to print much larger ones
MAX_UNITS = 10_000
MAX_TEXT = 64 * 2**10  # one substituted string
MAX_RESULT = 64 * 2**20  # all that copies, inheritance or references may add, as `weight` counts it
VALUE_WEIGHT = 100  # about the bytes that one value takes in memory
TOO_LARGE = f"the configuration grows past the limit of {MAX_RESULT // 2**20} MiB"


def weight(value: Any) -> int:
    """Roughly the bytes that a value and all it holds would take as separate copies."""
    if isinstance(value, dict):
        return VALUE_WEIGHT + sum(len(key) + weight(item) for key, item in value.items())
    if isinstance(value, list):
        return VALUE_WEIGHT + sum(map(weight, value))
    return VALUE_WEIGHT + (len(value) if isinstance(value, str) else 0)


def exceeded(tree: dict[str, Any]) -> str | None:
    """Which limit on nesting or integers a freshly parsed tree is over, if any."""
    level: list[Any] = [tree]
    for _ in range(MAX_NESTING + 1):
        below = []
        for holder in level:
            values = holder.values() if type(holder) is dict else holder
            for value in values:
                kind = type(value)
                if kind is dict or kind is list:
                    below.append(value)
                elif kind is int and value.bit_length() > MAX_INTEGER_BITS:
                    return f"holds an integer over the limit of {MAX_INTEGER_BITS} bits"
        if not below:
            return None
        level = below
    return f"nesting is deeper than the limit of {MAX_NESTING}"
