"""How the library tells of work in hand. It never prints; the command line's listener does."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple


class Action(NamedTuple):
    """One thing that a command does, in words: `start` `delay0`, `set` `mfilt.gain` `0.1 -> 0.2`."""

    verb: str
    subject: str
    detail: str = ""

    def __str__(self) -> str:
        if self.detail:
            return f"{self.verb} {self.subject}: {self.detail}"
        return f"{self.verb} {self.subject}"


class Outcome(StrEnum):
    DONE = "done"
    FAILED = "failed"
    INTERRUPTED = "interrupted"  # by Ctrl-C, a signal or another command, so it may or may not have happened
    SKIPPED = "skipped"  # not tried, because of what went wrong before it


class Failure(NamedTuple):
    """An action that was due, and is not done."""

    action: Action
    outcome: Outcome
    why: str

    @classmethod
    def from_error(cls, action: Action, error: BaseException) -> "Failure":
        outcome = Outcome.INTERRUPTED if isinstance(error, KeyboardInterrupt) else Outcome.FAILED
        return cls(action, outcome, why_of(error))

    @classmethod
    def skipped(cls, action: Action) -> "Failure":
        return cls(action, Outcome.SKIPPED, "something before it went wrong")


def why_of(error: BaseException | None) -> str:
    if isinstance(error, KeyboardInterrupt):
        return str(error) or "Ctrl-C"
    return str(error)


class Listener:
    """Subclass this to follow a command as it runs."""

    def began(self, action: Action) -> None:
        """A hook or a plan's Python task has begun. Either may take long."""

    def actions(self, actions: Sequence[Action]) -> None:
        """These have been done or, in a dry run, would be."""

    def failures(self, failures: Sequence[Failure]) -> None:
        """These were due, and are not done."""

    def warning(self, text: str) -> None:
        """Something the operator should know, which did not stop the command."""

    def progress(self, label: str, done: int, total: int) -> None:
        """Long work has reached `done` of `total`."""

    def output(self, line: str) -> None:
        """A hook printed a line."""


QUIET = Listener()
