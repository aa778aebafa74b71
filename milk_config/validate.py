"""Check a substituted tree: each key by its rule, then the rules that join several keys."""

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from milk_config import layout
from milk_config.errors import unknown
from milk_config.schema import EXEC_KEYS, MAX_FPS_NAME, STEP_PATTERN, STREAM_NAME, TOP_LEVEL
from milk_config.tree import FAILED, Faults, KeyPath, Tree

_Found = Iterator[tuple[KeyPath, str]]
_SECRET_WORDS = ("TOKEN", "SECRET", "PASSWORD", "PASSWD", "API_KEY", "PRIVATE_KEY", "DATABASE_URL")
_OUR_VARIABLES = ("MILK_SHM_DIR", "MILK_PIPES_ENGINE", "MILK_PIPES_NAME", "MILK_PIPES_WORKER", "MILK_UNIT_FG")


def parse_step(step: str) -> tuple[str, list[str]] | None:
    """The task and the units of `Task[a,b]`, or None if it is not a step."""
    match = re.fullmatch(STEP_PATTERN, step)
    if not match:
        return None
    task, units = match.groups(default="")
    return task, re.findall(r"[\w-]+", units)


def drop_disabled(tree: Tree) -> None:
    """Take out the units that have `enabled = false`, and every mention of them."""
    off = {name for name, unit in _tables(tree, "compute_units") if unit.get("enabled") is False}
    if not off:
        return
    tree["compute_units"] = {name: unit for name, unit in tree["compute_units"].items() if name not in off}
    _drop_names(tree, "runstart", off)
    for _, unit in _tables(tree, "compute_units"):
        _drop_names(unit, "after", off)
    for mode, units in _tables(tree, "modes"):
        tree["modes"] = {**tree["modes"], mode: {name: units[name] for name in units if name not in off}}
    for name, plan in _tables(tree, "plans"):
        if type(plan.get("steps")) is list:
            steps = _steps_without(plan["steps"], off)
            tree["plans"] = {**tree["plans"], name: {**plan, "steps": steps}}


def _drop_names(table: Tree, key: str, off: set[str]) -> None:
    if type(table.get(key)) is list:
        table[key] = [name for name in table[key] if type(name) is not str or name not in off]


def _steps_without(steps: list[Any], off: set[str]) -> list[Any]:
    """The steps, less the units that are `off`. A step that names only those is left out."""
    result = []
    for step in steps:
        parsed = parse_step(step) if type(step) is str else None
        task, units = parsed or ("", [])
        kept = [unit for unit in units if unit not in off]
        if kept == units:
            result.append(step)
        elif kept:
            result.append(f"{task}[{','.join(kept)}]")
    return result


def validate(tree: Tree, faults: Faults) -> None:
    TOP_LEVEL.check(tree, (), faults)
    for rule in (_units, _start_order, _hooks, _streams, _linkages, _modes, _unit_mentions):
        faults += rule(tree)
    faults += _environment(tree, ())


def _tables(tree: Tree, key: str) -> list[tuple[Any, Tree]]:
    """The well-formed tables under `key`, by name or by index. Their rule reports the others."""
    held = tree.get(key)
    if type(held) is dict:
        return [(name, table) for name, table in held.items() if type(table) is dict]
    if type(held) is list:
        return [(index, table) for index, table in enumerate(held) if type(table) is dict]
    return []


def _texts(table: Tree, key: str) -> list[tuple[int, str]]:
    held = table.get(key)
    if type(held) is not list:
        return []
    return [(index, item) for index, item in enumerate(held) if type(item) is str]


def _repeats(named: list[tuple[KeyPath, Any]], what: str) -> _Found:
    seen = set()
    for path, name in named:
        if type(name) is str:
            if name in seen:
                yield path, f"{name!r} is a duplicate: each {what} must be unique"
            seen.add(name)


def _environment(table: Tree, path: KeyPath) -> _Found:
    for key in ("env", "secrets"):
        if type(table.get(key)) is not dict:
            continue
        for name in table[key]:
            if name in _OUR_VARIABLES:
                yield (*path, key, name), "is set by milk-pipes, for the whole pipeline"
            elif key == "env" and any(word in name.upper() for word in _SECRET_WORDS):
                yield (*path, key, name), "looks like a secret; give its ID under `secrets` instead"


def _units(tree: Tree) -> _Found:
    pipeline = tree["name"] if type(tree.get("name")) is str else ""
    room = MAX_FPS_NAME - len(f"{pipeline}_")
    for name, unit in _tables(tree, "compute_units"):
        path = ("compute_units", name)
        if len(str(name)) > room:
            yield path, f"its FPS name, <name>_<unit>, is longer than {MAX_FPS_NAME} characters"
        if "command" in unit:
            for key in EXEC_KEYS:
                if unit.get(key, FAILED) is not FAILED:
                    yield (*path, key), "does not go with `command`, which is a process with no FPS"
        elif "exec" not in unit:
            yield (*path, "exec"), "is required, or `command` for a plain process"
        elif "secrets" in unit:
            yield (*path, "secrets"), "is for hooks and `command` units: milk may record a unit's environment"
        if "taskset" in unit and "command" not in unit:
            yield (*path, "taskset"), "is for `command` units; one with an FPS has fps.procinfo.taskset"
        if type(unit.get("ready")) is dict and len(unit["ready"].keys() & {"stream", "port", "log"}) != 1:
            yield (*path, "ready"), "takes exactly one of stream, port and log"
        for key in ("extends", "count"):
            if key in unit:
                yield (*path, key), "cannot come from a reference"
        if "env" in unit or "secrets" in unit:
            yield from _environment(unit, path)


