"""Lose no tuning: what a new FPS takes over from the old, and when a snapshot must come first."""

from collections.abc import Iterable

from milk_pipes.engine.params import Value
from milk_pipes.operate.decide import gate, switches
from milk_pipes.operate.decide.tuning import Tuned
from milk_pipes.operate.model.applied import Applied
from milk_pipes.operate.model.changes import Change, DestroyFps, SetValue, TakeSnapshot
from milk_pipes.operate.model.units import UnitSpec


def tuning_to_keep(tuned: Tuned, name: str, old: UnitSpec, new: UnitSpec) -> dict[str, Value]:
    """What a unit's new FPS takes over: not switches, nor keys that were edited or no longer fit."""
    kept = {}
    for ref, value in tuned.items():
        if ref.unit != name or switches.is_switch(new, ref.key):
            continue
        if old.values.get(ref.key) != new.values.get(ref.key):
            continue
        try:
            gate.check_write(gate.Write(ref, value, new.params.get(ref.key), new))
        except gate.WriteRefusedError:
            continue  # it stays in the snapshot
        kept[ref.key] = value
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
