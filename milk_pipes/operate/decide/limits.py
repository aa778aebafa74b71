"""Limits on values. `gate` applies them to every write, and the guard to what other tools write."""

from typing import Any

from milk_config.terms import Limits
from milk_pipes.engine.params import Param, is_number, is_within
from milk_pipes.operate.decide import switches
from milk_pipes.operate.model.units import UnitSpec


def broken_limits(spec: UnitSpec | None, key: str, param: Param, value: Any) -> Limits | None:
    """The limits that this value is beyond, if any. A switch may always be off."""
    limits = spec.limits_in_force.get(key) if spec and is_number(param) else None
    if not limits or is_within(param, value, limits) or switches.turns_off(spec, key, value):
        return None
    return limits
