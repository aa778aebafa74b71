"""What a check can find."""

from dataclasses import dataclass, field
from typing import Any

from milk_config import Problem
from milk_config.tree import KeyPath

ERROR, WARNING, UNCHECKED = "errors", "warnings", "unchecked"
Finding = tuple[str, KeyPath, str]


@dataclass
class Findings:
    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    unchecked: list[Problem] = field(default_factory=list)  # what cannot be known on this host, or yet

    def to_dict(self) -> dict[str, Any]:
        return {
            "ok": not self.errors,
            **{kind: [p._asdict() for p in held] for kind, held in vars(self).items()},
        }
