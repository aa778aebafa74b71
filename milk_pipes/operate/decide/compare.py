"""Compare: the changes that take the live system to a goal, or back to cold. Starts are in `starts`."""

from collections.abc import Iterable, Mapping

from milk_pipes.engine.params import FpsState, Value, off_value, same
from milk_pipes.operate.decide import switches, tuning
from milk_pipes.operate.decide.preserve import tuning_to_keep
from milk_pipes.operate.decide.starts import obeying_after
from milk_pipes.operate.model.changes import (
    Change,
    ClaimName,
    CloseSession,
    DestroyFps,
    ExtendClaim,
    FillStream,
    ForgetUnit,
    InitFps,
    Link,
    RecordSettings,
    RecordUnit,
    ReleaseClaim,
    SetValue,
    StartConf,
    StopConf,
    StopRun,
    Unlink,
    in_order,
)
from milk_pipes.operate.model.goal import Goal
from milk_pipes.operate.model.live import Live, LiveUnit, Streams
from milk_pipes.operate.model.units import ParamRef, UnitSpec

_RECORDED_KEYS = ("switches", "limits", "reads", "writes", "after", "ready", "stop_timeout", "respawn")


def compare(goal: Goal, live: Live) -> list[Change]:
    """Everything but the starts. A StopRun is a running unit that is in the way, with the reason."""
    changes = _claim_changes(goal, live)
    changes += link_changes(goal.settings.links, live.streams)
    changes += _stream_changes(goal, live)
    disturbed = _disturbed_streams(goal, changes)
    stops = []
    for name in {**live.applied.units, **goal.units}:
        unit = live.units.get(name) if live.claim else None
        if not unit or not unit.spec:
            changes += _new_unit(name, goal.units[name])
            continue
        if name in goal.units:
            changes += _kept_unit(name, unit, unit.spec, goal.units[name], live)
        else:
            changes += _removed_unit(name, unit, goal, live)
        if unit.is_running and (why := _why_stop(name, unit, unit.spec, goal, live, disturbed)):
            stops.append(StopRun(name, why))
    return in_order([*changes, *last_started_first(stops, live)])


def to_cold(live: Live) -> list[Change]:
    """Needs no configuration, and trusts no record."""
    changes = link_changes({}, live.streams)
    changes += last_started_first([StopRun(name) for name in live.running], live)
    for name, unit in live.units.items():
        changes += _dismantled(name, unit, live)
    if live.claim:
        changes.append(ReleaseClaim(live.name))
    return in_order(changes)


def last_started_first(stops: Iterable[StopRun], live: Live) -> list[StopRun]:
    """A unit stops before those that it starts `after`, even if one of them was restarted since."""
    started = dict.fromkeys([*live.applied.start_order, *live.units])
    place = {name: number for number, name in enumerate(obeying_after(started, live.applied.units))}
    return sorted(stops, key=lambda stop: place.get(stop.unit, len(place)), reverse=True)


# The claim, links and streams


def _claim_changes(goal: Goal, live: Live) -> list[Change]:
    applied = live.applied
    changes: list[Change] = []
    if not live.claim:
        changes.append(ClaimName(goal, live.engine))
    elif goal.units.keys() - applied.units.keys() or goal.streams.keys() - applied.streams.keys():
        changes.append(ExtendClaim(goal))
    if goal.settings != applied.settings or goal.streams.keys() != applied.streams.keys():
        changes.append(RecordSettings(goal.settings, tuple(goal.streams), _edited_settings(goal, live)))
    return changes


def _edited_settings(goal: Goal, live: Live) -> tuple[str, ...]:
    if not live.claim:
        return ()
    old, new = live.applied.settings, goal.settings
    streams = [name for name in {**old.rules, **new.rules} if old.rules.get(name) != new.rules.get(name)]
    return (*streams, "guard") if old.guard != new.guard else tuple(streams)


def link_changes(wanted: Mapping[str, str], streams: Streams) -> list[Change]:
    changes: list[Change] = []
    for local, remote in streams.ledger.links.items():
        if local not in wanted:
            changes.append(Unlink(local, remote))
    for local, remote in wanted.items():
        if not streams.is_our_link(local) or streams.links[local] != remote:
            changes.append(Link(local, remote))
    return changes


def _stream_changes(goal: Goal, live: Live) -> list[Change]:
    return [
        FillStream(name, stream)
        for name, stream in goal.streams.items()
        if not live.is_loaded(name, stream.digest)
    ]


def _disturbed_streams(goal: Goal, changes: list[Change]) -> dict[str, str]:
    """The names under which a running unit would find something new, and what happens to each."""
    links = goal.settings.links
    disturbed = {}
    for change in changes:
        if isinstance(change, Link):
            disturbed[change.stream] = f"its stream {change.stream} is linked"
        elif isinstance(change, Unlink):
            disturbed[change.stream] = f"its stream {change.stream} is unlinked"
        elif isinstance(change, FillStream) and change.stream not in links:  # or it is set aside, unread
            what = "gets new data" if change.goal.spec.source else "is made anew"
            disturbed[change.stream] = f"its stream {change.stream} {what}"
    through_links = {local: disturbed[remote] for local, remote in links.items() if remote in disturbed}
    return disturbed | through_links


