"""Trees of TOML values and the dotted keys that address them.

Tables of FPS parameters are held flat (`{"procinfo.enabled": True}`), so that a parameter is
one key however it was spelled. Every other table is nested as TOML has it.
"""

import re
from collections.abc import Iterator
from typing import Any

import tomli
import tomli_w

Tree = dict[str, Any]
KeyPath = tuple[str | int, ...]
Faults = list[tuple[KeyPath, str]]  # problems whose file and line have not been looked up yet

MISSING: Any = object()
FAILED: Any = object()  # stands for a value whose fault is already reported
BASE = "\0"  # until substitution, the key of the reference that a table was laid over

# One part of a dotted key, with the dot after it; or else a character that cannot be in one.
_KEY_PART = r"""\s*("(?:[^"\\]|\\.)*"|'[^']*'|[^."']+)\s*(?:\.(?!$)|$)|(.)"""
_LONE_REFERENCE = r"\{[^{}]+\}|<[^<>]+>"

# The tables whose keys are FPS parameters. None stands for any key.
_PARAMETER_TABLES = (
    ("compute_units", None, "fps"),
    ("templates", None, "fps"),
    ("defaults", "fps"),
    ("compute_units", None, "limits"),
    ("templates", None, "limits"),
    ("defaults", "limits"),
    ("modes", None, None),
)


def _parameter_depth(path: KeyPath) -> int:
    """How many parts of `path` lead to a table of FPS parameters; 0 if it enters none."""
    for pattern in _PARAMETER_TABLES:
        if len(path) > len(pattern) and _begins_with(path, pattern):
            return len(pattern)
    return 0


def _begins_with(path: KeyPath, pattern: tuple[str | None, ...]) -> bool:
    return all(wanted in (None, part) for wanted, part in zip(pattern, path, strict=False))


def canonical(path: KeyPath) -> KeyPath:
    """`path` with the name of an FPS parameter as one part."""
    depth = _parameter_depth(path)
    if not depth:
        return path
    name = ".".join(map(str, path[depth:]))
    return (*path[:depth], name)


def split_key(dotted: str) -> KeyPath:
    """The parts of a dotted key. A part that holds a dot is quoted, as in TOML."""
    parts = re.findall(_KEY_PART, dotted, re.S)
    if not parts or any(stray or not part.strip() for part, stray in parts):
        raise ValueError("not a dotted key")
    return canonical(tuple(_unquoted(part) for part, _ in parts))


def _unquoted(part: str) -> str:
    if part.startswith(('"', "'")):
        return str(tomli.loads(f"k={part}")["k"])
    return part.strip()


def join_key(path: KeyPath) -> str:
    """The dotted key that `split_key` reads back as `path`; list items show as `[0]`."""
    if depth := _parameter_depth(path):
        parameter = str(path[depth]).split(".")
        path = (*path[:depth], *parameter, *path[depth + 1 :])
    text = ""
    for part in path:
        if isinstance(part, int):
            text += f"[{part}]"
        elif re.fullmatch(r"""[^."'\s=\x00-\x1f]+""", part):
            text += f".{part}"
        else:
            text += f".{toml_text(part)}"
    return text.removeprefix(".")


def toml_text(value: Any) -> str:
    """A value as TOML, on one line."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml_text, value))}]"
    if isinstance(value, dict):
        pairs = [f"{join_key((key,))} = {toml_text(item)}" for key, item in value.items()]
        return "{" + ", ".join(pairs) + "}"
    return tomli_w.dumps({"k": value}).removeprefix("k = ").removesuffix("\n")


def plain_text(value: Any) -> str:
    """A single value as part of a text: unquoted, with true and false as TOML spells them."""
    return str(value).lower() if type(value) is bool else str(value)


def find(tree: Any, path: KeyPath) -> Any:
    """The value at `path`, or MISSING."""
    for part in path:
        if isinstance(tree, dict):
            tree = tree.get(part, MISSING)
        elif isinstance(tree, list) and isinstance(part, int) and part < len(tree):
            tree = tree[part]
        else:
            return MISSING
    return tree


def leaves(tree: Tree, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Every value that is not a table with keys in it. A list is one value."""
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, (*path, key))
        else:
            yield (*path, key), value


def copied(value: Any) -> Any:
    if type(value) is dict:
        return {key: copied(item) for key, item in value.items()}
    return [copied(item) for item in value] if type(value) is list else value


def merge(lower: Tree, higher: Tree) -> Tree:
    """Lay `higher` over `lower`, in place: tables merge key by key, anything else replaces."""
    for key, value in higher.items():
        if type(value) is not dict:
            lower[key] = value
            continue
        held = lower.get(key)
        if type(held) is dict:
            merge(held, value)
        elif type(held) is str and re.fullmatch(_LONE_REFERENCE, held):
            lower[key] = {BASE: held, **value}  # it may stand for a table
        else:
            lower[key] = value
    return lower


def _parameter_tables(tree: Tree) -> Iterator[tuple[Tree, str, KeyPath]]:
    """Each table of FPS parameters: the table that holds it, its key there, and its path."""
    for pattern in _PARAMETER_TABLES:
        found = _tables_in([(tree, ())], pattern[0])
        for part in pattern[1:]:
            found = _tables_in([(holder[key], path) for holder, key, path in found], part)
        yield from found


def _tables_in(holders: list[tuple[Tree, KeyPath]], wanted: str | None) -> list[tuple[Tree, str, KeyPath]]:
    """The tables directly inside `holders`: the ones called `wanted`, or for None all of them."""
    found = []
    for holder, path in holders:
        keys = holder if wanted is None else (wanted,)
        for key in keys:
            if type(holder.get(key)) is dict:
                found.append((holder, key, (*path, key)))
    return found


def flatten_parameters(tree: Tree, faults: Faults, layered: bool = False) -> Tree:
    """Give every FPS parameter of `tree` its dotted name, in place.

    In a tree that is `layered`, a parameter refines the table that a reference brought in before it.
    """
    for holder, key, path in _parameter_tables(tree):
        if dict in map(type, holder[key].values()):
            holder[key] = _flatten(holder[key], "", {}, path, faults, layered)
    return tree


def _flatten(
    table: Tree, prefix: str, flat: Tree, path: KeyPath, faults: Faults, refines: bool = False
) -> Tree:
    for key, value in table.items():
        name = prefix + key
        if type(value) is dict:
            _flatten(value, name + ".", flat, path, faults)
        elif name in flat and not refines:
            why = "is set twice: in two spellings, or also by a reference to a table"
            faults.append(((*path, name), why))
        else:
            flat[name] = value
    return flat


def nested(tree: Tree) -> Tree:
    """A copy of `tree` with dotted FPS parameters as the nested tables that TOML reads them as."""
    result: Tree = copied(tree)
    for holder, key, _ in _parameter_tables(result):
        holder[key] = _nest(holder[key])
    return result


def _nest(flat: Tree) -> Tree:
    result: Tree = {}
    for name, value in flat.items():
        table = result
        parts = name.split(".")
        # `loop` and `loop.gain` can both be parameters; the second then stays one quoted key.
        done = 0
        while done < len(parts) - 1 and ".".join(parts[: done + 1]) not in flat:
            table = table.setdefault(parts[done], {})
            done += 1
        table[".".join(parts[done:])] = value
    return result
