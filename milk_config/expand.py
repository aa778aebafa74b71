"""Inheritance and copies: `[defaults]`, templates and `count` become plain units."""

from typing import Any, NamedTuple

from milk_config import limits
from milk_config.errors import unknown
from milk_config.schema import COMMAND_KEYS, EXEC_KEYS, UNIT
from milk_config.tree import BASE, FAILED, Faults, KeyPath, Tree, copied, merge

_DEFAULTS: KeyPath = ("defaults",)
_TOO_MANY = f"makes more than the limit of {limits.MAX_UNITS} units"


class Lineage(NamedTuple):
    """Where a unit's keys come from."""

    tables: tuple[KeyPath, ...]  # the strongest first
    copy: int | None  # what `{index}` stands for


def expand_units(tree: Tree, faults: Faults) -> dict[str, Lineage]:
    """Rewrite the units of `tree` in place, and return the lineage of those that have one."""
    tables = _shared_tables(tree, faults)
    units = tree.get("compute_units")
    if type(units) is not dict:
        return {}
    if len(units) > limits.MAX_UNITS:
        faults.append((("compute_units",), _TOO_MANY))
        tree["compute_units"] = FAILED
        return {}
    if not tables and not any(map(_counts_or_extends, units.values())):
        return {}

    names = [name for name, unit in units.items() if type(unit) is dict]
    for name in names:
        path = ("compute_units", name)
        tables[path] = _known_keys(units[name], path, faults)
    lineages = _lineages(names, tables, faults)
    if lineages is None or not _fits_in_memory(lineages, tables, faults):
        tree["compute_units"] = FAILED
        return {}

    expanded = {name: _inherit(lineages[name].tables, tables) for name in _in_written_order(lineages, names)}
    malformed = {name: unit for name, unit in units.items() if type(unit) is not dict}  # for validation
    tree["compute_units"] = expanded | malformed
    return lineages


def _counts_or_extends(unit: Any) -> bool:
    return type(unit) is dict and ("count" in unit or "extends" in unit)


def _lineages(names: list[str], tables: dict[KeyPath, Tree], faults: Faults) -> dict[str, Lineage] | None:
    """The lineage of each unit that the tables called `names` make. None if they make too many."""
    lineages: dict[str, Lineage] = {}
    # A family's name is shorter than its copies', so it is met before the tables that refine them.
    for name in sorted(names, key=len):
        path = ("compute_units", name)
        if name in lineages:
            if "count" in tables[path]:
                faults.append(((*path, "count"), f"{name} is itself a copy, so it cannot have a count"))
            continue
        chain = _chain((path,), tables, faults)
        counted = _first_with("count", chain, tables)
        if counted is None:
            lineages[name] = Lineage(chain, None)
            continue
        count = tables[counted]["count"]
        if not UNIT.accepts("count", count, faults, counted):
            continue
        if len(lineages) + count > limits.MAX_UNITS:
            faults.append(((*counted, "count"), _TOO_MANY))
            return None
        for index in range(count):
            copy = f"{name}{index}"
            if copy in lineages:
                faults.append(((*counted, "count"), f"makes {copy}, which another count makes too"))
            copy_path = ("compute_units", copy)
            refined = _chain((copy_path, path), tables, faults) if copy_path in tables else chain
            lineages[copy] = Lineage(refined, index)
    return lineages


def _first_with(key: str, paths: tuple[KeyPath, ...], tables: dict[KeyPath, Tree]) -> KeyPath | None:
    for path in paths:
        if key in tables[path]:
            return path
    return None


def _fits_in_memory(lineages: dict[str, Lineage], tables: dict[KeyPath, Tree], faults: Faults) -> bool:
    """Whether each unit can have its own copy of what it inherits. If not, that is a fault."""
    weights = {path: limits.weight(table) for path, table in tables.items()}
    total = 0
    for lineage in lineages.values():
        total += sum(weights[path] for path in lineage.tables)
    if total > limits.MAX_RESULT:
        faults.append((("compute_units",), limits.TOO_LARGE))
        return False
    return True


def _in_written_order(lineages: dict[str, Lineage], written: list[str]) -> list[str]:
    """The names of the units in the order of their tables. A copy takes its family's place."""
    places: dict[KeyPath, int] = {("compute_units", name): place for place, name in enumerate(written)}

    def place_of(name: str) -> int:
        own_tables = [path for path in lineages[name].tables if path in places]
        return places[own_tables[-1]]

    return sorted(lineages, key=place_of)


def _shared_tables(tree: Tree, faults: Faults) -> dict[KeyPath, Tree]:
    """Take `[defaults]` and the templates out of `tree`."""
    found: dict[KeyPath, Any] = {}
    if "defaults" in tree:
        found[_DEFAULTS] = tree.pop("defaults")
    templates = tree.pop("templates", {})
    if type(templates) is dict:
        found |= {("templates", name): template for name, template in templates.items()}
    else:
        found[("templates",)] = templates
    faults += [(path, "must be a table") for path, table in found.items() if type(table) is not dict]
    return {path: _known_keys(table, path, faults) for path, table in found.items() if type(table) is dict}


def _known_keys(table: Tree, path: KeyPath, faults: Faults) -> Tree:
    """Unknown keys are reported where they are written, not in each unit that inherits them."""
    return {key: value for key, value in table.items() if key == BASE or UNIT.knows(key, path, faults)}


def _chain(own: tuple[KeyPath, ...], tables: dict[KeyPath, Tree], faults: Faults) -> tuple[KeyPath, ...]:
    """A unit's own tables, then the templates that they extend in turn, then `[defaults]`."""
    defaults = (_DEFAULTS,) if _DEFAULTS in tables else ()
    chain = list(own)
    child = _first_with("extends", own + defaults, tables)
    while child:
        name = tables[child]["extends"]
        if not UNIT.accepts("extends", name, faults, child):
            break
        parent = ("templates", name)
        if parent not in tables:
            known = [str(path[1]) for path in tables if path[0] == "templates"]
            faults.append(((*child, "extends"), unknown("template", name, known)))
            tables[child] = {"exec": FAILED, **tables[child]}  # the template may have held it
            break
        if parent in chain or len(chain) > limits.MAX_NESTING:
            faults.append(((*child, "extends"), f"templates extend one another in a cycle, through {name}"))
            break
        chain.append(parent)
        child = parent if "extends" in tables[parent] else None
    return (*chain, *defaults)


def _inherit(chain: tuple[KeyPath, ...], tables: dict[KeyPath, Tree]) -> Tree:
    unit: Tree = {}
    for path in reversed(chain):
        if path != _DEFAULTS:
            merge(unit, copied(tables[path]))
    if chain[-1] == _DEFAULTS:
        defaults = tables[_DEFAULTS]
        is_command = "command" in unit or ("exec" not in unit and "command" in defaults)
        skipped = EXEC_KEYS if is_command else COMMAND_KEYS
        unit = merge({key: copied(value) for key, value in defaults.items() if key not in skipped}, unit)
    unit.pop("extends", None)
    unit.pop("count", None)
    return unit
