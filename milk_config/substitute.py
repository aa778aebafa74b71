"""Replace every reference by its value, in dependency order."""

import re
from collections.abc import Mapping
from typing import Any

from milk_config import limits, references
from milk_config.errors import suggest
from milk_config.expand import Lineage
from milk_config.schema import UNSUBSTITUTED
from milk_config.tree import BASE, FAILED, MISSING, Faults, KeyPath, Tree, copied, join_key, merge

_NEW, _WAITING, _DONE = range(3)


class _Slot:
    """Stands in the tree for a string until its references have been replaced."""

    __slots__ = ("holder", "key", "parent", "state", "text")

    def __init__(self, holder: Any, parent: KeyPath, key: str | int, text: str) -> None:
        self.holder, self.parent, self.key, self.text, self.state = holder, parent, key, text, _NEW


class _TooLargeError(Exception):
    pass


def substitute(tree: Tree, lineages: Mapping[str, Lineage], faults: Faults) -> dict[KeyPath, KeyPath] | None:
    """Substitute `tree` in place. A value that fails becomes FAILED, with a fault that says why.

    Returns the path at which each renamed link is written, or None if the result grew too large.
    """
    work = _Substitution(tree, lineages, faults)
    slots: list[_Slot] = []
    kept = {key: tree.pop(key) for key in UNSUBSTITUTED if key in tree}
    _collect(tree, (), slots)
    tree |= kept
    try:
        work.settle(slots)
        for slot in (slot for slot in slots if slot.key == BASE):
            if type(base := slot.holder.pop(BASE)) is dict:
                whole = merge(copied(base), slot.holder)
                slot.holder.clear()
                slot.holder |= whole
        return work.rename_links()
    except _TooLargeError:
        return None


def _collect(holder: Any, path: KeyPath, slots: list[_Slot]) -> None:
    is_table = type(holder) is dict
    for key, value in holder.items() if is_table else enumerate(holder):
        kind = type(value)
        if kind is str:
            if "{" in value or "<" in value or "}" in value:
                holder[key] = slot = _Slot(holder, path, key, value)
                slots.append(slot)
        elif kind is list or (kind is dict and is_table):  # tables in a list are left as written
            _collect(value, (*path, key), slots)


