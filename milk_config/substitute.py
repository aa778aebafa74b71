"""Replace every reference by its value, in dependency order."""

import re
from collections.abc import Mapping
from typing import Any

from milk_config import limits, references
from milk_config.errors import suggest
from milk_config.expand import Lineage
from milk_config.schema import UNSUBSTITUTED
from milk_config.tree import BASE, FAILED, Faults, KeyPath, Tree, copied, find, join_key, merge, plain_text

# The states of a slot. Not an enum: looking up its members would slow the loop in `settle`.
_NEW = "new"
_WAITING = "waiting"  # for the slots that it refers to
_DONE = "done"

_UNREFERABLE = ("hooks", "dataloads")


class _Slot:
    """Stands in the tree for a string until its references have been replaced."""

    __slots__ = ("holder", "key", "parent", "state", "text")

    def __init__(self, holder: Any, parent: KeyPath, key: str | int, text: str) -> None:
        self.holder = holder
        self.parent = parent
        self.key = key
        self.text = text
        self.state = _NEW

    @property
    def path(self) -> KeyPath:
        return (*self.parent, self.key)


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
        for slot in slots:
            if slot.key == BASE:
                _lay_over_base(slot.holder)
        return work.rename_links()
    except _TooLargeError:
        return None


def _lay_over_base(table: Tree) -> None:
    """Merge into `table`, in place, the table that its BASE has turned out to be."""
    base = table.pop(BASE)
    if type(base) is dict:
        whole = merge(copied(base), table)
        table.clear()
        table.update(whole)


def _collect(holder: Any, path: KeyPath, slots: list[_Slot]) -> None:
    """Put a slot in the place of each string that may hold a reference, and add it to `slots`."""
    is_table = type(holder) is dict
    items = holder.items() if is_table else enumerate(holder)
    for key, value in items:
        kind = type(value)
        if kind is str:
            if "{" in value or "<" in value or "}" in value:
                slot = _Slot(holder, path, key, value)
                holder[key] = slot
                slots.append(slot)
        elif kind is list or (kind is dict and is_table):  # tables in a list are left as written
            _collect(value, (*path, key), slots)


