"""Reading and writing live values: get, set, diff, snapshot and restore."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from milk_config import ConfigError, MilkPipesError, Problem, confresolve
from milk_config.errors import unknown
from milk_config.layout import PROVENANCE, read_provenance
from milk_config.overrides import read_value
from milk_config.procinfo import TRIGGER_NAME
from milk_config.references import escape
from milk_config.tree import toml_text
from milk_pipes.engine.params import (
    ONOFF_WORDS,
    FpsError,
    FpsState,
    Param,
    Value,
    fitted,
    is_output,
    is_text,
    same,
)
from milk_pipes.operate.observe import Live
from milk_pipes.operate.session import Session
from milk_pipes.operate.snapshots import (
    LAST,
    Snapshot,
    all_snapshots,
    count_of,
    find_snapshot,
    write_snapshot,
)
from milk_pipes.operate.states import require
from milk_pipes.system import files
from milk_pipes.system.listener import Action


class Typed(str):
    """A value as typed on a command line, to be read by the type of its parameter."""

    def read_as(self, param: Param) -> Any:
        value = read_value(self)
        if is_text(param):
            return str(value if isinstance(value, str) else self)
        if param.type == "ONOFF":
            return ONOFF_WORDS.get(self.strip().lower(), value)
        with suppress(ValueError):  # TOML has no `.5` or `5.`
            return float(self) if isinstance(value, str) and "." in value and value == self else value
        return value


def require_deployed(live: Live) -> None:
    if not live.claim:
        raise MilkPipesError(
            f"{live.site.name} is cold, so it has no live values; run `milk-pipes deploy` first"
        )


def _locate(live: Live, dotted: str) -> tuple[str, str, FpsState]:
    """The unit, the key and the FPS of CU.PARAM."""
    name, _, key = dotted.partition(".")
    if name not in live.applied.units and name not in live.units:
        raise MilkPipesError(unknown("unit", name, live.units))
    unit = live.look_at(name)
    if not unit.fps:
        lacks = (
            "is a `command` unit, with no parameters" if unit.spec and not unit.spec.program.has_fps else ""
        )
        raise MilkPipesError(f"{name} {lacks or 'has no FPS that can be read; see `milk-pipes state`'}")
    if key not in unit.fps.params:
        key = key.removeprefix("fps.")
    if key not in unit.fps.params:
        raise MilkPipesError(unknown("parameter", key, unit.fps.params) if key else "expected CU.PARAM")
    if blocked := unit.fps.params[key].blocked:
        raise MilkPipesError(f"{key} {blocked}")
    return name, key, unit.fps


def get(live: Live, dotted: str) -> Value | dict[str, Value]:
    """One value, or for a bare unit all of them."""
    require_deployed(live)
    if dotted in live.applied.units and (fps := live.look_at(dotted).fps):
        return dict(fps.values)
    _, key, fps = _locate(live, dotted)
    return fps.values[key]


def write(session: Session, values: Mapping[str, Value]) -> None:
    """A switch goes off first and on last, so that no loop is closed on half a change."""
    batches: dict[tuple[int, str], dict[str, Value]] = {}
    for dotted, value in values.items():
        name, _, key = dotted.partition(".")
        turn = session.live.applied.is_switch(dotted) * (1 if value else -1)
        batches.setdefault((turn, name), {})[key] = value
    for (_, name), batch in sorted(batches.items(), key=lambda item: item[0][0]):
        try:
            session.live.engine.write(session.site.fps_name(name), batch)
        except FpsError as error:
            raise MilkPipesError(f"the FPS of {name}: {error}") from None


def _checked(live: Live, values: Mapping[str, Any]) -> tuple[dict[str, tuple[Value, Value]], list[Problem]]:
    """Each CU.PARAM with its old and new value, and the problems with the rest."""
    found, problems = {}, []
    for dotted, given in values.items():
        try:
            name, key, fps = _locate(live, dotted)
            if is_output(key):
                raise ValueError("is an output, which only the unit writes")
            value = given.read_as(fps.params[key]) if isinstance(given, Typed) else given
            value = fitted(key, fps.params[key], value.item() if hasattr(value, "item") else value)
        except (MilkPipesError, ValueError) as error:
            problems.append(Problem(dotted, str(error)))
            continue
        old = fps.values[key]
        found[f"{name}.{key}"] = (value if same(fps.params[key], old, value) else old), value
        spec = live.applied.units.get(name)
        if spec and key == spec.follows and fps.values.get(TRIGGER_NAME) == old:
            found.setdefault(f"{name}.{TRIGGER_NAME}", (old, value))
    return found, problems


def _assign(session: Session, found: Mapping[str, tuple[Value, Value]]) -> None:
    live, applied = session.live, session.live.applied
    changed = {dotted: pair for dotted, pair in found.items() if pair[0] != pair[1]}
    unseen, notes = [], []
    for dotted, (_, value) in changed.items():
        name, _, key = dotted.partition(".")
        spec, runs = applied.units.get(name), live.look_at(name).run.process
        if runs and spec and not spec.is_live(key):
            unseen.append(dotted)
            notes.append(f"{dotted} takes effect only at the next start of {name}")
        elif not runs and value and applied.is_switch(dotted) and name in applied.started:
            notes.append(f"{name} is stopped, and starting it puts {key} back as configured")
    if unseen or found.keys() - applied.touched:
        applied.touched, applied.unseen = (
            sorted({*applied.touched, *found}),
            sorted({*applied.unseen, *unseen}),
        )
        with suppress(OSError):  # full shared memory must not keep anyone from opening the loop
            session.save()
    write(session, {dotted: value for dotted, (_, value) in changed.items()})
    session.tell(
        [Action("set", key, f"{toml_text(old)} -> {toml_text(new)}") for key, (old, new) in changed.items()]
    )
    for note in notes:
        session.listener.warning(note)


def set_values(session: Session, values: Mapping[str, Any]) -> None:
    """Every name and type is checked before any value is written."""
    require_deployed(session.live)
    found, problems = _checked(session.live, values)
    if problems:
        raise ConfigError(problems)
    _assign(session, found)


def _without_switches(session: Session, values: Mapping[str, Value], why: str) -> dict[str, Value]:
    applied = session.live.applied
    if not applied.units:  # the claim is damaged, and with it the list of switches
        require(session.live, "consistent")
    on = [dotted for dotted, value in values.items() if value and applied.is_switch(dotted)]
    for dotted in on:
        session.listener.warning(f"{dotted} is a switch, so it is {why}: only `milk-pipes set` turns it on")
    return {dotted: value for dotted, value in values.items() if dotted not in on}


def _require_linkages_of(session: Session, snapshot: Snapshot) -> None:
    modes = session.live.applied.modes
    if set(snapshot.links) == set(modes):
        return
    then, now = (", ".join(each) or "no linkage" for each in (snapshot.links, modes))
    others = all_snapshots(session.site.rootdir / "snapshots")
    fitting = [other.name for other in others if set(other.links) == set(modes) and not other.minor]
    advice = f"; the newest under {now} is {fitting[-1]}" if fitting else ""
    if not advice:
        steps = [f"link {mode}" for mode in snapshot.links if mode not in modes] or ["unlink MODE"]
        advice = f"; `milk-pipes {steps[0]}` would change that"
    raise MilkPipesError(
        f"snapshot {snapshot.name} was taken under {then}, and the pipeline is under {now}{advice}"
    )


def restore(session: Session, name: str) -> None:
    require_deployed(session.live)
    snapshot = find_snapshot(session.site.rootdir / "snapshots", name)
    _require_linkages_of(session, snapshot)
    found, problems = _checked(session.live, snapshot.values)
    if wrong := [problem for problem in problems if not problem.why.startswith(("no unit", "no parameter"))]:
        raise ConfigError(problem._replace(file=str(snapshot.path)) for problem in wrong)
    for problem in problems:
        session.listener.warning(f"{problem.key} is not restored: there is {problem.why}")
    allowed = _without_switches(session, {dotted: new for dotted, (_, new) in found.items()}, "not restored")
    found = {dotted: found[dotted] for dotted in allowed}
    session.keep_tuned((dotted for dotted, (old, new) in found.items() if old != new), name == LAST)
    if others := [key for key in session.tuned() if key not in snapshot.values]:
        session.listener.warning(f"tuned since, and left so: {', '.join(others)}")
    _assign(session, found)


def snapshot(session: Session, name: str | None, keep: bool) -> Snapshot:
    require_deployed(session.live)
    tuned, folder = session.tuned(), session.site.rootdir / "snapshots"
    is_reused = name and os.path.exists(f"{folder}/{name}.toml")
    taken = write_snapshot(folder, name, session.live, tuned, "asked for")
    session.tell([Action("snapshot", taken.name, count_of(tuned))])
    if is_reused:
        session.listener.warning(f"the earlier snapshot {name} is kept, as {name}-until-<now>")
    if keep and (kept := _without_switches(session, tuned, "not kept as an override")):
        _keep(session, kept)
    return taken


def _keep(session: Session, values: Mapping[str, Value]) -> None:
    """Record values as overrides, and change nothing else: a key that refers to one is pinned as it is."""
    rootdir, config, applied = session.site.rootdir, session.config, session.live.applied
    overrides = {}
    for dotted, value in values.items():
        name, _, key = dotted.partition(".")
        if name not in config.compute_units:
            raise MilkPipesError(f"{name} is no longer configured; run `milk-pipes apply` first")
        mode = applied.units[name].by_mode.get(key)
        overrides[f"modes.{mode}.{dotted}" if mode else f"compute_units.{name}.fps.{key}"] = value
    before = config.values()
    after = confresolve(rootdir, escape(overrides)).values()
    overrides |= {
        key: old
        for key, old in before.items()
        if key not in overrides and repr(after.get(key, old)) != repr(old)
    }
    provenance = read_provenance(rootdir)
    provenance["overrides"] = dict(confresolve(rootdir, escape(overrides)).overrides)
    files.write_toml(rootdir / PROVENANCE, provenance)
    session.tell([Action("override", key, toml_text(value)) for key, value in overrides.items()])
    for dotted, value in values.items():
        name, _, key = dotted.partition(".")
        applied.units[name].values[key] = value
    session.save()
