"""The rule that protects the mirror: only `set` turns a switch on.

A switch is a parameter that closes a loop, such as `loopON`. It is on unless it is false, zero or empty.
`gate` applies the rule to every write. `carry.precaution` sees to it that no stop or start gets round it.
"""

from collections.abc import Mapping
from enum import Enum, auto

from milk_pipes.engine.params import Value, off_value
from milk_pipes.operate.model.applied import Applied
from milk_pipes.operate.model.units import ParamRef, UnitSpec


class Authority(Enum):
    """On whose word values are written."""

    NONE = auto()  # no switch goes on
    OPERATOR = auto()  # `set`


def is_switch(spec: UnitSpec | None, key: str) -> bool:
    return spec is not None and key in spec.switches


def turns_on(spec: UnitSpec | None, key: str, value: Value) -> bool:
    return is_switch(spec, key) and bool(value)


def turns_off(spec: UnitSpec | None, key: str, value: Value) -> bool:
    return is_switch(spec, key) and not value


def switches_on(spec: UnitSpec, values: Mapping[str, Value]) -> list[str]:
    return [key for key in spec.switches if values.get(key)]


def may_write(spec: UnitSpec | None, key: str, value: Value, authority: Authority) -> bool:
    if authority is Authority.OPERATOR:
        return True
    if spec is None:  # with no record of the unit, any of its parameters might be a switch
        return not value
    return not turns_on(spec, key, value)


def held_off_in_new_fps(spec: UnitSpec, values: Mapping[str, Value]) -> dict[str, Value]:
    """The "off" value of each switch that `values`, or its own default, would leave on."""
    complete = {**spec.defaults, **values}
    return {key: off_value(complete[key]) for key in switches_on(spec, complete)}


def place_in_writing(spec: UnitSpec | None, key: str, value: Value) -> int:
    """A switch goes off first and on last, so that no loop is closed on half a change."""
    if not is_switch(spec, key):
        return 0
    return 1 if value else -1


def switched_on(values: Mapping[ParamRef, Value], applied: Applied) -> list[ParamRef]:
    """Those of `values` that would close a loop, and so cannot be kept for later."""
    return [ref for ref, value in values.items() if turns_on(applied.units.get(ref.unit), ref.key, value)]


def explanation(ref: ParamRef, consequence: str) -> str:
    return f"{ref} is a switch, so it is {consequence}: only `milk-pipes set` turns it on"
