"""Tuning: which live values are not as configured, and when they must be saved first."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from milk_pipes.engine.params import FLOATS, FpsState, Value, is_output, same
from milk_pipes.operate.decide import gate, switches
from milk_pipes.operate.model.applied import Applied
from milk_pipes.operate.model.changes import Change, DestroyFps, SetValue, TakeSnapshot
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


def tuning_to_keep(tuned: Tuned, name: str, old: UnitSpec, new: UnitSpec) -> dict[str, Value]:
    """What a unit's new FPS takes over: not switches, nor keys that were edited or no longer fit."""
    kept = {}
    for ref, value in tuned.items():
        if ref.unit != name or switches.is_switch(new, ref.key):
            continue
        if old.values.get(ref.key) != new.values.get(ref.key):
            continue
        try:
            kept[ref.key] = gate.checked(gate.Write(ref, value, new.params.get(ref.key), new))
        except gate.WriteRefusedError:
            continue  # it stays in the snapshot
    return kept


def overwrites_values(change: Change) -> bool:
    if isinstance(change, SetValue):
        return change.old != change.new
    return isinstance(change, DestroyFps)


def snapshot_before(
    changes: Iterable[Change], tuned: Tuned, saved: Tuned, applied: Applied, undoes_last: bool = False
) -> list[Change]:
    """A snapshot of all the tuning, if `changes` would lose any of it that is not `saved` yet."""
    overwriting = [change for change in changes if overwrites_values(change)]
    written = {change.ref for change in overwriting if isinstance(change, SetValue)}
    destroyed = {change.unit for change in overwriting if isinstance(change, DestroyFps)}
    at_risk = [ref for ref in tuned if ref in written or ref.unit in destroyed]
    if all(repr(saved.get(ref)) == repr(tuned[ref]) for ref in at_risk):  # by repr, so that NaN is NaN
        return []
    only_switches = len(switches.switched_on(tuned, applied)) == len(tuned)
    return [TakeSnapshot(tuned, applied.settings.modes, only_switches, undoes_last)]
