"""What each change does to the applied record: once before it is made, and once after.

The first says what is no longer certain, so that a command killed in between leaves nothing assumed.
"""

from collections.abc import Iterable, Mapping

from milk_pipes.engine.params import Value
from milk_pipes.operate.decide.tuning import Tuned
from milk_pipes.operate.model.applied import Applied
from milk_pipes.operate.model.changes import (
    Change,
    ClaimName,
    DestroyFps,
    ExtendClaim,
    FillStream,
    ForgetUnit,
    InitFps,
    RecordEnd,
    RecordSettings,
    RecordToStart,
    RecordUnit,
    SetValue,
    StartRun,
    TakeSnapshot,
    WidenLimits,
)
from milk_pipes.operate.model.goal import Goal
from milk_pipes.operate.model.units import ParamRef


def before(applied: Applied, change: Change) -> Applied:
    match change:
        case InitFps():
            return applied._replace(initialised=applied.initialised - {change.unit})
        case DestroyFps():
            return applied._replace(carried_over={**applied.carried_over, **change.tuned})
        case FillStream() if change.goal.spec.source:  # half-written data must not pass for the old
            return applied._replace(streams={**applied.streams, change.stream: ""})
        case SetValue() if change.by_hand:
            awaiting = {change.ref} if change.awaits_start else set()
            return applied._replace(
                set_by_hand=applied.set_by_hand | {change.ref},
                awaiting_start=applied.awaiting_start | awaiting,
            )
    return applied


def after(applied: Applied, change: Change) -> Applied:
    match change:
        case ClaimName():
            unlinked = change.goal.settings._replace(modes=(), links={})
            claimed = _with_names_of(change.goal, applied)
            return claimed._replace(settings=unlinked, carried_over=change.carried_over)
        case ExtendClaim():
            return _with_names_of(change.goal, applied)
        case RecordSettings():
            streams = {name: applied.streams.get(name, "") for name in change.streams}
            return applied._replace(settings=change.settings, streams=streams)
        case InitFps():
            return applied._replace(
                units={**applied.units, change.unit: change.spec},
                initialised=applied.initialised | {change.unit},
                carried_over=_values_of_other_units(applied.carried_over, change.unit),
            )
        case WidenLimits():
            widened = applied.units[change.unit]._replace(limits=change.limits)
            return applied._replace(units={**applied.units, change.unit: widened})
        case RecordUnit():
            return applied._replace(units={**applied.units, change.unit: change.spec})
        case ForgetUnit():
            return _without_unit(applied, change.unit)
        case FillStream():
            return applied._replace(streams={**applied.streams, change.stream: change.goal.digest})
        case RecordToStart():
            return applied._replace(to_start=change.units)
        case StartRun():
            return applied._replace(to_start=_without(applied.to_start, change.unit))
        case TakeSnapshot():
            return applied._replace(in_snapshot=change.values)
        case RecordEnd():
            return applied._replace(in_snapshot={})
    return applied


def before_launch(applied: Applied, launched: Mapping[str, Mapping[str, Value]]) -> Applied:
    """For StartRuns. One may wait long for its streams and be given up, so this comes later than `before`.

    `launched` has each unit, with the stream names in its FPS.
    """
    for unit, stream_names in launched.items():
        applied = applied._replace(
            start_order=(*_without(applied.start_order, unit), unit),
            awaiting_start=_of_other_units(applied.awaiting_start, unit),
            started_with={**applied.started_with, unit: stream_names},
        )
    return applied


def _with_names_of(goal: Goal, applied: Applied) -> Applied:
    """What is applied already stays as it is."""
    return applied._replace(
        units={**goal.units, **applied.units},
        streams={**dict.fromkeys(goal.streams, ""), **applied.streams},
    )


def _without_unit(applied: Applied, unit: str) -> Applied:
    return applied._replace(
        units={name: spec for name, spec in applied.units.items() if name != unit},
        initialised=applied.initialised - {unit},
        start_order=_without(applied.start_order, unit),
        to_start=_without(applied.to_start, unit),
        started_with={name: names for name, names in applied.started_with.items() if name != unit},
        set_by_hand=_of_other_units(applied.set_by_hand, unit),
        awaiting_start=_of_other_units(applied.awaiting_start, unit),
        carried_over=_values_of_other_units(applied.carried_over, unit),
    )


def _without(names: Iterable[str], unit: str) -> tuple[str, ...]:
    return tuple(name for name in names if name != unit)


def _of_other_units(refs: Iterable[ParamRef], unit: str) -> frozenset[ParamRef]:
    return frozenset(ref for ref in refs if ref.unit != unit)


def _values_of_other_units(values: Tuned, unit: str) -> Tuned:
    return {ref: value for ref, value in values.items() if ref.unit != unit}
