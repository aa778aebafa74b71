"""The gate. Every value that a command writes into an FPS passes it, in a dry run too.

`carry` takes only what `admit` returns. A new rule on writes goes in `check_write`, which `check` also
applies to every configured value, so that a mistake is found before anything runs. A rule that needs a
setting of the unit's finds it in `Write.spec`; docs/architecture.md says how a new key gets there.

A refusal stops the command. Only tuning that a new FPS would take over is left out instead, and stays in the
snapshot: see `preserve.tuning_to_keep`. No rule may refuse a switch's "off", so `carry.opening` writes that
without coming here. What other tools write is the guard's to notice.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from milk_config import ConfigError, MilkPipesError, Problem
from milk_config.terms import Limits
from milk_config.tree import toml_text
from milk_pipes.engine.params import Param, fitted, is_output
from milk_pipes.operate.decide import switches
from milk_pipes.operate.decide.limits import broken_limits
from milk_pipes.operate.decide.switches import Authority
from milk_pipes.operate.model.changes import Change, InitFps, RecordUnit, SetValue, WidenLimits, in_order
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
    if limits := broken_limits(write.spec, write.ref.key, write.param, write.value):
        raise WriteRefusedError(f"has the limits {limits}, and cannot be {toml_text(write.value)}")


def admit(changes: Iterable[Change], units: Mapping[str, LiveUnit], authority: Authority) -> Admitted:
    """Leave switches off, then check every value. Raises ConfigError with all that are refused."""
    changes = list(changes)
    specs = _specs_afterwards(changes, units)
    admitted: list[Change] = []
    values: list[SetValue] = []
    left_off: list[ParamRef] = []
    for change in changes:
        if isinstance(change, InitFps):
            held_off = switches.held_off_in_new_fps(change.spec, change.values)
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
    problems = _refused([write for change in admitted for write in _writes(change, units, specs)])
    widenings = []
    for name, old, new in _edited_limits(admitted, units):
        problems += _left_beyond(name, units[name], new, {each.key for each in values if each.unit == name})
        widenings.append(WidenLimits(name, _admitting_both(old.limits, new.limits)))
    if problems:
        raise ConfigError(problems)
    return Admitted(in_order([*admitted, *widenings]), units, left_off)


def _edited_limits(
    changes: list[Change], units: Mapping[str, LiveUnit]
) -> list[tuple[str, UnitSpec, UnitSpec]]:
    """The units that keep their FPS under other limits, each as it was and as it will be."""
    made_anew = {change.unit for change in changes if isinstance(change, InitFps)}
    found = []
    for change in changes:
        if isinstance(change, RecordUnit) and change.unit not in made_anew:
            old = units[change.unit].spec
            if old and old.limits != change.spec.limits:
                found.append((change.unit, old, change.spec))
    return found


def _left_beyond(name: str, unit: LiveUnit, new: UnitSpec, written: Collection[str]) -> list[Problem]:
    """Tuning is the operator's, so narrower limits neither overwrite it nor leave it outside them."""
    problems = []
    for key, value in unit.fps.values.items() if unit.fps else ():
        if key in written or is_output(key) or key not in new.params:
            continue
        if limits := broken_limits(new, key, new.params[key], value):
            why = f"is now {toml_text(value)}, outside its new limits {limits}; `milk-pipes set` it first"
            problems.append(Problem(str(ParamRef(name, key)), why))
    return problems


def _admitting_both(old: Mapping[str, Limits], new: Mapping[str, Limits]) -> dict[str, Limits]:
    return {
        key: Limits(min(old[key].low, new[key].low), max(old[key].high, new[key].high))
        for key in old
        if key in new
    }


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


def _refused(writes: list[Write]) -> list[Problem]:
    problems = []
    for write in writes:
        try:
            check_write(write)
        except WriteRefusedError as error:
            problems.append(Problem(str(write.ref), str(error)))
    return problems
