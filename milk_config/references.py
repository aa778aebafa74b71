"""The syntax of references: `{key}`, `{key:format}` and `<key>`, each escaped by doubling."""

import re
from typing import Any

from milk_config.schema import TOP_LEVEL

Reference = tuple[str, str | None]  # a dotted key, and its format spec

_ANGLE_KEY = rf"(?:_[\w-]*|{'|'.join(TOP_LEVEL.keys)})(?:\.[\w-]+)*"
_TOKEN = re.compile(
    r"\{\{|\}\}"  # an escaped brace
    r"|\{([^{}]*)\}"  # {key} or {key:format}
    rf"|<<{_ANGLE_KEY}>>"  # an escaped <key>
    rf"|<({_ANGLE_KEY})>"
    r"|[{}]"  # a lone brace
)


def parse(text: str) -> list[str | Reference]:
    """`text` as literal pieces and references. Raises ValueError for a brace that is alone."""
    pieces: list[str | Reference] = []
    done = 0
    for token in _TOKEN.finditer(text):
        start, end = token.span()
        if start > done:
            pieces.append(text[done:start])
        done = end
        if token.lastindex:
            key, colon, spec = token[token.lastindex].partition(":")
            pieces.append((key, spec if colon else None))
        elif token[0] in ("{", "}"):
            raise ValueError(f"has a lone {token[0]}; write {token[0] * 2} for a literal brace")
        elif token[0] in ("{{", "}}"):
            pieces.append(token[0][0])
        else:
            pieces.append(token[0][1:-1])  # <<key>> stands for the text <key>
    if done < len(text):
        pieces.append(text[done:])
    return pieces


def escape(value: Any) -> Any:
    """A value written so that substitution gives it back unchanged."""
    if type(value) is dict:
        return {key: escape(item) for key, item in value.items()}
    if type(value) is list:
        return [item if type(item) is dict else escape(item) for item in value]
    if type(value) is not str:
        return value
    doubled = value.replace("{", "{{").replace("}", "}}")
    return re.sub(f"<{_ANGLE_KEY}>", r"<\g<0>>", doubled) if "<" in value else doubled
