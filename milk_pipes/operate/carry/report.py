"""A command's account of itself. An action is told and journalled only once its outcome is known."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from milk_pipes.engine.params import Value
from milk_pipes.operate.model.units import ParamRef
from milk_pipes.operate.records.journal import append_entry
from milk_pipes.system.listener import Action, Failure, Listener, Outcome


class Report:
    def __init__(self, rootdir: Path, listener: Listener, command: str, dry_run: bool) -> None:
        self.listener = listener
        self.command = command
        self.dry_run = dry_run
        self.done: list[Action] = []  # in a dry run, what would be
        self.opened: dict[ParamRef, Value] = {}  # our switches that it has turned off, as they were
        self._rootdir = rootdir
        self._untold: list[Action] = []
        self._untold_failures: list[Failure] = []
        self._journal_has_failed = False

    def add(self, action: Action, value: Value | None = None) -> None:
        """The journal has it at once. The listener has it at the next `tell`, with others like it."""
        self.done.append(action)
        self._untold.append(action)
        self._journal(action, Outcome.DONE, "", value)

    def add_failure(self, failure: Failure) -> None:
        self._untold_failures.append(failure)
        self._journal(failure.action, failure.outcome, failure.why)

    def tell(self) -> None:
        actions, self._untold = self._untold, []
        failures, self._untold_failures = self._untold_failures, []
        if actions:
            self.listener.actions(actions)
        if failures:
            self.listener.failures(failures)

    def warn(self, text: str) -> None:
        """After the actions so far, which it may be about."""
        self.tell()
        self.listener.warning(text)

    def tell_done(self, actions: Sequence[Action]) -> None:
        for action in actions:
            self.add(action)
        self.tell()

    @contextmanager
    def attempt(self, actions: Sequence[Action]) -> Iterator[None]:
        """For work on the rootdir's files, and Python tasks: these actions end as the block does."""
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            for action in actions:
                self.add_failure(Failure.from_error(action, error))
            self.tell()
            raise
        self.tell_done(actions)

    @contextmanager
    def ahead_of(self, actions: Sequence[Action]) -> Iterator[None]:
        """For work that these actions wait on: if the block fails, they are skipped."""
        try:
            yield
        except (Exception, KeyboardInterrupt):
            for action in actions:
                self.add_failure(Failure.skipped(action))
            self.tell()
            raise

    def _journal(self, action: Action, outcome: Outcome, why: str, value: Value | None = None) -> None:
        if self.dry_run or not os.path.isdir(self._rootdir):
            return
        try:
            append_entry(self._rootdir, self.command, action, outcome, why, value)
        except OSError as error:  # a full disk must not keep anyone from opening the loop
            if not self._journal_has_failed:
                self.listener.warning(f"the journal cannot be written: {error.strerror}")
            self._journal_has_failed = True
