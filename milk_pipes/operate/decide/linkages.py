"""Linkages: which are in force after `link` or `unlink`, and the changes that this takes."""

from milk_config import MilkPipesError
from milk_pipes.operate.decide.compare import compare, link_changes
from milk_pipes.operate.decide.edits import refuse_edits
from milk_pipes.operate.model.changes import (
    Change,
    ExtendClaim,
    InitFps,
    Link,
    RecordSettings,
    RecordUnit,
    SetValue,
    Unlink,
)
from milk_pipes.operate.model.goal import Goal
from milk_pipes.operate.model.live import Live


def modes_with(mode: str, goal: Goal) -> tuple[str, ...]:
    """A linkage replaces any other that shares a local name with it."""
    locals_taken = goal.linkages[mode].keys()
    kept = [old for old in goal.settings.modes if old == mode or locals_taken.isdisjoint(goal.linkages[old])]
    if mode not in kept:
        kept.append(mode)
    return tuple(kept)


def relink(goal: Goal, live: Live) -> list[Change]:
    """Put the goal's linkages in force, with the values that go with them. Other changes are refused."""
    everything = compare(goal, live)
    links = [change for change in everything if isinstance(change, Link | Unlink)]
    others = [change for change in everything if not isinstance(change, Link | Unlink)]
    if live.running and not links and goal.settings.modes == live.applied.settings.modes:
        return []
    refuse_while_running(live)
    refuse_edits(goal, live, others)
    for change in others:
        if isinstance(change, ExtendClaim | InitFps):
            name = change.unit if isinstance(change, InitFps) else live.name
            raise MilkPipesError(f"{name} is not wholly deployed; run `milk-pipes deploy`")
    return [*links, *(c for c in others if isinstance(c, RecordSettings | SetValue | RecordUnit))]


def drop_links(live: Live) -> list[Change]:
    """Remove every link of ours and leave the values as they are. This works from any state."""
    changes = link_changes({}, live.streams)
    if changes or live.applied.settings.modes:
        unlinked = live.applied.settings._replace(modes=(), links={})
        changes.append(RecordSettings(unlinked, tuple(live.applied.streams)))
    return changes


def can_take_base_values(live: Live) -> bool:
    """Whether every FPS is there, to be given the values that it has under no linkage."""
    if not live.claim or live.claim.flaw:
        return False
    return all(unit.fps for unit in live.units.values() if unit.spec and unit.spec.signature)


def refuse_while_running(live: Live) -> None:
    if running := ", ".join(live.running):
        raise MilkPipesError(
            f"links cannot change under running units ({running}); run `milk-pipes runstop` first"
        )
