"""Changes: what deciding yields, a dry run prints, and `carry` makes.

Each class says how it reads as an `Action`. One with no action only updates our own records.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from milk_config.errors import counted
from milk_config.terms import Limits
from milk_config.tree import toml_text
from milk_pipes.engine import header
from milk_pipes.engine.ledger import Ledger
from milk_pipes.engine.params import Value
from milk_pipes.operate.model.applied import Settings
from milk_pipes.operate.model.goal import Goal, StreamGoal
from milk_pipes.operate.model.units import ParamRef, Role, UnitSpec
from milk_pipes.system.listener import Action


class Change:
    def action(self) -> Action | None:
        return None


class UnitChange(Change):
    """A change to one unit, so that a plan's step can be narrowed to some units."""

    unit: str


# The pipeline as a whole


@dataclass(frozen=True)
class ClaimName(Change):
    """Take the name and the loop number, with the names of the units and streams."""

    goal: Goal
    engine: str
    carried_over: Mapping[ParamRef, Value] = field(default_factory=dict)  # from a claim just released

    def action(self) -> Action:
        return Action("claim", self.goal.name, f"loop {self.goal.loop_number}, {self.engine} engine")


@dataclass(frozen=True)
class ExtendClaim(Change):
    """Add the names of new units and streams to the claim."""

    goal: Goal


@dataclass(frozen=True)
class ReleaseClaim(Change):
    name: str

    def action(self) -> Action:
        return Action("release", self.name)


@dataclass(frozen=True)
class TakeSnapshot(Change):
    """Save the tuned values, before a change overwrites or drops some of them."""

    values: Mapping[ParamRef, Value]
    modes: tuple[str, ...]
    only_switches: bool = False
    undoes_last: bool = False  # it is taken by `restore last`, so `last` must not come to mean it

    def action(self, restore_by: str = "last") -> Action:
        count = counted(len(self.values), "tuned value")
        if self.only_switches and not self.undoes_last:
            return Action("snapshot", count)
        return Action("snapshot", count, f"kept for `milk-pipes restore {restore_by}`")


# Processes


@dataclass(frozen=True)
class StartConf(UnitChange):
    unit: str

    def action(self) -> Action:
        return Action("confstart", self.unit)


@dataclass(frozen=True)
class StartRun(UnitChange):
    unit: str
    in_turn: bool = False  # only once the unit before it is up
    linkages: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # to advise on a missing stream

    def action(self) -> Action:
        return Action("start", self.unit)


@dataclass(frozen=True)
class StopRun(UnitChange):
    unit: str
    why: str = ""  # given when the unit is in the way of other changes

    def action(self) -> Action:
        return Action("stop", self.unit, self.why)


@dataclass(frozen=True)
class StopConf(UnitChange):
    unit: str

    def action(self) -> Action:
        return Action("confstop", self.unit)


@dataclass(frozen=True)
class ClearAway(UnitChange):
    """For a worker that has ended: end what it left running, and forget that it died."""

    unit: str
    role: Role
    why: str = "what it left running"

    def action(self) -> Action:
        return Action("stop", self.unit, self.why)


@dataclass(frozen=True)
class CloseSession(UnitChange):
    unit: str
    session: str

    def action(self) -> Action:
        return Action("close", self.unit)


# Parameter blocks


@dataclass(frozen=True)
class InitFps(UnitChange):
    """Make a unit's FPS, and write its first values."""

    unit: str
    spec: UnitSpec
    values: Mapping[str, Value]
    kept: tuple[str, ...] = ()  # the keys whose value is tuning, from the FPS that this one replaces

    def action(self) -> Action:
        kept = ", ".join(f"{key} = {toml_text(self.values[key])}" for key in self.kept)
        return Action("init", self.unit, f"keeping {kept}" if kept else "")


@dataclass(frozen=True)
class SetValue(UnitChange):
    unit: str
    key: str
    old: Value
    new: Value
    why: str = ""
    by_hand: bool = False  # through `set` or `restore`, so from now on it counts as tuned
    awaits_start: bool = False  # its unit runs, and reads it only as it starts

    @property
    def ref(self) -> ParamRef:
        return ParamRef(self.unit, self.key)

    def action(self) -> Action | None:
        if self.old == self.new:
            return None
        detail = f"{toml_text(self.old)} -> {toml_text(self.new)}"
        return Action("set", str(self.ref), f"{detail}, {self.why}" if self.why else detail)


