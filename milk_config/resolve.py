"""From files to a configuration: merge, inherit, stamp out copies, substitute, drop, validate."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from milk_config.errors import ConfigError
from milk_config.expand import Lineage, expand_units
from milk_config.layers import GENERIC, Stack, read_layers
from milk_config.layout import StrPath, is_confdir
from milk_config.model import Config, build_config
from milk_config.schema import IDENTITY_KEYS
from milk_config.substitute import substitute
from milk_config.tree import FAILED, MISSING, Faults, KeyPath, find, flatten_parameters
from milk_config.validate import drop_disabled, validate

if TYPE_CHECKING:
    from milk_config.origins import Tracer


class Evaluation(NamedTuple):
    """A configuration that is substituted and not yet validated."""

    stack: Stack
    lineages: dict[str, Lineage]
    renamed: dict[KeyPath, KeyPath] | None  # None when the work stopped early

    def value_at(self, path: KeyPath) -> Any:
        """The value in the result, or else as written in a template or a family of units."""
        trees = (layer.tree([]) for layer in reversed(self.stack.layers))
        found = find(self.stack.merged, path)
        while found is MISSING and (tree := next(trees, None)) is not None:
            found = find(tree, path)
        return found

    def tracer(self) -> "Tracer":
        from milk_config.origins import Tracer

        return Tracer(self.stack.layers, self.lineages, self.renamed or {})


def evaluate(
    directory: StrPath, overrides: Mapping[str, Any], faults: Faults, kind_folders: Sequence[str] = ()
) -> Evaluation:
    stack = read_layers(directory, overrides, faults, kind_folders)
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
        flatten_parameters(tree, faults)  # a reference may have brought in a table
        drop_disabled(tree)
        validate(tree, faults)
        if overrides and not faults and is_confdir(directory):
            faults += _identity_changes(directory, result)
    if faults:
        tracer = result.tracer()
        raise ConfigError(tracer.problem(path, why) for path, why in dict.fromkeys(faults))
    kind_file = next((layer.file for layer in result.stack.layers if layer.source == "kind"), None)
    return build_config(tree, kind_file, result.stack.overrides, result.tracer)


def _identity_changes(directory: StrPath, result: Evaluation) -> Faults:
    """Identity keys that an override changes from afar, through a variable or an include."""
    with suppress(ConfigError):
        plain = evaluate(directory, {}, [])
        if plain.renamed is not None:
            return [
                ((key,), "is an identity key, and an override changes it")
                for key in sorted(IDENTITY_KEYS)
                if plain.stack.merged.get(key, FAILED) not in (FAILED, result.stack.merged[key])
            ]
    return []
