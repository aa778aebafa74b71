"""The parts of a configuration that a deployed pipeline keeps. They load without the resolver."""

from typing import NamedTuple

DEFAULT_SWITCH = "loopON"  # most units have no such parameter


class Limits(NamedTuple):
    low: float
    high: float

    def __str__(self) -> str:
        return f"[{self.low}, {self.high}]"

    def admit(self, value: float) -> bool:
        """NaN is within no limits."""
        return self.low <= value <= self.high

    def shared_with(self, other: "Limits") -> "Limits":
        return Limits(max(self.low, other.low), min(self.high, other.high))

    def contain(self, other: "Limits") -> bool:
        return self.low <= other.low and other.high <= self.high


class Ready(NamedTuple):
    """When a unit counts as started. Just one of the first three is given."""

    stream: str = ""
    port: int = 0
    log: str = ""
    timeout: float | None = None


class Guard(NamedTuple):
    stall: float | None = None  # False never opens a loop for a stall; None goes by the rate that is seen
    enabled: bool = True


def default_fps_name(pipeline: str, unit: str) -> str:
    return f"{pipeline}_{unit}"
