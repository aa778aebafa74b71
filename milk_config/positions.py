"""The line on which each key of a TOML text is written. The only module that knows toml-rs."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import toml_rs

from milk_config.tree import KeyPath, canonical, split_key


def key_lines(text: str) -> dict[KeyPath, int]:
    """Lines by key path, for a text that tomli has accepted. A table has its first line."""
    lines: dict[KeyPath, int] = {}
    in_values: set[int] = set()  # where something that looks like a header is part of a long value
    with suppress(toml_rs.TOMLDecodeError):
        document = toml_rs.load_with_metadata(text, toml_version="1.1.0")
        for path, node in _nodes(document.meta["nodes"], ()):
            span = node.get("value_line") or node["key_line"]
            first, last = (span, span) if isinstance(span, int) else span
            _note(path, node.get("key_line", first), lines)
            if "key_line" in node and first != last:
                in_values.update(range(first, last + 1))
    _note_headers(text, in_values, lines)
    return lines


def _note_headers(text: str, in_values: set[int], lines: dict[KeyPath, int]) -> None:
    """toml-rs gives no position for a [table] header."""
    for number, line in enumerate(text.split("\n"), 1):
        if number in in_values:
            continue
        if header := re.match(r"\s*\[([^\[\]]+)\]\s*(#|$)", line):
            with suppress(ValueError):
                _note(split_key(header[1]), number, lines)


def _note(path: KeyPath, line: int, lines: dict[KeyPath, int]) -> None:
    path = canonical(path)
    while path and (path not in lines or line < lines[path]):
        lines[path] = line
        path = path[:-1]


def _nodes(node: Any, path: KeyPath) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    """Each value that has a position."""
    if isinstance(node, list):
        for index, item in enumerate(node):
            yield from _nodes(item, (*path, index))
    elif isinstance(node, dict):
        if isinstance(node.get("key_line", node.get("value_line")), int | tuple):  # not a table of such
            yield path, node
            yield from _nodes(node.get("value"), path)
        else:
            for key, child in node.items():
                yield from _nodes(child, (*path, key))
