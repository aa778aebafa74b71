"""Compare: the changes that take the live system to a goal, or back to cold. Nothing here acts."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from milk_config.tree import toml_text
from milk_pipes.engine.header import describe
from milk_pipes.engine.params import FpsState, Value, same
from milk_pipes.operate.applied import Applied, UnitSpec
from milk_pipes.operate.goal import Goal
from milk_pipes.operate.observe import Live, LiveUnit

# Every list of changes is carried out in this order.
VERBS = (
    *("claim", "reserve", "stop", "confstop", "close", "destroy", "forget", "intend", "unlink", "init"),
    *("set", "skip", "record", "create", "load", "link", "confstart", "start", "delete", "release"),
)
BOOKKEEPING = ("reserve", "forget", "intend", "record", "skip")  # these change only our records
_FATES = {"load": "gets new data", "create": "is made anew", "link": "is linked", "unlink": "is unlinked"}


class Change(NamedTuple):
    verb: str
    subject: str  # a unit, CU.PARAM, a stream, or the pipeline
    detail: str = ""
    value: Any = None
    edit: bool = False  # it is due to an edit since the last deploy or apply, not to something missing

    @property
    def unit(self) -> str:
        return self.subject.partition(".")[0]


def in_order(changes: Collection[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: VERBS.index(change.verb))


def value_change(unit: str, key: str, old: Value | None, new: Value) -> Change:
    was = "" if old is None else f"{toml_text(old)} -> "
    return Change("set", f"{unit}.{key}", f"{was}{toml_text(new)}", new)


def compare(goal: Goal, live: Live) -> list[Change]:
    """All but the starts. A `stop` is a running unit that is in the way, with the reason."""
    applied = live.applied
    changes = []
    if not live.claim:
        changes.append(
            Change("claim", goal.config.name, f"loop {goal.config.loop_number}, {live.engine.name} engine")
        )
    elif goal.units.keys() - applied.units.keys() or goal.streams.keys() - applied.streams.keys():
        changes.append(Change("reserve", goal.config.name))
    settings = goal.modes, goal.links, goal.starts, goal.config.teardown_kill_tmux, set(goal.streams)
    if settings != (applied.modes, applied.links, applied.starts, applied.kill_tmux, set(applied.streams)):
        changes.append(Change("intend", goal.config.name))
    changes += [
        change._replace(edit=goal.links != applied.links) for change in link_changes(goal.links, live)
    ]
    changes += _stream_changes(goal, live)
    moved = {
        change.subject: f"its stream {change.subject} {_FATES[change.verb]}"
        for change in changes
        if change.verb in ("link", "unlink")
        or (change.verb in ("create", "load") and change.subject not in goal.links)
    }
    moved |= {local: moved[remote] for local, remote in goal.links.items() if remote in moved}
    for name in {**applied.units, **goal.units}:
        wanted, unit = goal.units.get(name), live.units.get(name) if live.claim else None
        own, why = _unit_changes(name, wanted, unit, applied, goal.config.teardown_kill_tmux)
        changes += own
        if unit and unit.run.process:
            why = why or next((moved[stream] for stream in sorted(unit.flow.named) if stream in moved), "")
            changes += [Change("stop", name, why, edit=True)] * bool(why)
    return in_order(_stops_last_first(changes, live))


def _unit_changes(
    name: str, wanted: UnitSpec | None, unit: LiveUnit | None, applied: Applied, kill_tmux: bool
) -> tuple[list[Change], str]:
    """A unit's changes, and why it must not be running during them, if so."""
    held = unit.spec if unit else None
    changes, why = [], ""
    has_block, has_conf = bool(unit and unit.has_block), bool(unit and unit.conf.process)
    if held and (not wanted or wanted.program != held.program):
        why = _program_change(held, wanted)
        changes += [Change("confstop", name, edit=True)] * has_conf
        has_conf = False
        if has_block and not (
            wanted and wanted.program.words == held.program.words and wanted.signature == held.signature
        ):
            changes.append(Change("destroy", name, edit=True))
            has_block = False
    if not wanted:
        return [
            *changes,
            *[Change("close", name, edit=True)] * kill_tmux,
            Change("forget", name, edit=True),
        ], why
    if wanted.program.has_fps:
        if not (has_block and name in applied.ready):
            changes.append(Change("init", name, edit=bool(why)))
        elif unit and unit.fps and held:
            for key, new in _edited_values(wanted, held, unit.fps).items():
                old = unit.fps.values[key]
                if differs := not same(unit.fps.params[key], old, new):
                    change = value_change(name, key, old, new)._replace(edit=True)
                    if key in wanted.switches and new:
                        changes.append(change._replace(verb="skip"))
                        continue
                    changes.append(change)
                if (differs and not held.is_live(key)) or f"{name}.{key}" in applied.unseen:
                    why = why or f"{key} takes effect only at a start"
        changes += [Change("confstart", name)] * (not has_conf)
    if held and wanted != held:
        changes.append(
            Change("record", name, edit=bool(unit and unit.run.process) and wanted.program != held.program)
        )
    return changes, why


