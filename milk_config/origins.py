"""Where each value came from. Nothing here runs until an origin or an error is asked for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from milk_config import references
from milk_config.errors import Problem
from milk_config.expand import Lineage
from milk_config.layers import Layer
from milk_config.positions import key_lines
from milk_config.schema import UNSUBSTITUTED
from milk_config.tree import BASE, MISSING, KeyPath, find, join_key

_SOURCE_OF_TABLE: dict[str | int, str] = {"defaults": "default", "templates": "template"}


@dataclass(frozen=True)
class Origin:
    value: Any
    source: str  # "file", "kind", "default", "template" or "override"
    file: str | None
    line: int | None
    key: str  # as written: a template's key, for an inherited value
    written: Any  # before substitution
    references: tuple[str, ...]  # the keys it was substituted from


class Tracer:
    """Follows a key of the result back through renaming, inheritance and the layers."""

    def __init__(
        self, layers: Sequence[Layer], lineages: Mapping[str, Lineage], renamed: Mapping[KeyPath, KeyPath]
    ) -> None:
        self._layers = [(layer, layer.tree([])) for layer in reversed(layers)]
        self._lineages = lineages
        self._renamed = renamed
        self._lines: dict[str | None, dict[KeyPath, int]] = {}

    def origin(self, path: KeyPath, value: Any) -> Origin:
        """The origin of the value at `path`; for a key that nothing sets, that of its table."""
        for candidate in self._candidates(self._renamed.get(path, path)):
            layer, written = self._written_at(candidate)
            if layer is None or written is MISSING:
                continue
            named = () if path[0] in UNSUBSTITUTED else _references(written, path)
            return Origin(
                value=value,
                source=_source(layer, candidate),
                file=layer.file,
                line=self._line(layer, candidate),
                key=join_key(candidate),
                written=written,
                references=tuple(dict.fromkeys(named)),
            )
        return Origin(value, "default", None, None, join_key(path), value, ())

    def _written_at(self, path: KeyPath) -> tuple[Layer | None, Any]:
        """The strongest layer that sets `path`, and what it has there, which may be MISSING.

        For an item of a list that is the strongest layer with the list, since it replaced the others.
        """
        up_to_a_list = tuple(takewhile(lambda part: type(part) is str, path))
        for layer, tree in self._layers:
            if find(tree, up_to_a_list) is not MISSING:
                return layer, find(tree, path)
        return None, MISSING

    def problems(self, faults: Iterable[tuple[KeyPath, str]]) -> list[Problem]:
        """A mistake in a template or a family is told once, and not for each unit that inherits it."""
        found: dict[object, Problem] = {}
        for raw_path, why in faults:
            path = tuple(part for part in raw_path if part != BASE)
            origin = self.origin(path, None)
            file = origin.file or ("override" if origin.source == "override" else "conf.toml")
            found.setdefault((origin.key, path[-1], why), Problem(join_key(path), why, file, origin.line))
        return list(found.values())

    def _candidates(self, path: KeyPath) -> Iterator[KeyPath]:
        """The paths at which the value may be written, the strongest first."""
        lineage = None
        if len(path) >= 2 and path[0] == "compute_units":
            lineage = self._lineages.get(str(path[1]))
        while path:
            if lineage and len(path) >= 2:
                yield from ((*table, *path[2:]) for table in lineage.tables)
            else:
                yield path
            # A table may have come whole from one reference, such as `procinfo = "{_fast}"`.
            group, dot, _ = str(path[-1]).rpartition(".")
            path = (*path[:-1], group) if dot else path[:-1]

    def _line(self, layer: Layer, path: KeyPath) -> int | None:
        if not isinstance(layer.content, str):
            return None
        if layer.file not in self._lines:
            self._lines[layer.file] = key_lines(layer.content)
        lines = self._lines[layer.file]
        while path:
            if path in lines:
                return lines[path]
            path = path[:-1]
        return None


def _source(layer: Layer, path: KeyPath) -> str:
    if layer.source == "file":
        return _SOURCE_OF_TABLE.get(path[0], "file")
    return layer.source


def _references(written: Any, path: KeyPath) -> Iterator[str]:
    if isinstance(written, list):
        for item in written:
            yield from _references(item, path)
    elif isinstance(written, str):
        with suppress(ValueError):
            for piece in references.parse(written):
                if not isinstance(piece, str):
                    key, _ = piece
                    yield join_key(path[:2]) + key if key.startswith(".") else key
