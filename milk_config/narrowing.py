"""Limits may only be narrowed: a kind's by any stronger layer, and all of them by an override."""

from collections.abc import Sequence
from typing import Any

from milk_config.layers import Layer
from milk_config.schema import LIMITS
from milk_config.terms import Limits
from milk_config.tree import MISSING, Faults, KeyPath, Tree, find, flatten_parameters, merge


def as_the_kind_limits_it(layers: Sequence[Layer]) -> Tree | None:
    """The layers merged with the kind on top, and with no limits but its own. None if it sets none."""
    kind, *stronger = layers
    if kind.source != "kind" or "limits" not in kind.content:
        return None
    merged: Tree = {}
    for layer in stronger:
        merge(merged, layer.tree([]))
    for table in _tables_that_take_limits(merged).values():
        table.pop("limits", None)
    return merge(merged, kind.tree([]))


def widened(weaker: Tree, result: Tree, whose: str, by_whom: str) -> Faults:
    """The limits of `weaker` that `result` has widened or lost. Both are substituted."""
    kept = _limits_in(result)
    faults: Faults = []
    for path, limits in _limits_in(flatten_parameters(weaker, [], layered=True)).items():
        if path[0] == "compute_units" and find(result, path[:2]) is MISSING:
            continue  # the unit is left out
        if path not in kept or not limits.contain(kept[path]):
            faults.append(
                (path, f"{whose} limits are {limits}, and {by_whom} may narrow them but not widen them")
            )
    return faults


def _tables_that_take_limits(tree: Tree) -> dict[KeyPath, Tree]:
    found: dict[KeyPath, object] = {("defaults",): tree.get("defaults")}
    for group in ("templates", "compute_units", "streams"):
        if type(tree.get(group)) is dict:
            found |= {(group, name): table for name, table in tree[group].items()}
    return {path: table for path, table in found.items() if type(table) is dict}


def _limits_in(tree: Tree) -> dict[KeyPath, Limits]:
    """Those that are well formed. A stream has one pair, and a unit a table of them."""
    pairs: dict[KeyPath, Any] = {}
    for path, table in _tables_that_take_limits(tree).items():
        held = table.get("limits")
        if type(held) is dict:
            pairs |= {(*path, "limits", key): pair for key, pair in held.items()}
        elif held:
            pairs[*path, "limits"] = held
    return {path: Limits(*pair) for path, pair in pairs.items() if LIMITS.holds(pair)}
