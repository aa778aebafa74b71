"""The line on which each key of a TOML text is written. The only module that knows toml-rs."""

import re
from contextlib import suppress
from typing import Any

import toml_rs

from milk_config.tree import KeyPath, canonical, split_key


def key_lines(text: str) -> dict[KeyPath, int]:
    """Lines by key path, for a text that tomli has accepted. A table has its first line."""
    lines: dict[KeyPath, int] = {}
    with suppress(toml_rs.TOMLDecodeError):
        _walk(toml_rs.load_with_metadata(text, toml_version="1.1.0").meta["nodes"], (), lines)
    # toml-rs gives no position for a [table] header.
    for number, line in enumerate(text.split("\n"), 1):
        if header := re.match(r"\s*\[([^\[\]]+)\]\s*(#|$)", line):
            with suppress(ValueError):
                _note(split_key(header[1]), number, lines)
    return lines


def _note(path: KeyPath, line: int, lines: dict[KeyPath, int]) -> None:
    path = canonical(path)
    while path and line < lines.get(path, line + 1):
        lines[path] = line
        path = path[:-1]


def _walk(node: Any, path: KeyPath, lines: dict[KeyPath, int]) -> None:
    if isinstance(node, list):
        for index, item in enumerate(node):
            _walk(item, (*path, index), lines)
    elif isinstance(node, dict):
        line = node.get("key_line", node.get("value_line"))
        if isinstance(line, int | tuple):  # a value with its position, not a table of such
            _note(path, line if isinstance(line, int) else line[0], lines)
            _walk(node.get("value"), path, lines)
        else:
            for key, child in node.items():
                _walk(child, (*path, key), lines)