# Units. `old` is a unit as it was applied, and `new` as it is now configured.


def _new_unit(name: str, new: UnitSpec) -> list[Change]:
    if not new.signature:
        return []
    return [InitFps(name, new, new.values), StartConf(name)]


def _removed_unit(name: str, unit: LiveUnit, goal: Goal, live: Live) -> list[Change]:
    changes = _dismantled(name, unit, live)
    if goal.settings.kill_tmux:
        changes.append(CloseSession(name, unit.fps_name))
    return [*changes, ForgetUnit(name)]


def _dismantled(name: str, unit: LiveUnit, live: Live) -> list[Change]:
    changes: list[Change] = []
    if unit.conf.process:
        changes.append(StopConf(name))
    if unit.fps_exists:
        changes.append(DestroyFps(name, _tuning(name, unit, live)))
    return changes


def _kept_unit(name: str, unit: LiveUnit, old: UnitSpec, new: UnitSpec, live: Live) -> list[Change]:
    changes: list[Change] = []
    conf_must_stop = unit.conf.process is not None and bool(program_change(old, new))
    if conf_must_stop:
        changes.append(StopConf(name))
    if unit.fps_exists and _needs_another_fps(old, new):
        changes.append(DestroyFps(name, _tuning(name, unit, live)))
    if new.signature:
        changes += _fps_changes(name, unit, old, new, live)
        if conf_must_stop or not unit.conf.process:
            changes.append(StartConf(name))
    if new != old:
        changes.append(RecordUnit(name, new, _edited_keys(old, new)))
    return changes


def _edited_keys(old: UnitSpec, new: UnitSpec) -> tuple[str, ...]:
    if old.kind is not new.kind:  # each kind has its own defaults, and the unit is replaced anyway
        return ()
    return tuple(key for key in _RECORDED_KEYS if getattr(old, key) != getattr(new, key))


def _fps_changes(name: str, unit: LiveUnit, old: UnitSpec, new: UnitSpec, live: Live) -> list[Change]:
    if _needs_another_fps(old, new) or not unit.fps_exists or name not in live.applied.initialised:
        tuned = {**live.applied.carried_over, **_tuning(name, unit, live)}
        kept = tuning_to_keep(tuned, name, old, new)
        return [InitFps(name, new, {**new.values, **kept}, tuple(kept))]
    if not unit.fps:  # it is damaged, which `state` reports
        return []
    changes: list[Change] = []
    for key, value in _edited_values(old, new, unit.fps).items():
        if not same(unit.fps.params[key], unit.fps.values[key], value):
            changes.append(SetValue(name, key, unit.fps.values[key], value))
    return changes


def _tuning(name: str, unit: LiveUnit, live: Live) -> tuning.Tuned:
    if not unit.fps or not unit.spec or name not in live.applied.initialised:
        return {}
    return tuning.tuning_of(name, unit.fps, unit.spec, live.applied)


def _needs_another_fps(old: UnitSpec, new: UnitSpec) -> bool:
    return new.program.words != old.program.words or new.signature != old.signature


def _edited_values(old: UnitSpec, new: UnitSpec, fps: FpsState) -> dict[str, Value]:
    """The keys whose value was edited, or now comes from another linkage. Tuning elsewhere stays."""
    edited = {}
    for key in {**old.values, **new.values}:
        value = new.configured(key)
        if value is None or key not in fps.values:
            continue  # `check` reports it
        is_in_both = key in old.values and key in new.values
        is_unchanged = is_in_both and same(fps.params[key], old.values[key], value)
        if not is_unchanged or old.given_by_mode.get(key) != new.given_by_mode.get(key):
            edited[key] = value
    for key in switches.switches_on(new, fps.values):
        if key not in old.switches:  # it was not turned on as a switch
            edited[key] = off_value(fps.values[key])
    return edited


def program_change(old: UnitSpec, new: UnitSpec) -> str:
    """How the program differs, in words that follow the unit's name; empty if it does not."""
    if (new.program.declared_by, new.program.words) != (old.program.declared_by, old.program.words):
        return f"its {new.program.declared_by} changed"
    if new.program.code != old.program.code:
        return "its script changed"
    if new.program.cpus != old.program.cpus:
        return "its taskset changed"
    if new.program != old.program:
        return "its environment changed"
    if new.signature != old.signature:
        return "its executable now has other parameters"
    return ""


def _why_stop(
    name: str, unit: LiveUnit, old: UnitSpec, goal: Goal, live: Live, disturbed: Mapping[str, str]
) -> str:
    """Why the unit must not be running while the changes are made; empty if it may."""
    if name not in goal.units:
        return "it was removed"
    new = goal.units[name]
    if why := program_change(old, new):
        return why
    if unit.fps:
        for key, value in _edited_values(old, new, unit.fps).items():
            if switches.turns_on(new, key, value):
                continue  # it will not be written
            differs = not same(unit.fps.params[key], unit.fps.values[key], value)
            if (differs and not old.is_live(key)) or ParamRef(name, key) in live.applied.awaiting_start:
                return f"{key} takes effect only at a start"
    for stream in sorted(unit.flow.named):
        if stream in disturbed:
            return disturbed[stream]
    return ""
