"""Edits: the changes that only `apply` may make, as against those that supply something missing."""

from collections.abc import Iterable

from milk_config import MilkPipesError
from milk_pipes.operate.decide.compare import program_change
from milk_pipes.operate.model.changes import (
    Change,
    DestroyFps,
    FillStream,
    ForgetUnit,
    Link,
    RecordUnit,
    SetValue,
    Unlink,
)
from milk_pipes.operate.model.goal import Goal
from milk_pipes.operate.model.live import Live


def refuse_edits(goal: Goal, live: Live, changes: Iterable[Change]) -> None:
    edited = [_what_was_edited(goal, live, change) for change in changes]
    if names := ", ".join(name for name in dict.fromkeys(edited) if name):
        raise MilkPipesError(
            f"the rootdir or an executable has changed since the deploy ({names}); run `milk-pipes apply`"
        )


def _what_was_edited(goal: Goal, live: Live, change: Change) -> str:
    """The unit, value or stream whose edit calls for this change; empty if no edit does."""
    match change:
        case Link() | Unlink() if goal.settings.links != live.applied.settings.links:
            return change.stream
        case FillStream() if _has_new_content(change.stream, change.goal.digest, live):
            return change.stream
        case ForgetUnit() | DestroyFps():
            return change.unit
        case RecordUnit() if program_change(live.applied.units[change.unit], change.spec):
            return change.unit if live.units[change.unit].has_process else ""
        case SetValue() if live.units[change.unit].is_running:  # a stopped unit's is simply written
            return str(change.ref)
    return ""


def _has_new_content(stream: str, digest: str, live: Live) -> bool:
    """Whether deploy has filled the stream before, with something else."""
    loaded = live.applied.streams.get(stream)
    return bool(loaded) and loaded != digest