@dataclass(frozen=True)
class DestroyFps(UnitChange):
    unit: str
    tuned: Mapping[ParamRef, Value] = field(default_factory=dict)  # to carry over, if it gets a new one

    def action(self) -> Action:
        return Action("destroy", self.unit)


# Streams and links


class StreamChange(Change):
    stream: str


@dataclass(frozen=True)
class FillStream(StreamChange):
    """Make a stream if none fits. Fill it from its source, or else with its safe frame or zeros."""

    stream: str
    goal: StreamGoal

    def action(self) -> Action:
        source = self.goal.spec.source
        size = header.describe(*self.goal.layout) if self.goal.layout else ""
        if not source:
            return Action("create", self.stream, size)
        return Action("load", self.stream, f"{size} from {source}" if size else source)


@dataclass(frozen=True)
class Link(StreamChange):
    stream: str
    remote: str

    def action(self) -> Action:
        return Action("link", self.stream, f"-> {self.remote}")


@dataclass(frozen=True)
class Unlink(StreamChange):
    stream: str
    remote: str

    def action(self) -> Action:
        return Action("unlink", self.stream, f"was -> {self.remote}")


@dataclass(frozen=True)
class DeleteStream(StreamChange):
    stream: str

    def action(self) -> Action:
        return Action("delete", self.stream)


# Our records alone


@dataclass(frozen=True)
class RecordLedger(Change):
    """Record the streams that our units made, while it can still be told that they did."""

    ledger: Ledger


@dataclass(frozen=True)
class RecordSettings(Change):
    settings: Settings
    streams: tuple[str, ...]  # those that deploy makes
    edited: tuple[str, ...] = ()  # as in RecordUnit

    def action(self) -> Action | None:
        return Action("update", ", ".join(self.edited)) if self.edited else None


@dataclass(frozen=True)
class WidenLimits(UnitChange):
    """Admit the old values and the new while an edit's are written, so that the guard does not trip."""

    unit: str
    limits: Mapping[str, Limits]


@dataclass(frozen=True)
class RecordUnit(UnitChange):
    unit: str
    spec: UnitSpec
    edited: tuple[str, ...] = ()  # the keys that take effect by this alone, such as `limits`

    def action(self) -> Action | None:
        return Action("update", self.unit, ", ".join(self.edited)) if self.edited else None


@dataclass(frozen=True)
class ForgetUnit(UnitChange):
    unit: str


@dataclass(frozen=True)
class RecordToStart(Change):
    """The units that `apply` is going to start, so that it still does if it is killed and run again."""

    units: tuple[str, ...]


@dataclass(frozen=True)
class RecordEnd(Change):
    """The command has ended well, so the next takes a snapshot of its own."""


#: Every list of changes is carried out in this order. Those of one type keep the order that they have.
ORDER: tuple[type[Change], ...] = (
    RecordLedger,
    RecordToStart,
    TakeSnapshot,
    ClaimName,
    ExtendClaim,
    StopRun,
    StopConf,
    ClearAway,
    CloseSession,
    DestroyFps,
    ForgetUnit,
    RecordSettings,
    Unlink,
    InitFps,
    WidenLimits,
    SetValue,
    RecordUnit,
    FillStream,
    Link,
    StartConf,
    StartRun,
    DeleteStream,
    ReleaseClaim,
    RecordEnd,
)


class Disturbance(NamedTuple):
    """What one pipeline is about to do, that no closed loop may be exposed to."""

    units: Sequence[str] = ()
    streams: Sequence[str] = ()
    verb: str = "stops"

    @classmethod
    def of(cls, batch: Sequence[Change]) -> "Disturbance | None":
        units = [change.unit for change in batch if isinstance(change, StopRun | StartRun)]
        streams = [change.stream for change in batch if isinstance(change, FillStream | DeleteStream)]
        if units:
            return cls(units, verb="starts" if isinstance(batch[0], StartRun) else "stops")
        return cls(streams=streams, verb="changes") if streams else None


def in_order(changes: Iterable[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: ORDER.index(type(change)))


def actions_of(changes: Iterable[Change]) -> list[Action]:
    actions = [change.action() for change in changes]
    return [action for action in actions if action]
