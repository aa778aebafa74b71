"""Reading `KEY=VALUE` as typed on a command line."""

import datetime
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from milk_config import layout
from milk_config.errors import ConfigError, Problem
from milk_config.layers import override_tree
from milk_config.resolve import Evaluation, evaluate
from milk_config.tree import leaves, toml_text


def split_assignment(assignment: str) -> tuple[str, str]:
    key, equals, text = assignment.partition("=")
    if not equals or not key.strip():
        raise ConfigError([Problem(assignment, "expected KEY=VALUE")])
    return key.strip(), text


def read_value(text: str) -> Any:
    """`text` as a TOML value; whatever is not one is a string."""
    try:
        tree = layout.parse_toml(f"value = {text}", "value")
    except ConfigError:
        return text
    return tree["value"] if len(tree) == 1 else text


def _evaluations(directory: layout.StrPath) -> Iterator[Evaluation]:
    """A rootdir's confdir counts too, as a resync is about to bring its keys in."""
    with suppress(ConfigError):
        yield evaluate(directory, {}, [])
    with suppress(ConfigError):
        yield evaluate(layout.read_provenance(directory)["confdir"], {}, [])


def parse_overrides(directory: layout.StrPath, assignments: Iterable[str]) -> dict[str, Any]:
    """Overrides for `directory` from `KEY=VALUE` texts.

    Where the key holds text, a value that TOML would change (`1.10`, `2024_03_27`) stays as typed.
    """
    overrides: dict[str, Any] = {}
    evaluations = None
    for key, text in map(split_assignment, assignments):
        path, _ = next(leaves(override_tree({key: 0})))
        value = read_value(text)
        altered = isinstance(value, int | float) and toml_text(value) != text
        if altered or isinstance(value, datetime.date | datetime.time):
            evaluations = evaluations or list(_evaluations(directory))
            if any(evaluation.holds_text(path) for evaluation in evaluations):
                value = text
        overrides.pop(key, None)  # a repeated key takes its last place
        overrides[key] = value
    return overrides
