"""Data flow: which streams a unit reads, writes and waits on, as it declares or its parameters suggest."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from milk_config.procinfo import DELAY, IMMEDIATE, TRIGGER_NAME
from milk_config.schema import STREAM_NAME
from milk_pipes.engine.params import NO_STREAM, Param, Value, is_output
from milk_pipes.operate.model.units import UnitSpec

# milk does not say which way a stream goes, but its units are regular in their naming.
_OUTPUT_KEY = re.compile(r"(?i)(^|[._])out|out(s?name)?$")
_STREAM_KEY = re.compile(r"(?i)(^|\.)(in|out)|sname|stream")


class Flow(NamedTuple):
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    trigger: str = ""  # the stream that it waits on, if any
    named: frozenset[str] = frozenset()  # every text of the unit's that could be a stream's name


def flow_of(spec: UnitSpec, live_values: Mapping[str, Value] | None = None) -> Flow:
    """By the values in its FPS if they are given, or else by those configured."""
    values = live_values or {**spec.defaults, **spec.values}
    reads: list[str] = []
    writes: list[str] = []
    named = set(spec.program.words[1:])
    for key, value in values.items():
        if type(value) is not str or value in NO_STREAM or key.startswith(("procinfo.", "conf.")):
            continue
        named.add(value)
        param = spec.params.get(key)
        if not STREAM_NAME.holds(value) or not _names_a_stream(key, param):
            continue
        if _is_written(key, param):
            writes.append(value)
        else:
            reads.append(value)
    declared = {*(spec.reads or ()), *(spec.writes or ())}
    reads = [each for each in reads if each not in declared] if spec.reads is None else list(spec.reads)
    writes = [each for each in writes if each not in declared] if spec.writes is None else list(spec.writes)
    named |= declared
    trigger = _trigger(values)
    if trigger:
        reads.append(trigger)
        named.add(trigger)
    return Flow(tuple(dict.fromkeys(reads)), tuple(dict.fromkeys(writes)), trigger, frozenset(named))


def stream_names(spec: UnitSpec, values: Mapping[str, Value]) -> dict[str, Value]:
    """The values that `flow_of` takes for streams, and that a unit reads only as it starts."""
    return {
        key: value
        for key, value in values.items()
        if type(value) is str
        and (key == TRIGGER_NAME or _names_a_stream(key, spec.params.get(key)))
        and not spec.is_live(key)
    }


def _names_a_stream(key: str, param: Param | None) -> bool:
    if param is None:
        return bool(_STREAM_KEY.search(key))
    if param.role or param.type == "STREAMNAME":
        return True
    # A C unit declares a stream that it is yet to create as plain text.
    return param.type == "STRING" and bool(_OUTPUT_KEY.search(key)) and not is_output(key)


def _is_written(key: str, param: Param | None) -> bool:
    if param and param.role:
        return param.role == "output"
    return bool(_OUTPUT_KEY.search(key))


def _trigger(values: Mapping[str, Value]) -> str:
    if not values.get("procinfo.enabled", True):
        return ""
    if values.get("procinfo.triggermode", IMMEDIATE) in (IMMEDIATE, DELAY):
        return ""
    name = str(values.get(TRIGGER_NAME, ""))
    return "" if name in NO_STREAM else name
