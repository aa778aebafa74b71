"""Values given by hand, as CU.PARAM=VALUE or from a snapshot: how they are read, and what they change."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from milk_config import MilkPipesError
from milk_config.overrides import read_value, split_assignment
from milk_config.procinfo import TRIGGER_NAME
from milk_pipes.engine.params import ONOFF_WORDS, Param, Value, fitted, is_output, is_text, same
from milk_pipes.operate.decide import gate, switches
from milk_pipes.operate.decide.parameters import Units, find_parameter, fps_of
from milk_pipes.operate.model.changes import SetValue
from milk_pipes.operate.model.units import ParamRef


class AsTyped(str):
    """A value as it was typed on a command line, to be read by the type of its parameter."""

    def read_as(self, param: Param) -> Any:
        value = read_value(self)
        if is_text(param):
            return str(value if isinstance(value, str) else self)
        if param.type == "ONOFF":
            return ONOFF_WORDS.get(self.strip().lower(), value)
        is_unquoted_text = value == self
        if is_unquoted_text and "." in self:
            with suppress(ValueError):
                return float(self)  # TOML has no `.5` or `5.`
        return value


def as_typed(assignments: Iterable[str]) -> dict[str, Value]:
    """From texts of the form CU.PARAM=VALUE."""
    return {dotted: AsTyped(text) for dotted, text in map(split_assignment, assignments)}


def assignment(units: Units, ref: ParamRef, given: Any) -> tuple[ParamRef, Value]:
    """The parameter that is meant, and the value as it will hold it. Raises MilkPipesError."""
    ref = find_parameter(units, ref)
    if is_output(ref.key):
        raise MilkPipesError("is an output, which only the unit writes")
    param = fps_of(units, ref.unit).params[ref.key]
    if isinstance(given, AsTyped):
        given = given.read_as(param)
    elif hasattr(given, "item"):  # one of numpy's numbers
        given = given.item()
    gate.check_write(gate.Write(ref, given, param, units[ref.unit].spec))
    return ref, fitted(ref.key, param, given)


def changes_by_hand(units: Units, values: Mapping[ParamRef, Value]) -> list[SetValue]:
    changes = []
    for ref, new in _with_trigger_names(units, values).items():
        unit = units[ref.unit]
        fps = fps_of(units, ref.unit)
        old = fps.values[ref.key]
        if switches.turns_off(unit.spec, ref.key, new):  # which is not recorded, and so waits for no lock
            changes.append(SetValue(ref.unit, ref.key, old, new))
        elif same(fps.params[ref.key], old, new):
            changes.append(SetValue(ref.unit, ref.key, new, new, by_hand=True))
        else:
            waits = unit.is_running and unit.spec is not None and not unit.spec.is_live(ref.key)
            changes.append(SetValue(ref.unit, ref.key, old, new, by_hand=True, awaits_start=waits))
    return changes


def _with_trigger_names(units: Units, values: Mapping[ParamRef, Value]) -> dict[ParamRef, Value]:
    """A triggersname that has followed its unit's trigger parameter goes on following it."""
    complete = dict(values)
    for ref, value in values.items():
        spec = units[ref.unit].spec
        held = fps_of(units, ref.unit).values
        if spec and ref.key == spec.trigger_key and held.get(TRIGGER_NAME) == held[ref.key]:
            complete.setdefault(ParamRef(ref.unit, TRIGGER_NAME), value)
    return complete
