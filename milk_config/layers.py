"""The layers of a configuration, lowest first: the kind, the includes, conf.toml, the overrides."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from milk_config import layout, limits
from milk_config.errors import ConfigError, Problem, unknown
from milk_config.schema import IDENTITY_KEYS, TOP_LEVEL
from milk_config.tree import (
    Faults,
    KeyPath,
    Tree,
    canonical,
    copied,
    flatten_parameters,
    join_key,
    leaves,
    merge,
    split_key,
)

GENERIC = "generic"
_SCALARS = ("bool", "int", "float", "str", "date", "time", "datetime")


class Layer(NamedTuple):
    """One layer as it was read. Origins are worked out from this, later and only on request."""

    source: str  # "kind", "file" or "override"
    file: str | None
    content: str | Tree

    def tree(self, faults: Faults) -> Tree:
        """A fresh tree of this layer, for the caller to change."""
        if isinstance(self.content, str):
            return flatten_parameters(layout.parse_toml(self.content, str(self.file)), faults)
        return flatten_parameters(copied(self.content), faults)


class Stack(NamedTuple):
    layers: list[Layer]
    merged: Tree
    overrides: Tree
    complete: bool  # False when a layer is missing, which makes other faults mere echoes


def read_layers(
    directory: layout.StrPath,
    overrides: Mapping[str, Any] | None,
    faults: Faults,
    kind_folders: Sequence[str],
) -> Stack:
    """Read and merge the layers of a confdir, or of a rootdir with its recorded overrides.

    With None for `overrides`, the recorded ones are left out too.
    """
    if layout.is_rootdir(directory):
        conf = layout.rootdir_part(directory, "conf")
        kinds = [layout.rootdir_part(directory, "kind")]
        recorded = layout.read_provenance(directory)["overrides"]
    elif layout.is_confdir(directory):
        conf = os.fspath(directory)
        kinds = [folder for folder in os.environ.get("MILK_PIPES_KINDS", "").split(":") if folder]
        kinds += kind_folders
        recorded = {}
    else:
        why = "is not a confdir (no conf.toml) or a rootdir (no provenance.toml)"
        raise ConfigError([Problem(os.fspath(directory), why if os.path.exists(directory) else "not found")])

    overriding = {} if overrides is None else override_tree(recorded, overrides)
    main = Layer("file", layout.CONF_FILE, layout.read_text(f"{conf}/{layout.CONF_FILE}", layout.CONF_FILE))
    upper = [(layer, layer.tree(faults)) for layer in (main, Layer("override", None, overriding))]
    for key in IDENTITY_KEYS & set(overriding):
        faults.append(((key,), "is an identity key and cannot be overridden"))
    before = len(faults)
    read = _read_includes(conf, _topmost(upper, "includes", []), faults) + upper
    read = _read_kind(kinds, _topmost(read, "kind", GENERIC), faults) + read

    merged: Tree = {}
    for _, tree in read:
        merge(merged, tree)
    return Stack([layer for layer, _ in read], merged, overriding, complete=len(faults) == before)


def _topmost(read: list[tuple[Layer, Tree]], key: str, default: Any) -> Any:
    for _, tree in reversed(read):
        if key in tree:
            return tree[key]
    return default


def _read_includes(conf: str, includes: Any, faults: Faults) -> list[tuple[Layer, Tree]]:
    if not TOP_LEVEL.accepts("includes", includes, faults):
        return []
    read = []
    unreadable: list[Problem] = []
    for index, name in enumerate(includes):
        if why := _why_not_includable(conf, name):
            faults.append((("includes", index), why))
            continue
        label = os.path.normpath(name)
        try:
            layer = Layer("file", label, layout.read_text(os.path.join(conf, name), label))
            tree = layer.tree(faults)
        except ConfigError as error:
            unreadable += error.problems
            continue
        if "includes" in tree:
            del tree["includes"]
            faults.append((("includes", index), f"{name} has includes of its own; one level only"))
        read.append((layer, tree))
    if unreadable:
        raise ConfigError(unreadable)
    return read


def _why_not_includable(conf: str, name: str) -> str:
    path = os.path.join(conf, name)
    label = os.path.normpath(name)
    if not layout.stays_inside(name) or not _really_inside(path, conf):
        return f"{name} is outside the confdir"
    if not label.endswith(".toml") or label.startswith("data/"):
        return f"{name} is not a conf file: a *.toml outside data/"
    if not os.path.isfile(path):
        return f"{name} is not in the confdir"
    return ""


def _really_inside(path: str, folder: str) -> bool:
    return os.path.realpath(path).startswith(os.path.join(os.path.realpath(folder), ""))


def _read_kind(folders: list[str], kind: Any, faults: Faults) -> list[tuple[Layer, Tree]]:
    if kind == GENERIC or not TOP_LEVEL.accepts("kind", kind, faults):
        return []
    for folder in folders:
        path = os.path.abspath(os.path.join(folder, f"{kind}.toml"))
        if os.path.isfile(path):
            layer = Layer("kind", path, layout.read_text(path, path))
            tree = layer.tree(faults)
            for key in ("kind", "includes"):
                if key in tree:
                    faults.append((("kind",), f"{path} may not set {key}"))
            return [(layer, tree)]
    known = _kinds_in(folders)
    searched = ", ".join(folders) or "MILK_PIPES_KINDS, which is not set"
    faults.append((("kind",), f"looked for {kind}.toml in {searched}: {unknown('kind', kind, known)}"))
    return []


def _kinds_in(folders: list[str]) -> list[str]:
    kinds = [GENERIC]
    for folder in folders:
        if os.path.isdir(folder):
            kinds += [name.removesuffix(".toml") for name in os.listdir(folder) if name.endswith(".toml")]
    return kinds


def override_tree(*batches: Mapping[str, Any]) -> Tree:
    """Overrides by dotted key as one tree, each laid over those before it."""
    tree: Tree = {}
    for batch in batches:
        for key, value in batch.items():
            _add_override(tree, key, value)
    return tree


def _add_override(tree: Tree, key: str, value: Any) -> None:
    try:
        path = split_key(key)
        plain = _as_toml(value)
        if over := limits.exceeded(_under(path, plain)):
            raise ValueError(over)
    except (ValueError, RecursionError) as error:
        raise ConfigError([Problem(key, str(error), "override")]) from None
    for leaf_path, leaf in leaves(_under(path, plain)):
        merge(tree, _under(canonical(leaf_path), leaf))


def dotted_overrides(tree: Tree) -> dict[str, Any]:
    return {join_key(path): value for path, value in leaves(tree)}


def _under(path: KeyPath, value: Any) -> Any:
    for part in reversed(path):
        value = {part: value}
    return value


def _as_toml(value: Any) -> Any:
    """A value given from Python as the plain types that TOML has."""
    if isinstance(value, Mapping):
        return {str(key): _as_toml(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_toml(item) for item in value]
    if hasattr(value, "tolist"):  # numpy's numbers and arrays
        return _as_toml(value.tolist())
    if type(value).__name__ not in _SCALARS:
        raise ValueError(f"TOML has no value like {value!r}")
    return value.encode().decode() if isinstance(value, str) else value
