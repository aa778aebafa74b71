"""Printing: results to stdout, progress and warnings to stderr, and nothing but text into a pipe."""

import os
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

from milk_pipes.system.listener import Action, Listener

if TYPE_CHECKING:
    from rich.progress import Progress

_WORTH_A_BAR = 50 * 10**6  # bytes


def width() -> int | None:
    """None in a pipe, where nothing is wrapped or cut."""
    return (os.get_terminal_size().columns or 80) if os.isatty(1) else None


def height() -> int:
    return os.get_terminal_size().lines or 24


def wrapped(text: str, indent: str = "  ") -> str:
    columns = width()
    if columns is None or len(text) <= columns:
        return text
    from textwrap import fill

    options: dict[str, Any] = {
        "subsequent_indent": indent,
        "break_on_hyphens": False,
        "break_long_words": False,
    }
    return "\n".join(fill(line, columns, **options) for line in text.split("\n"))


def table(rows: Sequence[Sequence[str]], right: Iterable[int] = ()) -> str:
    """The first row is the heading. Cells may be styled."""
    sizes = [[len(click.unstyle(cell)) for cell in row] for row in rows]
    widths, to_right = [max(column) for column in zip(*sizes, strict=True)], set(right)
    lines = []
    for row, row_sizes in zip(rows, sizes, strict=True):
        gaps = [" " * (most - size) for most, size in zip(widths, row_sizes, strict=True)]
        cells = (
            gap + cell if n in to_right else cell + gap
            for n, (cell, gap) in enumerate(zip(row, gaps, strict=True))
        )
        lines.append("  ".join(cells).rstrip())
    return "\n".join([click.style(lines[0], bold=True), *lines[1:]])


def json_text(data: Any, one_line: bool = False) -> str:
    import json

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
    if isinstance(data, float) and data - data != 0:  # JSON has no nan or inf
        return str(data)
    return data.isoformat() if hasattr(data, "isoformat") else data


class Printer(Listener):
    """With `as_json`, actions are left for the command to print at its end."""

    def __init__(self, as_json: bool = False) -> None:
        self.as_json, self.seen = as_json, list[Action]()
        self._bar: Progress | None = None

    def actions(self, actions: Sequence[Action]) -> None:
        self.seen += actions
        for (verb, detail), group in groupby(() if self.as_json else actions, lambda a: (a.verb, a.detail)):
            subjects = [action.subject for action in group]
            for subject in subjects if detail else [", ".join(subjects)]:
                joint = " " if detail.startswith("->") else ": "
                line = f"{verb:<9} {subject}{joint + detail if detail else ''}"
                say(wrapped(line, " " * 10))

    def warning(self, text: str) -> None:
        say(
            wrapped(f"Warning: {text}").replace("Warning:", click.style("Warning:", fg="yellow"), 1), err=True
        )

    def output(self, line: str) -> None:
        if os.isatty(2):
            say(f"  | {line}", err=True)

    def progress(self, label: str, done: int, total: int) -> None:
        if total < _WORTH_A_BAR or not os.isatty(2):
            return
        if not self._bar:
            from rich.console import Console
            from rich.markup import escape
            from rich.progress import Progress

            self._bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._bar.add_task(escape(label), total=total)
            click.get_current_context().call_on_close(self._bar.stop)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=done)
        if done >= total:
            self._bar.stop()
            self._bar = None

    def finish(self, dry_run: bool = False) -> None:
        if self.as_json:
            print_json({"actions": self.seen, "dry_run": dry_run})
        elif not self.seen:
            say("nothing to do")
        elif dry_run:
            say("(a dry run: none of this was done)", err=True)


def say(text: str, err: bool = False) -> None:
    """For a command that acts: a reader who leaves, or a lost terminal, must not cut its work short."""
    try:
        click.echo(text, err=err)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2 if err else 1)
