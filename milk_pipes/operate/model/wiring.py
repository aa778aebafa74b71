"""How all the pipelines of a machine are joined, and the loops that run through them.

A stream's **real** name is the one that its links lead to. It is the same in every pipeline.
"""

from collections.abc import Mapping
from typing import NamedTuple

from milk_pipes.operate.model.applied import Claim, StreamRule
from milk_pipes.operate.model.flow import Flow
from milk_pipes.operate.model.units import UnitSpec


class UnitRef(NamedTuple):
    pipeline: str
    unit: str

    def seen_from(self, pipeline: str) -> str:
        """Its name in a message of that pipeline's."""
        return self.unit if pipeline == self.pipeline else f"{self.pipeline}/{self.unit}"


class RuledStream(NamedTuple):
    """A stream that one pipeline gives a safe frame or limits."""

    pipeline: str
    name: str  # in that pipeline
    real: str
    rule: StreamRule


class Loop(NamedTuple):
    """A unit that has a switch, and what is joined to it."""

    unit: UnitRef
    path: frozenset[UnitRef]  # it, all that feed it, and all between it and a stream that is linked or safe
    streams: frozenset[str]  # the real names of all that its path reads and writes
    driven: frozenset[str]  # those that it writes, or that follow from those short of another switch


class Wiring(NamedTuple):
    claims: Mapping[str, Claim]
    flows: Mapping[UnitRef, Flow]  # `reads` and `writes` are real names
    links: Mapping[str, str]  # from local name to real
    ruled: tuple[RuledStream, ...]
    loops: tuple[Loop, ...]

    def spec(self, ref: UnitRef) -> UnitSpec:
        return self.claims[ref.pipeline].applied.units[ref.unit]

    def real(self, stream: str) -> str:
        return self.links.get(stream, stream)
