"""From files to a configuration: merge, inherit, stamp out copies, substitute, drop, validate."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from milk_config import narrowing
from milk_config.errors import ConfigError
from milk_config.expand import Lineage, expand_units
from milk_config.layers import GENERIC, Stack, read_layers
from milk_config.layout import StrPath
from milk_config.model import Config, build_config
from milk_config.schema import IDENTITY_KEYS
from milk_config.substitute import substitute
from milk_config.tree import FAILED, Faults, KeyPath, Tree, find, flatten_parameters
from milk_config.validate import drop_disabled, validate

if TYPE_CHECKING:
    from milk_config.origins import Tracer


class Evaluation(NamedTuple):
    """A configuration that is substituted and not yet validated."""

    stack: Stack
    lineages: dict[str, Lineage]
    renamed: dict[KeyPath, KeyPath] | None  # None when the work stopped early

    def holds_text(self, path: KeyPath) -> bool:
        """Whether the result has text at `path`; for a template or a family, in a unit made from it."""
        paths = [path]
        for name, lineage in self.lineages.items():
            for table in lineage.tables:
                if path[: len(table)] == table:
                    paths.append(("compute_units", name, *path[len(table) :]))
        return any(isinstance(find(self.stack.merged, each), str) for each in paths)

    def tracer(self) -> "Tracer":
        from milk_config.origins import Tracer  # loads toml_rs, which only errors and origins need

        return Tracer(self.stack.layers, self.lineages, self.renamed or {})


def evaluate(
    directory: StrPath, overrides: Mapping[str, Any] | None, faults: Faults, kind_folders: Sequence[str] = ()
) -> Evaluation:
    return _evaluated(read_layers(directory, overrides, faults, kind_folders), faults)


def _evaluated(stack: Stack, faults: Faults) -> Evaluation:
    if not stack.complete:
        return Evaluation(stack, {}, None)
    stack.merged.setdefault("kind", GENERIC)
    lineages = expand_units(stack.merged, faults)
    return Evaluation(stack, lineages, substitute(stack.merged, lineages, faults))


def confresolve(
    directory: StrPath, overrides: Mapping[str, Any] | None = None, *, kind_folders: Sequence[str] = ()
) -> Config:
    """Resolve a confdir, or a rootdir with its recorded overrides, under `overrides` by dotted key.

    A confdir's kind is looked for on MILK_PIPES_KINDS, then in `kind_folders`.
    Raises one ConfigError that has a line for every invalid key.
    """
    faults: Faults = []
    result = evaluate(directory, overrides or {}, faults, kind_folders)
    tree = result.stack.merged
    if result.renamed is not None:
        flatten_parameters(tree, faults, layered=True)  # a reference may have brought in a table
        drop_disabled(tree)
        validate(tree, faults)
        if not faults:
            faults += _against_the_kind(result)
        if result.stack.overrides and not faults:
            faults += _against_the_files(directory, result, kind_folders)
    if faults:
        raise ConfigError(result.tracer().problems(faults))
    kind_file = next((layer.file for layer in result.stack.layers if layer.source == "kind"), None)
    return build_config(tree, kind_file, result.stack.overrides, result.tracer)


def sound_units(directory: StrPath) -> Config | None:
    """Of a configuration that does not resolve, the executables and parameters that have no fault."""
    faults: Faults = []
    try:
        result = evaluate(directory, {}, faults)
    except ConfigError:
        return None
    tree = result.stack.merged
    if result.renamed is None or type(tree.get("compute_units")) is not dict:
        return None
    drop_disabled(flatten_parameters(tree, faults, layered=True))
    validate(tree, faults)
    faulty = {path[:4] for path, _ in faults}
    units = {}
    for name, unit in tree["compute_units"].items():
        if sound := _sound_part(unit, ("compute_units", name), faulty):
            units[name] = sound
    identity = {"long_name": "", "name": "-", "loop_number": 0, "kind": GENERIC}
    return build_config({**identity, "compute_units": units}, None, {}, result.tracer)


def _sound_part(unit: Any, path: KeyPath, faulty: set[KeyPath]) -> Tree | None:
    """A unit's executable, and its parameters that have no fault. None if the unit itself has one."""
    if type(find(unit, ("exec",))) is not str:
        return None
    if faulty & {path, (*path, "exec"), (*path, "fps")}:
        return None
    fps = {}
    if type(unit.get("fps")) is dict:
        for key, value in unit["fps"].items():
            if value is not FAILED and (*path, "fps", key) not in faulty:
                fps[key] = value
    return {"exec": unit["exec"], "fps": fps}


def _against_the_kind(result: Evaluation) -> Faults:
    """Limits that the stronger layers have widened."""
    tree = narrowing.as_the_kind_limits_it(result.stack.layers)
    if tree is None:
        return []
    _evaluated(result.stack._replace(merged=tree), [])
    return narrowing.widened(tree, result.stack.merged, "the kind's", "a stronger layer")


def _against_the_files(directory: StrPath, result: Evaluation, kind_folders: Sequence[str]) -> Faults:
    """What the overrides may not do, even from afar through a variable or an include."""
    try:
        plain = evaluate(directory, None, [], kind_folders)
    except ConfigError:
        return []
    if plain.renamed is None:
        return []
    faults = narrowing.widened(plain.stack.merged, result.stack.merged, "the configured", "an override")
    for key in sorted(IDENTITY_KEYS):
        without_overrides = plain.stack.merged.get(key, FAILED)
        if without_overrides is not FAILED and without_overrides != result.stack.merged[key]:
            faults.append(((key,), "is an identity key, and an override changes it"))
    return faults
