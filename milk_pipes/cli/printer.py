"""Printing a command's work as it goes: actions to stdout, and progress and warnings to stderr."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import TYPE_CHECKING

import click

from milk_pipes.cli.terminal import json_text, say, wrapped
from milk_pipes.system.listener import Action, Failure, Listener

if TYPE_CHECKING:
    from rich.progress import Progress

_WORTH_A_BAR = 50 * 10**6  # bytes
_VERB_WIDTH = 9


class Printer(Listener):
    """With `as_json`, actions are left for the command to print at its end."""

    def __init__(self, as_json: bool = False) -> None:
        self.as_json = as_json
        self.done: list[Action] = []
        self.not_done: list[Failure] = []
        self._bar: Progress | None = None

    def began(self, action: Action) -> None:
        if os.isatty(2):
            say(click.style(f"{action.verb} {action.subject} ...", dim=True), err=True)

    def actions(self, actions: Sequence[Action]) -> None:
        self.done += actions
        if not self.as_json:
            for verb, text in _lines(actions):
                _say_in_columns(verb, text)

    def failures(self, failures: Sequence[Failure]) -> None:
        """Only that they are not done. The error that follows says why."""
        self.not_done += failures
        if self.as_json:
            return
        for outcome, group in groupby(failures, key=lambda failure: failure.outcome):
            for verb, text in _lines([failure.action for failure in group]):
                _say_in_columns(outcome.upper(), f"{verb} {text}")

    def warning(self, text: str) -> None:
        label = "Warning:"
        say(wrapped(f"{label} {text}").replace(label, click.style(label, fg="yellow"), 1), err=True)

    def output(self, line: str) -> None:
        if os.isatty(2):
            say(f"  | {line}", err=True)

    def progress(self, label: str, done: int, total: int) -> None:
        if total < _WORTH_A_BAR or not os.isatty(2):
            return
        if not self._bar:
            self._bar = _new_bar(label, total)
        self._bar.update(self._bar.task_ids[0], completed=done)
        if done >= total:
            self._bar.stop()
            self._bar = None

    def summary(self, dry_run: bool = False) -> str:
        """The JSON of all that was done, and not done."""
        failures = [
            {**failure.action._asdict(), "outcome": failure.outcome, "why": failure.why}
            for failure in self.not_done
        ]
        return json_text({"actions": self.done, "failures": failures, "dry_run": dry_run})


@contextmanager
def printing(as_json: bool, dry_run: bool = False) -> Iterator[Printer]:
    """For a command whose result is its actions. One that fails half way still gives their JSON."""
    printer = Printer(as_json)
    try:
        yield printer
    except (Exception, KeyboardInterrupt):
        if as_json and (printer.done or printer.not_done):
            say(printer.summary(dry_run))
        raise
    if as_json:
        say(printer.summary(dry_run))
    elif not printer.done:
        say("nothing to do")
    elif dry_run:
        say("(a dry run: none of this was done)", err=True)


def _lines(actions: Sequence[Action]) -> Iterator[tuple[str, str]]:
    """The verb and the rest. Actions that differ only in their subject, and have no detail, share a line."""
    for (verb, detail), group in groupby(actions, key=lambda action: (action.verb, action.detail)):
        subjects = [action.subject for action in group]
        if not detail:
            yield verb, ", ".join(subjects)
            continue
        joint = " " if verb == "link" else ": "  # its detail is an arrow
        for subject in subjects:
            yield verb, f"{subject}{joint}{detail}"


def _say_in_columns(first: str, rest: str) -> None:
    say(wrapped(f"{first:<{_VERB_WIDTH}} {rest}", " " * (_VERB_WIDTH + 1)))


def _new_bar(label: str, total: int) -> "Progress":
    # rich is slow to load.
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task(escape(label), total=total)
    click.get_current_context().call_on_close(bar.stop)
    bar.start()
    return bar