class _Substitution:
    def __init__(self, tree: Tree, lineages: Mapping[str, Lineage], faults: Faults) -> None:
        self.tree, self.lineages, self.faults = tree, lineages, faults
        self.room = limits.MAX_RESULT
        self.parsed: dict[str, list[str | references.Reference]] = {}
        self.measured: dict[int, tuple[int, int, Any]] = {}
        self.blockers: list[_Slot] = []

    def settle(self, slots: list[_Slot]) -> None:
        """Work through the slots on a stack of our own, since a chain may be of any length."""
        stack, blockers = slots[::-1], self.blockers
        while stack:
            slot = stack[-1]
            if slot.state == _DONE:
                stack.pop()
                continue
            slot.state = _WAITING
            try:
                value = self._evaluate(slot)
            except ValueError as error:
                self.faults.append(((*slot.parent, slot.key), str(error)))
                value = FAILED
                blockers.clear()
            if not blockers:
                slot.holder[slot.key], slot.state = value, _DONE
                stack.pop()
            elif looped := next((blocker for blocker in blockers if blocker.state == _WAITING), None):
                self._fail_cycle(looped, stack)
            else:
                stack += blockers
            blockers.clear()

    def _fail_cycle(self, first: _Slot, stack: list[_Slot]) -> None:
        members: dict[_Slot, None] = {}
        for slot in reversed(stack):
            if slot.state == _WAITING:
                members[slot] = None
            if slot is first:
                break
        cycle = list(members)[::-1]
        names = [join_key((*slot.parent, slot.key)) for slot in cycle[:6]]
        route = " -> ".join([*names, "..." if len(cycle) > 6 else names[0]])
        for slot in cycle:
            self.faults.append(((*slot.parent, slot.key), f"references form a cycle: {route}"))
            slot.holder[slot.key], slot.state = FAILED, _DONE

    def _evaluate(self, slot: _Slot) -> Any:
        """The slot's value, which only counts if no blocker was met on the way."""
        pieces = self.parsed.get(slot.text)
        if pieces is None:
            pieces = self.parsed[slot.text] = references.parse(slot.text)
        if len(pieces) == 1 and not isinstance(only := pieces[0], str) and only[1] is None:
            value = self._look_up(only[0], slot)
        else:
            value = self._interpolate(pieces, slot)
        kind, size = type(value), 0
        if kind is str:
            size = len(value)
        elif kind is dict or kind is list:
            size, depth = self._measure(value)
            if depth + len(slot.parent) > limits.MAX_NESTING:
                raise ValueError(f"nesting is deeper than the limit of {limits.MAX_NESTING}")
        if not self.blockers:
            self.room -= size
            if self.room < 0:
                self.faults.append(((*slot.parent, slot.key), limits.TOO_LARGE))
                raise _TooLargeError
        return value

    def _interpolate(self, pieces: list[str | references.Reference], slot: _Slot) -> Any:
        text = ""
        failed = False
        for piece in pieces:
            if isinstance(piece, str):
                text += piece
                continue
            key, spec = piece
            value = self._look_up(key, slot)
            if value is FAILED or type(value) is _Slot:
                failed = True
            else:
                text += value if type(value) is str and not spec else _format(key, value, spec)
            if len(text) > limits.MAX_TEXT:
                raise ValueError(f"grows past the limit of {limits.MAX_TEXT // 2**10} KiB for one string")
        return FAILED if failed else text

    def _look_up(self, key: str, slot: _Slot) -> Any:
        table, rest = self.tree, key
        if key == "index" or key[:1] == ".":
            if len(slot.parent) < 2 or slot.parent[0] != "compute_units":
                raise ValueError(f"{{{key}}} means something only inside a compute unit")
            unit = str(slot.parent[1])
            if key != "index":
                table, rest = self.tree["compute_units"][unit], key[1:]
            elif unit in self.lineages and self.lineages[unit].copy is not None:
                return self.lineages[unit].copy
            else:
                raise ValueError("{index} means something only in a unit that has a count")
        elif key.startswith(("hooks", "dataloads")) and key.partition(".")[0] in ("hooks", "dataloads"):
            raise ValueError(f"{{{key}}}: hooks and dataloads cannot be referenced")
        while (value := table.get(rest, MISSING)) is MISSING:
            head, _, tail = rest.partition(".")
            value = table.get(head, MISSING)
            if type(value) is dict:
                table, rest = value, tail
            elif type(value) is _Slot or value is FAILED:
                break
            elif BASE in table and type(table[BASE]) is dict:
                table = table[BASE]
            elif BASE in table and type(value := table[BASE]) is _Slot:
                break
            else:
                return _group(table, rest, key)
        if type(value) is _Slot:
            self.blockers.append(value)
        return value

    def _measure(self, value: Any) -> tuple[int, int]:
        """The weight and depth of a value, noting any slot in it as a blocker."""
        if type(value) is _Slot:
            self.blockers.append(value)
        if type(value) not in (dict, list):
            return limits.weight(value), 0
        if id(value) in self.measured:
            return self.measured[id(value)][:2]
        before = len(self.blockers)
        parts = [self._measure(item) for item in (value.values() if type(value) is dict else value)]
        size = limits.VALUE_WEIGHT + sum(part[0] for part in parts)
        depth = 1 + max((part[1] for part in parts), default=0)
        if len(self.blockers) == before:
            self.measured[id(value)] = size, depth, value  # holding the value keeps its id its own
        return size, depth

    def rename_links(self) -> dict[KeyPath, KeyPath]:
        written: dict[KeyPath, KeyPath] = {}
        linkages = self.tree.get("systemlinkage")
        for mode, links in list(linkages.items()) if type(linkages) is dict else ():
            if type(links) is not dict:
                continue
            path, names = ("systemlinkage", mode), {local: local for local in links}
            slots: list[_Slot] = []
            _collect(names, path, slots)
            self.settle(slots)
            self.tree["systemlinkage"] = {**self.tree["systemlinkage"], mode: (renamed := {})}
            for local, name in names.items():
                if name is FAILED:
                    continue
                if type(name) is not str or name in renamed:
                    why = "is linked twice" if type(name) is str else "is not a stream name"
                    self.faults.append(((*path, local), f"stands for {name!r}, which {why}"))
                    continue
                renamed[name] = links[local]
                written[*path, name] = (*path, local)
        return written


def _group(table: Tree, prefix: str, key: str) -> Tree:
    """The dotted FPS parameters under `prefix`, as the table they were written in."""
    group = {name[len(prefix) + 1 :]: value for name, value in table.items() if name.startswith(f"{prefix}.")}
    if not group:
        hint = suggest(prefix, table) or suggest(prefix.partition(".")[0], table)
        raise ValueError(
            f"refers to {{{key}}}, a missing key{hint or '; double braces to keep them as text'}"
        )
    return group


def _format(key: str, value: Any, spec: str | None) -> str:
    if type(value) in (dict, list):
        raise ValueError(f"{{{key}}} is a table or a list, which cannot be part of a text")
    if not spec:
        return str(value).lower() if type(value) is bool else str(value)
    if any(len(digits) > 9 or int(digits) > limits.MAX_TEXT for digits in re.findall(r"\d+", spec)):
        raise ValueError(f"the format of {{{key}}} is wider than the limit of {limits.MAX_TEXT // 2**10} KiB")
    try:
        return format(value, spec)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"cannot format {{{key}:{spec}}}: {error}") from None
