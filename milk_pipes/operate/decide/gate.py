"""The gate. Every value that a command writes into an FPS passes it, in a dry run too.

`carry` takes only what `admit` returns. A new rule on writes goes in `check_write`, which `check` also
applies to every configured value, so that a mistake is found before anything runs. A rule that needs a
setting of the unit's finds it in `Write.spec`; docs/architecture.md says how a new key gets there.

A refusal stops the command, even one of a switch's reset before a start. Only tuning that a new FPS would
take over is left out instead, and stays in the snapshot: see `preserve.tuning_to_keep`.

The gate does not see a default that a program gives its own FPS, nor what other tools write.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from milk_config import ConfigError, MilkPipesError, Problem
from milk_pipes.engine.params import Param, fitted
from milk_pipes.operate.decide import switches
from milk_pipes.operate.decide.switches import Authority
from milk_pipes.operate.model.changes import Change, InitFps, RecordUnit, SetValue, in_order
from milk_pipes.operate.model.live import LiveUnit
from milk_pipes.operate.model.units import ParamRef, UnitSpec


class Write(NamedTuple):
    """One value on its way into an FPS. The value that it replaces is not here, but in `SetValue.old`."""

    ref: ParamRef
    value: Any
    param: Param | None  # None if the FPS has no such parameter
    spec: UnitSpec | None  # None if the record of the unit is lost


class WriteRefusedError(MilkPipesError):
    """Its text follows the parameter's name in a message."""


class Admitted(NamedTuple):
    """Changes that may be carried out, in the order in which they must be."""

    changes: list[Change]
    units: Mapping[str, LiveUnit]  # the look on which they were decided
    left_off: list[ParamRef]  # the switches that would have gone on


def check_write(write: Write) -> None:
    """Raise WriteRefusedError if the value must not be written. No rule alters a value."""
    if write.param is None:
        raise WriteRefusedError("is not a parameter of its unit")
    try:
        fitted(write.ref.key, write.param, write.value)  # its type, and the range of that
    except ValueError as error:
        raise WriteRefusedError(str(error)) from None


def admit(changes: Iterable[Change], units: Mapping[str, LiveUnit], authority: Authority) -> Admitted:
    """Leave switches off, then check every value. Raises ConfigError with all that are refused."""
    changes = list(changes)
    specs = _specs_afterwards(changes, units)
    admitted: list[Change] = []
    values: list[SetValue] = []
    left_off: list[ParamRef] = []
    for change in changes:
        if isinstance(change, InitFps):
            held_off = switches.held_off_in_new_fps(change.spec, change.values, authority)
            admitted.append(replace(change, values={**change.values, **held_off}))
            left_off += [ParamRef(change.unit, key) for key in held_off]
        elif not isinstance(change, SetValue):
            admitted.append(change)
        elif switches.may_write(specs[change.unit], change.key, change.new, authority):
            values.append(change)
        else:
            left_off.append(change.ref)
    values.sort(key=lambda change: switches.place_in_writing(specs[change.unit], change.key, change.new))
    admitted = in_order([*admitted, *values])
    _check_all([write for change in admitted for write in _writes(change, units, specs)])
    return Admitted(admitted, units, left_off)


def _specs_afterwards(changes: list[Change], units: Mapping[str, LiveUnit]) -> dict[str, UnitSpec | None]:
    """A value is judged by the configuration that it comes with."""
    specs = {name: unit.spec for name, unit in units.items()}
    for change in changes:
        if isinstance(change, RecordUnit):
            specs[change.unit] = change.spec
    return specs


def _writes(
    change: Change, units: Mapping[str, LiveUnit], specs: Mapping[str, UnitSpec | None]
) -> list[Write]:
    if isinstance(change, SetValue):
        fps = units[change.unit].fps
        param = fps.params.get(change.key) if fps else None
        return [Write(change.ref, change.new, param, specs[change.unit])]
    if isinstance(change, InitFps):
        return [
            Write(ParamRef(change.unit, key), value, change.spec.params.get(key), change.spec)
            for key, value in change.values.items()
        ]
    return []


def _check_all(writes: list[Write]) -> None:
    problems = []
    for write in writes:
        try:
            check_write(write)
        except WriteRefusedError as error:
            problems.append(Problem(str(write.ref), str(error)))
    if problems:
        raise ConfigError(problems)
