"""A rootdir's recorded overrides, as a resync carries them over."""

from collections.abc import Collection, Mapping
from typing import Any

from milk_config import ConfigError, MilkPipesError
from milk_config.errors import unknown
from milk_config.layers import dotted_overrides, override_tree
from milk_config.resolve import evaluate
from milk_config.tree import MISSING, find, join_key, split_key
from milk_pipes.provision.drift import Sides
from milk_pipes.provision.rootdir import conf_folder
from milk_pipes.system.listener import Listener


def merged_overrides(
    recorded: Mapping[str, Any], added: Mapping[str, Any], unset: Collection[str]
) -> dict[str, Any]:
    kept = dict(recorded)
    for name in unset:
        (key,) = dotted_overrides(override_tree({name: 0}))
        under = [held for held in kept if f"{held}.".startswith(f"{key}.")]
        if not under:
            raise MilkPipesError(unknown("override", name, recorded))
        kept = {held: value for held, value in kept.items() if held not in under}
    return dotted_overrides(override_tree(kept, added))


def review_overrides(sides: Sides, overrides: Collection[str], listener: Listener) -> None:
    """An override wins over the files, which surprises whoever edits its key or deletes its unit."""
    if not overrides:
        return
    try:
        before = evaluate(conf_folder(sides.rootdir), {}, [], sides.kind_folders[-1:]).stack.merged
        after = evaluate(sides.confdir, {}, [], sides.kind_folders).stack.merged
    except ConfigError:
        return
    for key in overrides:
        path = split_key(key)
        is_deleted = find(before, path[:2]) is not MISSING and find(after, path[:2]) is MISSING
        if path[0] == "compute_units" and is_deleted:
            raise MilkPipesError(
                f"the confdir no longer has the unit {path[1]}, and the rootdir overrides it; "
                f"add --unset {join_key(path[:2])} to drop those overrides"
            )
        now = find(after, path)
        if now is not MISSING and repr(now) != repr(find(before, path)):
            listener.warning(
                f"the edit of {key} has no effect, since the rootdir overrides it; "
                f"`milk-pipes apply --unset {key}` drops the override"
            )
