"""Text for a terminal or a pipe: wrapping, tables and JSON. Nothing but plain text goes into a pipe."""

import json
import math
import os
import textwrap
from collections.abc import Collection, Sequence
from typing import Any

import click


def width() -> int | None:
    """None in a pipe, where nothing is wrapped or cut."""
    if not os.isatty(1):
        return None
    return os.get_terminal_size().columns or 80


def height() -> int:
    return os.get_terminal_size().lines or 24


def wrapped(text: str, indent: str = "  ") -> str:
    columns = width()
    if columns is None or len(text) <= columns:
        return text
    wrapper = textwrap.TextWrapper(
        columns, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )
    return "\n".join(wrapper.fill(line) for line in text.split("\n"))


def visible_length(text: str) -> int:
    return len(click.unstyle(text))


def padded(text: str, size: int, to_right: bool = False) -> str:
    """The text may be styled."""
    gap = " " * (size - visible_length(text))
    return gap + text if to_right else text + gap


def table(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> str:
    """The first row is the heading. `right` lists the columns that are aligned to the right."""
    widths = [max(map(visible_length, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [padded(cell, widths[column], column in right) for column, cell in enumerate(row)]
        lines.append("  ".join(cells).rstrip())
    return "\n".join([click.style(lines[0], bold=True), *lines[1:]])


def print_table(heading: Sequence[str], rows: Sequence[Sequence[str]], if_empty: str) -> None:
    click.echo(table([heading, *rows]) if rows else if_empty)


def json_text(data: Any, one_line: bool = False) -> str:
    return json.dumps(_plain(data), indent=None if one_line else 2, ensure_ascii=False, default=str)


def print_json(data: Any) -> None:
    click.echo(json_text(data))


def _plain(data: Any) -> Any:
    if hasattr(data, "_asdict"):
        data = data._asdict()
    if isinstance(data, dict):
        return {key: _plain(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return list(map(_plain, data))
    if isinstance(data, float) and not math.isfinite(data):  # JSON has no nan or inf
        return str(data)
    return data.isoformat() if hasattr(data, "isoformat") else data


def say(text: str, err: bool = False) -> None:
    """For a command that acts: a reader who leaves, or a lost terminal, must not cut its work short."""
    try:
        click.echo(text, err=err)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2 if err else 1)
