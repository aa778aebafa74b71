"""What a check is given, and what it can find."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from milk_config import Config, Problem
from milk_config.tree import KeyPath
from milk_pipes.operate.host.site import Site
from milk_pipes.operate.model.changes import Change
from milk_pipes.operate.model.goal import Goal
from milk_pipes.operate.model.live import Live
from milk_pipes.operate.programs.protocol import Place


class Proposal(NamedTuple):
    """Changes that are about to be made, with all that they were decided from."""

    site: Site
    config: Config
    place: Place
    goal: Goal
    live: Live
    changes: Sequence[Change]


class Severity(Enum):
    ERROR = auto()
    WARNING = auto()
    UNCHECKED = auto()  # it cannot be known on this host, or yet


class Finding(NamedTuple):
    severity: Severity
    path: KeyPath  # the key of conf.toml that it is about
    why: str


def error(path: KeyPath, why: str) -> Finding:
    return Finding(Severity.ERROR, path, why)


def warning(path: KeyPath, why: str) -> Finding:
    return Finding(Severity.WARNING, path, why)


def unchecked(path: KeyPath, why: str) -> Finding:
    return Finding(Severity.UNCHECKED, path, why)


@dataclass(frozen=True)
class Findings:
    errors: list[Problem]
    warnings: list[Problem]
    unchecked: list[Problem]

    def to_dict(self) -> dict[str, Any]:
        lists = {name: [problem._asdict() for problem in problems] for name, problems in vars(self).items()}
        return {"ok": not self.errors, **lists}


def placed(config: Config, found: Iterable[Finding]) -> Findings:
    """Sort findings by severity, and give each its file and line."""
    faults: dict[Severity, list[tuple[KeyPath, str]]] = {severity: [] for severity in Severity}
    for finding in found:
        faults[finding.severity].append((finding.path, finding.why))
    return Findings(
        errors=config.problems(faults[Severity.ERROR]),
        warnings=config.problems(faults[Severity.WARNING]),
        unchecked=config.problems(faults[Severity.UNCHECKED]),
    )
