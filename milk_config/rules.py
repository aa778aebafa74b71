"""The vocabulary that conf.toml's keys are declared in. A rule checks a value and describes itself."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, Protocol

from milk_config.errors import suggest
from milk_config.tree import FAILED, Faults, KeyPath, Tree, toml_text

_REFERENCE = {"type": "string", "pattern": r"^(\{.+\}|<.+>)$"}
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}


class Rule(Protocol):
    def check(self, value: Any, path: KeyPath, faults: Faults) -> None: ...

    def json(self, substituted: bool) -> Tree:
        """JSON Schema for the value as it is written; if `substituted`, a reference may stand for it."""


def _refuse(value: Any, what: str, path: KeyPath, faults: Faults) -> None:
    if value is not FAILED:
        faults.append((path, f"must be {what}, not {_described(value)}"))


def _described(value: Any) -> str:
    if isinstance(value, dict):
        return "a table"
    if isinstance(value, list):
        return "a list"
    return toml_text(value)[:100]


def _or_reference(schema: Tree, substituted: bool) -> Tree:
    return {"anyOf": [schema, _REFERENCE]} if substituted else schema


class Value:
    """A single value of one of `types`, for which `test` holds."""

    def __init__(
        self, what: str, *types: type, test: Callable[[Any], object] | None = None, **schema: Any
    ) -> None:
        self.what = what
        self.types = types
        self.test = test
        self.schema = schema

    def holds(self, value: Any) -> bool:
        if type(value) not in self.types or (type(value) is str and "\0" in value):
            return False
        return self.test is None or bool(self.test(value))

    def check(self, value: Any, path: KeyPath, faults: Faults) -> None:
        if not self.holds(value):
            _refuse(value, self.what, path, faults)

    def json(self, substituted: bool) -> Tree:
        schema = {"type": [_JSON_TYPES[kind] for kind in self.types], **self.schema}
        takes_any_text = str in self.types and not self.schema  # and so a reference too
        return _or_reference(schema, substituted and not takes_any_text)


def matching(what: str, pattern: str) -> Value:
    return Value(what, str, test=lambda text: re.fullmatch(pattern, text))


def one_of(*choices: str) -> Value:
    return Value(f"one of {', '.join(choices)}", str, test=choices.__contains__, enum=list(choices))


def between(low: float, high: float, *types: type) -> Value:
    what = f"a {'number' if float in types else 'whole number'} from {low} to {high}"
    return Value(what, *types, test=lambda number: low <= number <= high, minimum=low, maximum=high)


class ListOf:
    def __init__(self, item: Rule, what: str = "a list", sizes: range = range(2**31)) -> None:
        self.item = item
        self.what = what
        self.sizes = sizes

    def check(self, value: Any, path: KeyPath, faults: Faults) -> None:
        if type(value) is not list:
            _refuse(value, self.what, path, faults)
        elif len(value) not in self.sizes:
            faults.append((path, f"must be {self.what}, not a list of {len(value)}"))
        else:
            for index, item in enumerate(value):
                self.item.check(item, (*path, index), faults)

    def json(self, substituted: bool) -> Tree:
        schema = {"type": "array", "items": self.item.json(substituted), "minItems": self.sizes.start}
        return _or_reference(schema, substituted)


class Bounds(ListOf):
    """[low, high]."""

    def __init__(self, number: Value) -> None:
        super().__init__(number, "a list of two numbers, [low, high]", range(2, 3))
        self.number = number

    def holds(self, value: Any) -> bool:
        return self._is_a_pair(value) and bool(value[0] <= value[1])

    def check(self, value: Any, path: KeyPath, faults: Faults) -> None:
        super().check(value, path, faults)
        if self._is_a_pair(value) and not self.holds(value):
            faults.append((path, f"must be [low, high], and {value[0]} is above {value[1]}"))

    def _is_a_pair(self, value: Any) -> bool:
        return type(value) is list and len(value) == 2 and all(map(self.number.holds, value))


class ByParameter:
    """A flat table with an item for each of some FPS parameters."""

    def __init__(self, name: Value, item: Rule) -> None:
        self.table = Named(name, item)

    def check(self, value: Any, path: KeyPath, faults: Faults) -> None:
        self.table.check(value, path, faults)

    def json(self, substituted: bool) -> Tree:
        item_or_group = {"anyOf": [self.table.item.json(substituted), {"type": "object"}]}
        return _or_reference({"type": "object", "additionalProperties": item_or_group}, substituted)


class Named:
    """A table whose keys the user chooses."""

    def __init__(self, name: Value, item: Rule) -> None:
        self.name = name
        self.item = item

    def check(self, value: Any, path: KeyPath, faults: Faults) -> None:
        if type(value) is not dict:
            _refuse(value, "a table", path, faults)
            return
        for key, item in value.items():
            if not self.name.holds(key):
                faults.append(((*path, key), f"the name must be {self.name.what}"))
            self.item.check(item, (*path, key), faults)

    def json(self, substituted: bool) -> Tree:
        schema = {"type": "object", "additionalProperties": self.item.json(substituted)}
        return _or_reference(schema, substituted)


class Table:
    """A closed set of keys, each with its rule and a line of help. A `literal` one takes no reference."""

    def __init__(
        self,
        keys: Mapping[str, tuple[Rule, str]],
        required: Collection[str] = (),
        literal: Collection[str] = (),
        variables: bool = False,
    ) -> None:
        self.keys = keys
        self.required = required
        self.literal = literal
        self.variables = variables

    def accepts(self, key: str, value: Any, faults: Faults, path: KeyPath = ()) -> bool:
        """Check one key's value, and say whether it passed."""
        before = len(faults)
        rule, _ = self.keys[key]
        rule.check(value, (*path, key), faults)
        return len(faults) == before

    def knows(self, key: str, path: KeyPath, faults: Faults) -> bool:
        """Whether `key` belongs in this table. One that does not is a fault."""
        if key in self.keys or (self.variables and key.startswith("_")):
            return True
        hint = suggest(key, self.keys)
        if not hint and self.variables and not path:
            hint = "; a variable of your own begins with _"
        faults.append(((*path, key), f"unknown key{hint}"))
        return False

    def check(self, value: Any, path: KeyPath, faults: Faults) -> None:
        if type(value) is not dict:
            _refuse(value, "a table", path, faults)
            return
        for key, item in value.items():
            if key in self.keys:
                rule, _ = self.keys[key]
                rule.check(item, (*path, key), faults)
            else:
                self.knows(key, path, faults)
        for key in self.required:
            if key not in value:
                faults.append(((*path, key), "is required"))

    def json(self, substituted: bool) -> Tree:
        keys = {
            key: {"description": about, **rule.json(substituted and key not in self.literal)}
            for key, (rule, about) in self.keys.items()
        }
        schema = {"type": "object", "properties": keys, "additionalProperties": False}
        if self.variables:
            schema["patternProperties"] = {"^_": {"description": "a variable, for references"}}
        if not substituted:  # elsewhere another layer may supply the key
            schema["required"] = list(self.required)
        return schema


