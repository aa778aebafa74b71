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
        self._lineages, self._renamed = lineages, renamed
        self._lines: dict[str | None, dict[KeyPath, int]] = {}

    def origin(self, path: KeyPath, value: Any) -> Origin:
        """The origin of the value at `path`; for a key that nothing sets, that of its table."""
        for candidate in self._candidates(self._renamed.get(path, path)):
            table = tuple(takewhile(lambda part: type(part) is str, candidate))
            holding = [(layer, tree) for layer, tree in self._layers if find(tree, table) is not MISSING]
            for layer, tree in holding[:1]:  # the strongest, also for a list's items: it replaced the others
                if (written := find(tree, candidate)) is not MISSING:
                    source = (
                        _SOURCE_OF_TABLE.get(candidate[0], "file") if layer.source == "file" else layer.source
                    )
                    line = self._line(layer, candidate)
                    named = () if path[0] in UNSUBSTITUTED else _references(written, path)
                    key = join_key(candidate)
                    return Origin(value, source, layer.file, line, key, written, tuple(dict.fromkeys(named)))
        return Origin(value, "default", None, None, join_key(path), value, ())

    def problems(self, faults: Iterable[tuple[KeyPath, str]]) -> list[Problem]:
        """A mistake in a template or a family is told once, and not for each unit that inherits it."""
        found: dict[object, Problem] = {}
        for path, why in faults:
            origin = self.origin(path := tuple(part for part in path if part != BASE), None)
            file = origin.file or ("override" if origin.source == "override" else "conf.toml")
            found.setdefault((origin.key, path[-1], why), Problem(join_key(path), why, file, origin.line))
        return list(found.values())

    def _candidates(self, path: KeyPath) -> Iterator[KeyPath]:
        """The paths at which the value may be written, the strongest first."""
        lineage = self._lineages.get(str(path[1])) if path[1:] and path[0] == "compute_units" else None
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
        return next((lines[path[:end]] for end in range(len(path), 0, -1) if path[:end] in lines), None)


def _references(written: Any, path: KeyPath) -> Iterator[str]:
    if isinstance(written, list):
        for item in written:
            yield from _references(item, path)
    elif isinstance(written, str):
        with suppress(ValueError):
            for piece in references.parse(written):
                if not isinstance(piece, str):
                    yield join_key(path[:2]) + piece[0] if piece[0].startswith(".") else piece[0]