def _start_order(tree: Tree) -> _Found:
    units = _tables(tree, "compute_units")
    after = {name: [other for _, other in _texts(unit, "after")] for name, unit in units if "after" in unit}
    try:
        TopologicalSorter(after).prepare()
    except CycleError as error:
        ring = error.args[1][::-1]
        yield ("compute_units", ring[0], "after"), f"goes round in a circle: {' after '.join(ring)}"


def _hooks(tree: Tree) -> _Found:
    hooks = _tables(tree, "hooks")
    for key in ("id", "product"):
        yield from _repeats([(("hooks", i, key), hook.get(key)) for i, hook in hooks], f"hook's {key}")
    for place, (index, hook) in enumerate(hooks):
        path = ("hooks", index)
        yield from _keys_of_hook_type(hook, path)
        product = hook.get("product")
        if type(product) is str and (product.endswith(".tag") or product == layout.HOOK_SCRATCH):
            yield (*path, "product"), f"may not end in .tag or be {layout.HOOK_SCRATCH}"
        for position, name in _texts(hook, "inputs"):
            if any(later.get("product") == name.removeprefix("data/") for _, later in hooks[place:]):
                yield (*path, "inputs", position), f"{name} is not the product of an earlier hook"
        yield from _environment(hook, path)


def _keys_of_hook_type(hook: Tree, path: KeyPath) -> _Found:
    if hook.get("type") not in ("fetch", "command"):
        return
    for kind, key in (("fetch", "source"), ("command", "command")):
        if hook["type"] == kind and key not in hook:
            yield (*path, key), f"is required in a {kind} hook"
        elif hook["type"] != kind and key in hook:
            yield (*path, key), f"belongs to a {kind} hook"


def _streams(tree: Tree) -> _Found:
    loaded: list[tuple[KeyPath, Any]] = []
    created: list[tuple[KeyPath, Any]] = []
    described: list[tuple[KeyPath, Any]] = []  # a table may describe a dataload's stream
    path: KeyPath
    for index, load in _tables(tree, "dataloads"):
        path = ("dataloads", index, "target")
        target = load.get("target")
        loaded.append((path, target))
        # A target with braces resolves as written; `check` then says what to use instead.
        if target and type(target) is str and "{" not in target and not STREAM_NAME.holds(target):
            yield path, f"must be {STREAM_NAME.what}"
    for key, stream in _tables(tree, "streams"):
        path = ("streams", key)
        if stream.keys() & {"source", "shape", "dtype"}:
            created.append((path, stream.get("name", key)))
            yield from _source_or_shape(stream, path)
        else:
            described.append((path, stream.get("name", key)))
        if "name" not in stream and not STREAM_NAME.holds(key):
            yield path, f"needs a `name`, or an id that is {STREAM_NAME.what}"
        if "axes" in stream and "source" not in stream and type(stream.get("safe")) is not str:
            yield (*path, "axes"), "goes with a source; a shape is in milk's order already"
    yield from dict.fromkeys(
        [*_repeats(loaded + created, "stream"), *_repeats(created + described, "stream")]
    )


def _source_or_shape(stream: Tree, path: KeyPath) -> _Found:
    has_source = "source" in stream
    for key in ("shape", "dtype"):
        if has_source and key in stream:
            yield (*path, key), "comes from the source file"
        elif not has_source and key not in stream:
            yield (*path, key), "is required without a source"


def _linkages(tree: Tree) -> _Found:
    for mode, links in _tables(tree, "systemlinkage"):
        for local in links:
            if _links_back(local, links):
                yield ("systemlinkage", mode, local), "links back to itself"


def _links_back(local: str, links: Tree) -> bool:
    remote = links[local]
    for _ in range(40):  # as far as Linux follows links
        if remote == local:
            return True
        if type(remote) is not str or remote not in links:
            return False
        remote = links[remote]
    return False


def _modes(tree: Tree) -> _Found:
    linkages = tree.get("systemlinkage", {})
    for mode, _ in _tables(tree, "modes"):
        if type(linkages) is dict and mode not in linkages:
            yield ("modes", mode), unknown("linkage", str(mode), linkages)


def _unit_mentions(tree: Tree) -> _Found:
    units = tree.get("compute_units", {})
    if type(units) is not dict:
        return
    mentions: list[tuple[KeyPath, str]] = [(("runstart", i), name) for i, name in _texts(tree, "runstart")]
    yield from _repeats(mentions, "unit in runstart")
    for unit, table in _tables(tree, "compute_units"):
        mentions += [(("compute_units", unit, "after", i), name) for i, name in _texts(table, "after")]
    for mode, values in _tables(tree, "modes"):
        for name in values:
            mentions.append((("modes", mode, name), name))
            if type(units.get(name)) is dict and "command" in units[name]:
                yield ("modes", mode, name), "is a `command` unit, which has no parameters"
    for plan, table in _tables(tree, "plans"):
        for index, step in _texts(table, "steps"):
            _, named = parse_step(step) or ("", [])
            mentions += [(("plans", plan, "steps", index), name) for name in named]
    for path, name in mentions:
        if name not in units:
            yield path, unknown("unit", name, units)