def _program_change(held: UnitSpec, wanted: UnitSpec | None) -> str:
    if not wanted:
        return "it was removed"
    if wanted.program.words != held.program.words:
        return f"its {'exec' if wanted.program.has_fps else 'command'} changed"
    return "its script changed" if wanted.program.code != held.program.code else "its environment changed"


def _edited_values(wanted: UnitSpec, held: UnitSpec, fps: FpsState) -> dict[str, Value]:
    """Only a key whose value was edited, or now comes from another linkage: tuning elsewhere stays."""
    defaults, edited = held.signature.defaults if held.signature else {}, {}
    for key in {**held.values, **wanted.values}:
        new = wanted.values.get(key, defaults.get(key))
        if new is None or key not in fps.values:
            continue  # check reports it
        kept = key in held.values and key in wanted.values and same(fps.params[key], held.values[key], new)
        if not kept or held.by_mode.get(key) != wanted.by_mode.get(key):
            edited[key] = new
    return edited


def _stream_changes(goal: Goal, live: Live) -> Iterator[Change]:
    for name, (spec, digest) in goal.streams.items():
        held, loaded = live.stream_behind(name), live.applied.streams.get(name)
        is_there = held.header if held else name in live.links and name not in live.our_links
        if loaded != digest or not is_there:
            detail = spec.source or describe(spec.shape or (), str(spec.dtype))
            edit = bool(loaded and loaded != digest)
            yield Change("load" if spec.source else "create", name, detail, edit=edit)


def link_changes(wanted: dict[str, str], live: Live) -> Iterator[Change]:
    for local, remote in ({} if live.rival else live.ledger.links).items():
        if local not in wanted:
            yield Change("unlink", local, f"was -> {remote}")
    for local, remote in wanted.items():
        if live.our_links.get(local) != remote:
            yield Change("link", local, f"-> {remote}", remote)


def _stops_last_first(changes: list[Change], live: Live) -> list[Change]:
    place = {name: number for number, name in enumerate(live.applied.started)}
    return sorted(changes, key=lambda c: -place.get(c.subject, len(place)) if c.verb == "stop" else 0)


def starts(goal: Goal, live: Live, units: Collection[str], stopped: Collection[str] = ()) -> list[Change]:
    """Start those of `units` that are not running, or are about to be `stopped`."""
    changes = []
    for name in units:
        unit, wanted = live.units.get(name), goal.units[name]
        if unit and unit.run.process and name not in stopped:
            continue
        changes.append(Change("start", name))
        if unit and unit.fps and wanted.signature and (name in live.applied.started or unit.fps.run_pid):
            for key in wanted.switches:
                configured = wanted.values.get(key, wanted.signature.defaults.get(key))
                if unit.fps.values.get(key) and configured is not None and not configured:
                    reset = value_change(name, key, unit.fps.values[key], configured)
                    changes.append(
                        reset._replace(detail=f"{reset.detail}, as a restart must not close a loop")
                    )
    return changes


def to_cold(live: Live) -> list[Change]:
    """Needs no configuration, and trusts no record."""
    changes = list(link_changes({}, live))
    for name, unit in live.units.items():
        due = {"stop": unit.run.process, "confstop": unit.conf.process, "destroy": unit.has_block}
        changes += [Change(verb, name) for verb, needed in due.items() if needed]
    if live.claim:
        changes.append(Change("release", live.site.name))
    return in_order(_stops_last_first(changes, live))
