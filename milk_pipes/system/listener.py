"""How the library tells of work in hand. It never prints; the command line's listener does."""

from collections.abc import Sequence
from typing import NamedTuple


class Action(NamedTuple):
    """One thing that a command does, in words: `start` `delay0`, `set` `mfilt.gain` `0.1 -> 0.2`."""

    verb: str
    subject: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.verb} {self.subject}: {self.detail}" if self.detail else f"{self.verb} {self.subject}"


class Listener:
    """Subclass this to follow a command as it runs."""

    def actions(self, actions: Sequence[Action]) -> None:
        """These are about to be carried out or, in a dry run, would be."""

    def warning(self, text: str) -> None:
        """Something the operator should know, which did not stop the command."""

    def progress(self, label: str, done: int, total: int) -> None:
        """Long work has reached `done` of `total`."""

    def output(self, line: str) -> None:
        """A hook printed a line."""


QUIET = Listener()
