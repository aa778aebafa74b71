"""Which streams a unit reads, writes and waits on, from its parameters."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from milk_config.procinfo import DELAY, IMMEDIATE, TRIGGER_NAME
from milk_config.schema import STREAM_NAME
from milk_pipes.engine.params import NO_STREAM, Param, Value, is_output
from milk_pipes.operate.applied import UnitSpec

# milk does not say which way a stream goes, but its units are regular in their naming.
_WRITTEN = re.compile(r"(?i)(^|[._])out|out(s?name)?$")
_STREAM_KEY = re.compile(r"(?i)(^|\.)(in|out)|sname|stream")


class Flow(NamedTuple):
    reads: list[str]
    writes: list[str]
    trigger: str  # the stream that it waits on, if any
    named: set[str]  # every text that could be a stream's name


def flow_of(unit: UnitSpec, live_values: Mapping[str, Value] | None = None) -> Flow:
    """By the values in its FPS if given, else by those configured."""
    if not unit.program.has_fps:
        return Flow([], [], "", set(unit.program.words))
    params, defaults = unit.signature[:2] if unit.signature else ({}, {})
    values = live_values or {**defaults, **unit.values}
    texts = {
        key: value
        for key, value in values.items()
        if type(value) is str and value not in NO_STREAM and not key.startswith(("procinfo.", "conf."))
    }
    roles = {key: _role(key, params.get(key)) for key, value in texts.items() if STREAM_NAME.holds(value)}
    waits = values.get("procinfo.enabled", True) and values.get("procinfo.triggermode", 0) not in (
        IMMEDIATE,
        DELAY,
    )
    trigger = str(values.get(TRIGGER_NAME, "")) if waits else ""
    trigger = "" if trigger in NO_STREAM else trigger
    reads = [texts[key] for key, role in roles.items() if role in ("input", "trigger")] + [trigger] * bool(
        trigger
    )
    writes = [texts[key] for key, role in roles.items() if role == "output"]
    return Flow(list(dict.fromkeys(reads)), list(dict.fromkeys(writes)), trigger, {*texts.values(), *reads})


def _role(key: str, param: Param | None) -> str:
    if param and param.role:
        return param.role
    if param.type == "STREAMNAME" if param else _STREAM_KEY.search(key):
        return "output" if _WRITTEN.search(key) else "input"
    names_output = param and param.type == "STRING" and _WRITTEN.search(key) and not is_output(key)
    return "output" if names_output else ""
