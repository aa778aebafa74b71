"""Trees of TOML values and the dotted keys that address them.

Tables of FPS parameters are held flat (`{"procinfo.enabled": True}`), so that a parameter is
one key however it was spelled. Every other table is nested as TOML has it.
"""

import re
from collections.abc import Iterator
from typing import Any

import tomli

Tree = dict[str, Any]
KeyPath = tuple[str | int, ...]
Faults = list[tuple[KeyPath, str]]  # problems whose file and line have not been looked up yet

MISSING: Any = object()
FAILED: Any = object()  # stands for a value whose fault is already reported
BASE = "\0"  # until substitution, the key of the reference that a table was laid over

_PARAMETER_TABLES = (
    ("compute_units", None, "fps"),
    ("templates", None, "fps"),
    ("defaults", "fps"),
    ("modes", None, None),
)


def _parameter_depth(path: KeyPath) -> int:
    """How many parts of `path` lead to a table of FPS parameters; 0 if it enters none."""
    for pattern in _PARAMETER_TABLES:
        if len(path) > len(pattern) and all(p in (None, q) for p, q in zip(pattern, path, strict=False)):
            return len(pattern)
    return 0


def canonical(path: KeyPath) -> KeyPath:
    """`path` with the name of an FPS parameter as one part."""
    depth = _parameter_depth(path)
    return (*path[:depth], ".".join(map(str, path[depth:]))) if depth else path


def split_key(dotted: str) -> KeyPath:
    """The parts of a dotted key. A part that holds a dot is quoted, as in TOML."""
    parts = re.findall(r"""\s*("(?:[^"\\]|\\.)*"|'[^']*'|[^."']+)\s*(?:\.(?!$)|$)|(.)""", dotted, re.S)
    if not parts or any(stray or not part.strip() for part, stray in parts):
        raise ValueError("not a dotted key")
    return canonical(tuple(tomli.loads(f"k={p}")["k"] if p[0] in "\"'" else p.strip() for p, _ in parts))


def join_key(path: KeyPath) -> str:
    """The dotted key that `split_key` reads back as `path`; list items show as `[0]`."""
    depth = _parameter_depth(path)
    text = ""
    for part in (*path[:depth], *str(path[depth]).split("."), *path[depth + 1 :]) if depth else path:
        if isinstance(part, int):
            text += f"[{part}]"
        elif re.fullmatch(r"""[^."'\s=\x00-\x1f]+""", part):
            text += f".{part}"
        else:
            text += f".{toml_text(part)}"
    return text.removeprefix(".")


def toml_text(value: Any) -> str:
    """A value as TOML, on one line."""
    import tomli_w

    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml_text, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{join_key((k,))} = {toml_text(v)}' for k, v in value.items())}}}"
    return tomli_w.dumps({"k": value})[len("k = ") : -1]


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
        if type(value) is dict and type(lower.get(key)) is dict:
            merge(lower[key], value)
        elif (
            type(value) is dict
            and type(held := lower.get(key)) is str
            and re.fullmatch(r"\{[^{}]+\}|<[^<>]+>", held)
        ):
            lower[key] = {BASE: held, **value}  # it may stand for a table
        else:
            lower[key] = value
    return lower


def _parameter_tables(tree: Tree) -> Iterator[tuple[Tree, str, KeyPath]]:
    """Each table of FPS parameters: the table that holds it, its key there, and its path."""
    for pattern in _PARAMETER_TABLES:
        holders: list[tuple[Tree, KeyPath]] = [(tree, ())]
        for depth, part in enumerate(pattern, 1):
            found = [
                (holder, key, (*path, key))
                for holder, path in holders
                for key in (holder if part is None else (part,))
                if type(holder.get(key)) is dict
            ]
            if depth == len(pattern):
                yield from found
            else:
                holders = [(holder[key], path) for holder, key, path in found]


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
            faults.append(
                ((*path, name), "is set twice: in two spellings, or also by a reference to a table")
            )
        else:
            flat[name] = value
    return flat


def nested(tree: Tree) -> Tree:
    """A copy of `tree` with dotted FPS parameters as the nested tables that TOML reads them as."""
    result: Tree = copied(tree)
    for holder, key, _ in _parameter_tables(result):
        flat, holder[key] = holder[key], {}
        for name, value in flat.items():
            table, parts = holder[key], name.split(".")
            # `loop` and `loop.gain` can both be parameters; the second then stays one quoted key.
            done = 0
            while done < len(parts) - 1 and ".".join(parts[: done + 1]) not in flat:
                table = table.setdefault(parts[done], {})
                done += 1
            table[".".join(parts[done:])] = value
    return result
