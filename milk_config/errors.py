"""The errors that a user can cause, and the wording they share."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from typing import NamedTuple


class MilkPipesError(Exception):
    """Root of every error whose message is meant for the user."""


class Problem(NamedTuple):
    """One thing wrong with one key, and where that key is written."""

    key: str
    why: str
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        text = f"{self.key}: {self.why}"
        if self.line:
            return f"{text} ({self.file}:{self.line})"
        if self.file:
            return f"{text} ({self.file})"
        return text


class ConfigError(MilkPipesError):
    """Everything wrong with a configuration, a line for each key."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


def counted(number: int, thing: str) -> str:
    return f"{number} {thing}" if number == 1 else f"{number} {thing}s"


def suggest(name: str, known: Iterable[str]) -> str:
    """A clause that offers the known name nearest to `name`, or nothing when none is near."""
    # Each comparison is slow, and a large configuration can hold thousands of mistakes.
    return _suggest(name, tuple(islice(known, 200)))


@lru_cache
def _suggest(name: str, known: tuple[str, ...]) -> str:
    from difflib import get_close_matches  # slow to load, and only a mistake needs it

    by_lower = {candidate.lower(): candidate for candidate in known}
    near = get_close_matches(name.lower()[:100], by_lower, n=1)
    return f"; did you mean {by_lower[near[0]]}?" if near else ""


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that there is no `kind` called `name`, and what there is instead."""
    names = list(known)
    if kind == "unit" and f"{name}0" in names:
        return f"no unit named {name!r}: a `count` makes {name}0 and so on, and each is named by itself"
    choices = f"; choose from {', '.join(names)}" if 0 < len(names) <= 12 else ""
    return f"no {kind} named {name!r}{suggest(name, names) or choices}"
