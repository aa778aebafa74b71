"""Inheritance and copies: `[defaults]`, templates and `count` become plain units."""

from typing import Any, NamedTuple

from milk_config import limits
from milk_config.errors import unknown
from milk_config.schema import UNIT
from milk_config.tree import BASE, FAILED, Faults, KeyPath, Tree, copied, merge

_DEFAULTS: KeyPath = ("defaults",)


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
        return _too_many(tree, ("compute_units",), faults)
    if not tables and not any(type(u) is dict and ("count" in u or "extends" in u) for u in units.values()):
        return {}
    own = {name: _known_keys(unit, ("compute_units", name), faults) for name, unit in units.items()}
    tables |= {("compute_units", name): unit for name, unit in own.items() if type(unit) is dict}

    lineages: dict[str, Lineage] = {}
    # A family's name is shorter than its copies', so it is met before the tables that refine them.
    for name in sorted((name for name in own if type(own[name]) is dict), key=len):
        path = ("compute_units", name)
        if name in lineages:
            if "count" in own[name]:
                faults.append(((*path, "count"), f"{name} is itself a copy, so it cannot have a count"))
            continue
        chain = _chain((path,), tables, faults)
        counted = next((table for table in chain if "count" in tables[table]), None)
        if counted is None:
            lineages[name] = Lineage(chain, None)
        elif UNIT.accepts("count", tables[counted]["count"], faults, counted):
            if len(lineages) + tables[counted]["count"] > limits.MAX_UNITS:
                return _too_many(tree, (*counted, "count"), faults)
            for index in range(tables[counted]["count"]):
                copy = ("compute_units", f"{name}{index}")
                if copy[1] in lineages:
                    faults.append(((*counted, "count"), f"makes {copy[1]}, which another count makes too"))
                refined = _chain((copy, path), tables, faults) if copy in tables else chain
                lineages[copy[1]] = Lineage(refined, index)

    weights = {path: limits.weight(table) for path, table in tables.items()}
    if sum(weights[path] for lineage in lineages.values() for path in lineage.tables) > limits.MAX_RESULT:
        faults.append((("compute_units",), limits.TOO_LARGE))
        tree["compute_units"] = FAILED
        return {}
    position = {("compute_units", name): place for place, name in enumerate(units)}
    written = {
        name: [position[t] for t in line.tables if t in position][-1] for name, line in lineages.items()
    }
    tree["compute_units"] = {
        **{
            name: _inherit(lineages[name].tables, tables)
            for name in sorted(lineages, key=written.__getitem__)
        },
        **{name: unit for name, unit in own.items() if type(unit) is not dict},
    }
    return lineages


def _too_many(tree: Tree, path: KeyPath, faults: Faults) -> dict[str, Lineage]:
    faults.append((path, f"makes more than the limit of {limits.MAX_UNITS} units"))
    tree["compute_units"] = FAILED
    return {}


def _shared_tables(tree: Tree, faults: Faults) -> dict[KeyPath, Tree]:
    """Take `[defaults]` and the templates out of `tree`."""
    found: dict[KeyPath, Any] = {_DEFAULTS: tree.pop("defaults")} if "defaults" in tree else {}
    templates = tree.pop("templates", {})
    if type(templates) is dict:
        found |= {("templates", name): template for name, template in templates.items()}
    else:
        found["templates",] = templates
    faults += [(path, "must be a table") for path, table in found.items() if type(table) is not dict]
    return {path: _known_keys(table, path, faults) for path, table in found.items() if type(table) is dict}


def _known_keys(table: Any, path: KeyPath, faults: Faults) -> Any:
    """Unknown keys are reported where they are written, not in each unit that inherits them."""
    if type(table) is not dict:
        return table
    return {key: value for key, value in table.items() if key == BASE or UNIT.knows(key, path, faults)}


def _chain(own: tuple[KeyPath, ...], tables: dict[KeyPath, Tree], faults: Faults) -> tuple[KeyPath, ...]:
    """A unit's own tables, then the templates that they extend in turn, then `[defaults]`."""
    defaults = (_DEFAULTS,) if _DEFAULTS in tables else ()
    chain = list(own)
    child = next((path for path in (*own, *defaults) if "extends" in tables[path]), None)
    while child and UNIT.accepts("extends", name := tables[child]["extends"], faults, child):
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
        skipped = ("exec", "fps", "switches") if is_command else ("command", "secrets")
        unit = merge({key: copied(value) for key, value in defaults.items() if key not in skipped}, unit)
    unit.pop("extends", None)
    unit.pop("count", None)
    return unit