class _Substitution:
    def __init__(self, tree: Tree, lineages: Mapping[str, Lineage], faults: Faults) -> None:
        self.tree = tree
        self.lineages = lineages
        self.faults = faults
        self.room = limits.MAX_RESULT
        self.parsed: dict[str, list[str | references.Reference]] = {}
        self.measured: dict[int, tuple[int, int, Any]] = {}
        self.blockers: list[_Slot] = []  # the unsettled slots that the one in hand refers to

    def settle(self, slots: list[_Slot]) -> None:
        """Work through the slots on a stack of our own, since a chain may be of any length."""
        stack = slots[::-1]
        blockers = self.blockers
        while stack:
            slot = stack[-1]
            if slot.state == _DONE:
                stack.pop()
                continue
            slot.state = _WAITING
            try:
                value = self._evaluate(slot)
            except ValueError as error:
                self.faults.append((slot.path, str(error)))
                value = FAILED
                blockers.clear()
            if not blockers:
                slot.holder[slot.key] = value
                slot.state = _DONE
                stack.pop()
            elif waiting := [blocker for blocker in blockers if blocker.state == _WAITING]:
                self._fail_cycle(waiting[0], stack)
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
        names = [join_key(slot.path) for slot in cycle[:6]]
        route = " -> ".join([*names, "..." if len(cycle) > 6 else names[0]])
        for slot in cycle:
            self.faults.append((slot.path, f"references form a cycle: {route}"))
            slot.holder[slot.key] = FAILED
            slot.state = _DONE

    def _evaluate(self, slot: _Slot) -> Any:
        """The slot's value, which only counts if no blocker was met on the way."""
        pieces = self.parsed.get(slot.text)
        if pieces is None:
            pieces = references.parse(slot.text)
            self.parsed[slot.text] = pieces
        first = pieces[0]
        # A reference that stands alone, with no format, keeps the type of what it refers to.
        if len(pieces) == 1 and not isinstance(first, str) and first[1] is None:
            value = self._look_up(first[0], slot)
        else:
            value = self._interpolate(pieces, slot)
        kind = type(value)
        size = 0
        if kind is str:
            size = len(value)
        elif kind is dict or kind is list:
            size, depth = self._measure(value)
            if depth + len(slot.parent) > limits.MAX_NESTING:
                raise ValueError(f"nesting is deeper than the limit of {limits.MAX_NESTING}")
        if not self.blockers:
            self.room -= size
            if self.room < 0:
                self.faults.append((slot.path, limits.TOO_LARGE))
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
            elif type(value) is str and not spec:
                text += value
            else:
                text += _format(key, value, spec)
            if len(text) > limits.MAX_TEXT:
                raise ValueError(f"grows past the limit of {limits.MAX_TEXT // 2**10} KiB for one string")
        return FAILED if failed else text

    def _look_up(self, key: str, slot: _Slot) -> Any:
        """What `key` stands for in `slot`. If that is itself a slot, it is noted as a blocker."""
        if key == "index":
            return self._copy_number(slot)
        if key[:1] == ".":
            unit = find(self.tree, ("compute_units", _unit_of(slot, key)))
            if type(unit) is not dict:
                raise ValueError(f"{{{key}}} means something only inside a compute unit, which is a table")
            value = _descend(unit, key[1:], key)
        elif key.startswith(_UNREFERABLE) and key.partition(".")[0] in _UNREFERABLE:
            raise ValueError(f"{{{key}}}: hooks and dataloads cannot be referenced")
        else:
            value = _descend(self.tree, key, key)
        if type(value) is _Slot:
            self.blockers.append(value)
        return value

    def _copy_number(self, slot: _Slot) -> int:
        lineage = self.lineages.get(_unit_of(slot, "index"))
        if lineage is None or lineage.copy is None:
            raise ValueError("{index} means something only in a unit that has a count")
        return lineage.copy

    def _measure(self, value: Any) -> tuple[int, int]:
        """The weight and depth of a value, noting any slot in it as a blocker."""
        if type(value) is _Slot:
            self.blockers.append(value)
        if type(value) not in (dict, list):
            return limits.weight(value), 0
        if id(value) in self.measured:
            return self.measured[id(value)][:2]
        before = len(self.blockers)
        size = limits.VALUE_WEIGHT
        depth = 1
        items = value.values() if type(value) is dict else value
        for item in items:
            item_size, item_depth = self._measure(item)
            size += item_size
            depth = max(depth, item_depth + 1)
        if len(self.blockers) == before:
            self.measured[id(value)] = size, depth, value  # holding the value keeps its id its own
        return size, depth

    def rename_links(self) -> dict[KeyPath, KeyPath]:
        """Substitute the links' local names, which are keys. Returns where each is written."""
        written: dict[KeyPath, KeyPath] = {}
        linkages = self.tree.get("systemlinkage")
        if type(linkages) is dict:
            for mode, links in list(linkages.items()):
                if type(links) is dict:
                    written |= self._rename_linkage(mode, links)
        return written

    def _rename_linkage(self, mode: str, links: Tree) -> dict[KeyPath, KeyPath]:
        path = ("systemlinkage", mode)
        names = {local: local for local in links}
        slots: list[_Slot] = []
        _collect(names, path, slots)
        self.settle(slots)
        renamed: Tree = {}
        written: dict[KeyPath, KeyPath] = {}
        for local, name in names.items():
            if name is FAILED:
                continue
            if type(name) is not str:
                self.faults.append(((*path, local), f"stands for {name!r}, which is not a stream name"))
            elif name in renamed:
                self.faults.append(((*path, local), f"stands for {name!r}, which is linked twice"))
            else:
                renamed[name] = links[local]
                written[*path, name] = (*path, local)
        self.tree["systemlinkage"] = {**self.tree["systemlinkage"], mode: renamed}
        return written


def _unit_of(slot: _Slot, key: str) -> str:
    """The name of the unit that holds `slot`, for a `key` that needs one."""
    if len(slot.parent) < 2 or slot.parent[0] != "compute_units":
        raise ValueError(f"{{{key}}} means something only inside a compute unit")
    return str(slot.parent[1])


def _descend(table: Tree, rest: str, key: str) -> Any:
    """The value at the dotted path `rest`, or the slot or FAILED that is in the way. Errors name `key`."""
    while rest not in table:
        head, _, tail = rest.partition(".")
        value = table.get(head)
        if type(value) is dict:
            table = value
            rest = tail
        elif type(value) is _Slot or value is FAILED:
            return value
        elif type(table.get(BASE)) is dict:
            table = table[BASE]
        elif type(table.get(BASE)) is _Slot:
            return table[BASE]
        else:
            return _group(table, rest, key)
    return table[rest]


def _group(table: Tree, prefix: str, key: str) -> Tree:
    """The dotted FPS parameters under `prefix`, as the table they were written in."""
    group = {name[len(prefix) + 1 :]: value for name, value in table.items() if name.startswith(f"{prefix}.")}
    if not group:
        hint = suggest(prefix, table) or suggest(prefix.partition(".")[0], table)
        advice = hint or "; double braces to keep them as text"
        raise ValueError(f"refers to {{{key}}}, a missing key{advice}")
    return group


def _format(key: str, value: Any, spec: str | None) -> str:
    if type(value) in (dict, list):
        raise ValueError(f"{{{key}}} is a table or a list, which cannot be part of a text")
    if not spec:
        return plain_text(value)
    if any(len(digits) > 9 or int(digits) > limits.MAX_TEXT for digits in re.findall(r"\d+", spec)):
        raise ValueError(f"the format of {{{key}}} is wider than the limit of {limits.MAX_TEXT // 2**10} KiB")
    try:
        return format(value, spec)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"cannot format {{{key}:{spec}}}: {error}") from None
