"""Tuning: which live values are not as configured."""

from collections.abc import Mapping
from typing import NamedTuple

from milk_pipes.engine.params import FLOATS, FpsState, Value, is_output, same
from milk_pipes.operate.decide import switches
from milk_pipes.operate.model.applied import Applied
from milk_pipes.operate.model.live import Live
from milk_pipes.operate.model.units import ParamRef, UnitSpec

Tuned = Mapping[ParamRef, Value]


class Difference(NamedTuple):
    key: str  # CU.PARAM
    configured: Value  # for a key that is not configured, its default
    live: Value


def tuned_values(live: Live, specs: Mapping[str, UnitSpec]) -> dict[ParamRef, Value]:
    """The live values that are not as `specs` has them."""
    tuned: dict[ParamRef, Value] = {}
    for name, unit in live.units.items():
        is_unfinished = unit.spec is not None and name not in live.applied.initialised
        if unit.fps and name in specs and not is_unfinished:
            tuned |= tuning_of(name, unit.fps, specs[name], live.applied)
    return tuned


def tuning_of(name: str, fps: FpsState, spec: UnitSpec, applied: Applied) -> dict[ParamRef, Value]:
    tuned = {}
    configured = {**spec.defaults, **spec.values}
    for key, value in fps.values.items():
        if key not in configured or is_output(key) or same(fps.params[key], configured[key], value):
            continue
        if switches.turns_off(spec, key, value):  # however it is configured, that is how deploy leaves it
            continue
        # A unit may change its own integers and texts, so those count only if someone is known to care.
        ref = ParamRef(name, key)
        if key in spec.values or fps.params[key].type in (*FLOATS, "ONOFF") or ref in applied.set_by_hand:
            tuned[ref] = value
    return tuned


def differences(live: Live, specs: Mapping[str, UnitSpec]) -> list[Difference]:
    found = []
    for ref, value in tuned_values(live, specs).items():
        configured = specs[ref.unit].configured(ref.key)
        assert configured is not None, "or it would not count as tuned"
        found.append(Difference(str(ref), configured, value))
    return found
