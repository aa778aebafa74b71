"""Reading and writing live values: get, set, diff, snapshot and restore."""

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
from milk_pipes.engine.params import FpsError, FpsState, Param, Value, fitted, is_output, is_text, same
from milk_pipes.operate.observe import Live
from milk_pipes.operate.session import Session
from milk_pipes.operate.snapshots import Snapshot, find_snapshot, write_snapshot
from milk_pipes.system import files
from milk_pipes.system.listener import Action


class Typed(str):
    """A value as typed on a command line, to be read by the type of its parameter."""

    def read_as(self, param: Param) -> Any:
        value = read_value(self)
        if is_text(param):
            return value if isinstance(value, str) else str(self)
        if param.type == "ONOFF":
            return {"on": True, "off": False, "true": True, "false": False}.get(self.strip().lower(), value)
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
    units = session.live.applied.units
    batches: dict[tuple[int, str], dict[str, Value]] = {}
    for dotted, value in values.items():
        name, _, key = dotted.partition(".")
        is_switch = name in units and key in units[name].switches
        batches.setdefault((is_switch * (1 if value else -1), name), {})[key] = value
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
    if new := [dotted for dotted in found if dotted not in applied.touched]:
        applied.touched += new
        with suppress(OSError):  # full shared memory must not keep anyone from opening the loop
            session.save()
    changed = {dotted: pair for dotted, pair in found.items() if pair[0] != pair[1]}
    write(session, {dotted: value for dotted, (_, value) in changed.items()})
    session.tell(
        [Action("set", key, f"{toml_text(old)} -> {toml_text(new)}") for key, (old, new) in changed.items()]
    )
    for dotted in changed:
        name, _, key = dotted.partition(".")
        spec, unit = applied.units.get(name), live.look_at(name)
        if spec and spec.signature and key in spec.signature.params:
            if unit.run.process and not spec.signature.params[key].live:
                session.listener.warning(f"{dotted} takes effect only at the next start of {name}")
            elif (
                not unit.run.process
                and key in spec.switches
                and changed[dotted][1]
                and name in applied.started
            ):
                session.listener.warning(f"{name} is stopped, and starting it puts {key} back as configured")


def set_values(session: Session, values: Mapping[str, Any]) -> None:
    """Every name and type is checked before any value is written."""
    require_deployed(session.live)
    found, problems = _checked(session.live, values)
    if problems:
        raise ConfigError(problems)
    _assign(session, found)


def _without_switches(session: Session, values: Mapping[str, Value], why: str) -> dict[str, Value]:
    kept = {}
    for dotted, value in values.items():
        name, _, key = dotted.partition(".")
        if value and name in session.live.applied.units and key in session.live.applied.units[name].switches:
            session.listener.warning(
                f"{dotted} is a switch, so it is {why}: only `milk-pipes set` turns it on"
            )
        else:
            kept[dotted] = value
    return kept


def restore(session: Session, name: str) -> None:
    live = session.live
    require_deployed(live)
    snapshot = find_snapshot(session.site.rootdir / "snapshots", name)
    if set(snapshot.links) != set(live.applied.modes):
        then, now = (", ".join(modes) or "no linkage" for modes in (snapshot.links, live.applied.modes))
        extra = [f"unlink {mode}" for mode in live.applied.modes if mode not in snapshot.links]
        steps = extra + [f"link {mode}" for mode in snapshot.links if mode not in live.applied.modes]
        raise MilkPipesError(
            f"snapshot {snapshot.name} was taken under {then}, and the pipeline is under {now}; "
            f"first run {' and '.join(f'`milk-pipes {step}`' for step in steps)}"
        )
    found, problems = _checked(live, _without_switches(session, snapshot.values, "not restored"))
    if wrong := [problem for problem in problems if not problem.why.startswith(("no unit", "no parameter"))]:
        raise ConfigError(problem._replace(file=str(snapshot.path)) for problem in wrong)
    for problem in problems:
        session.listener.warning(f"{problem.key} is not restored: there is {problem.why}")
    session.keep_tuned(dotted for dotted, (old, new) in found.items() if old != new)
    if others := [key for key in session.tuned() if key not in snapshot.values]:
        session.listener.warning(f"tuned since, and left so: {', '.join(others)}")
    _assign(session, found)


def snapshot(session: Session, name: str | None, keep: bool) -> Snapshot:
    require_deployed(session.live)
    tuned = session.tuned()
    taken = write_snapshot(session.site.rootdir / "snapshots", name, session.live, tuned, "snapshot")
    session.tell([Action("snapshot", taken.name, f"{len(tuned)} tuned value{'s' * (len(tuned) != 1)}")])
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
        mode = next(
            (m for m in reversed(applied.modes) if key in config.modes.get(m, {}).get(name, {})), None
        )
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