class ListOrTable:
    def __init__(self, as_list: Rule, as_table: Rule) -> None:
        self.as_list = as_list
        self.as_table = as_table

    def check(self, value: Any, path: KeyPath, faults: Faults) -> None:
        rule = self.as_table if type(value) is dict else self.as_list
        rule.check(value, path, faults)

    def json(self, substituted: bool) -> Tree:
        return {"anyOf": [self.as_list.json(substituted), self.as_table.json(substituted)]}


class Parameters:
    """A flat table of FPS parameters: any name is open, but those under `procinfo`."""

    def __init__(self, name: Value, value: Value, procinfo: Table) -> None:
        self.name = name
        self.value = value
        self.procinfo = procinfo
        self._open_names: set[str] = set()  # units share most names, and matching each is slow

    def check(self, value: Any, path: KeyPath, faults: Faults) -> None:
        if type(value) is not dict:
            _refuse(value, "a table", path, faults)
            return
        open_names = self._open_names
        types = self.value.types
        for key, item in value.items():
            if key in open_names and type(item) in types:
                continue
            group, _, field = key.partition(".")
            if group == "procinfo" and field in self.procinfo.keys:
                rule, _ = self.procinfo.keys[field]
                rule.check(item, (*path, key), faults)
            elif key == "procinfo":
                _refuse(item, "a table", (*path, key), faults)
            elif group == "procinfo":
                faults.append(((*path, key), f"unknown procinfo field{suggest(field, self.procinfo.keys)}"))
            elif not self.name.holds(key):
                faults.append(((*path, key), f"the name must be {self.name.what}"))
            else:
                open_names.add(key)
                self.value.check(item, (*path, key), faults)

    def json(self, substituted: bool) -> Tree:
        procinfo = _or_reference(self.procinfo.json(substituted), substituted)
        other = {"type": [*self.value.json(False)["type"], "object"]}
        schema = {"type": "object", "properties": {"procinfo": procinfo}, "additionalProperties": other}
        return _or_reference(schema, substituted)
