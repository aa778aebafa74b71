"""The rule that protects the mirror: only `set` turns a switch on.

A switch is a parameter that closes a loop, such as `loopON`. It is on unless it is false, zero or empty.
All that follows from the rule is in this module. `gate` applies it to every write.
"""

from collections.abc import Mapping
from enum import Enum, auto

from milk_pipes.engine.params import Value
from milk_pipes.operate.model.applied import Applied
from milk_pipes.operate.model.changes import SetValue
from milk_pipes.operate.model.live import LiveUnit
from milk_pipes.operate.model.units import ParamRef, UnitSpec


class Authority(Enum):
    """On whose word values are written."""

    NONE = auto()  # no switch goes on
    FIRST_DEPLOY = auto()  # a new FPS gets its switches as they are configured
    OPERATOR = auto()  # `set`


def authority_of_deploy(applied: Applied) -> Authority:
    """Once a unit has run or a link is made, a mirror may be at the other end."""
    if applied.start_order or applied.settings.modes:
        return Authority.NONE
    return Authority.FIRST_DEPLOY


def is_switch(spec: UnitSpec | None, key: str) -> bool:
    return spec is not None and key in spec.switches


def turns_on(spec: UnitSpec | None, key: str, value: Value) -> bool:
    return is_switch(spec, key) and bool(value)


def may_write(spec: UnitSpec | None, key: str, value: Value, authority: Authority) -> bool:
    if authority is Authority.OPERATOR:
        return True
    if spec is None:  # with no record of the unit, any of its parameters might be a switch
        return not value
    return not turns_on(spec, key, value)


def held_off_in_new_fps(
    spec: UnitSpec, values: Mapping[str, Value], authority: Authority
) -> dict[str, Value]:
    """The "off" value of each switch that `values`, or its own default, would leave on."""
    if authority is not Authority.NONE:
        return {}
    held_off = {}
    for key in spec.switches:
        if on := values.get(key, spec.defaults.get(key)):
            held_off[key] = type(on)()
    return held_off


def place_in_writing(spec: UnitSpec | None, key: str, value: Value) -> int:
    """A switch goes off first and on last, so that no loop is closed on half a change."""
    if not is_switch(spec, key):
        return 0
    return 1 if value else -1


def resets_before_start(name: str, unit: LiveUnit, spec: UnitSpec, applied: Applied) -> list[SetValue]:
    """A unit that has run before gets back each switch that is configured off."""
    if not unit.fps or not (name in applied.start_order or unit.fps.run_pid):
        return []
    resets = []
    for key in spec.switches:
        now = unit.fps.values.get(key)
        configured = spec.configured(key)
        if now and configured is not None and not configured:
            resets.append(SetValue(name, key, now, configured, "as a restart must not close a loop"))
    return resets


def is_undone_by_start(change: SetValue, unit: LiveUnit, applied: Applied) -> bool:
    """Whether this turns a switch on in a stopped unit, whose next start will reset it."""
    has_stopped = change.unit in applied.start_order and not unit.is_running
    return has_stopped and turns_on(unit.spec, change.key, change.new)


def switched_on(values: Mapping[ParamRef, Value], applied: Applied) -> list[ParamRef]:
    """Those of `values` that would close a loop, and so cannot be kept for later."""
    return [ref for ref, value in values.items() if turns_on(applied.units.get(ref.unit), ref.key, value)]


def explanation(ref: ParamRef, consequence: str) -> str:
    return f"{ref} is a switch, so it is {consequence}: only `milk-pipes set` turns it on"
