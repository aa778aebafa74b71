"""FPS parameters as both engines present them, and the values that each type can hold."""

import math
import struct
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Protocol

from milk_config import MilkPipesError
from milk_config.procinfo import PROCINFO
from milk_config.terms import Limits

Value = bool | int | float | str

MAX_STRING_BYTES = 63
FLOATS = ("FLOAT32", "FLOAT64", "TIMESPEC")
INTEGER_RANGES = {
    "INT32": range(-(2**31), 2**31),
    "UINT32": range(2**32),
    "INT64": range(-(2**63), 2**63),
    "UINT64": range(2**64),
    "PID": range(2**31),
}
ONOFF_WORDS = {"on": True, "true": True, "off": False, "false": False}
NO_STREAM = ("", "null", "NULL")


class FpsError(MilkPipesError):
    """An FPS that is there but cannot be used."""


class Param(NamedTuple):
    type: str  # milk's name for it; any type not named in this module is a string
    live: bool = False  # a running unit sees a change
    role: str = ""  # for a stream, where the unit tells: "trigger", "input" or "output"
    blocked: str = ""  # why it can be neither read nor written, if so


class FpsState(NamedTuple):
    params: Mapping[str, Param]
    values: Mapping[str, Value]
    conf_pid: int  # as recorded: the process may be long gone
    run_pid: int
    looping: bool  # the run process says that it has entered its loop


class Fps(Protocol):
    """An open FPS."""

    params: dict[str, Param]

    def get(self, key: str) -> Any: ...

    def set(self, key: str, value: Value) -> None:
        """Write a value that `fitted` has passed."""

    def workers(self) -> tuple[int, int, bool]:
        """The conf pid, the run pid, and whether the loop has been entered."""

    def announce(self, role: str, active: bool) -> None:
        """Record this process as the "conf" or "run" worker, and whether it is at work."""

    def close(self) -> None: ...


def is_output(key: str) -> bool:
    """Whether the unit, not the operator, writes this parameter."""
    return key.startswith(("status.", "out."))


def is_text(param: Param) -> bool:
    return param.type != "ONOFF" and not is_number(param)


def fitted(key: str, param: Param, value: Any) -> Value:
    """`value` as the parameter will hold it. Raises ValueError rather than cut or overflow it."""
    if param.blocked:
        raise ValueError(param.blocked)
    _check_type(param.type, value)
    _check_procinfo_bounds(key, value)
    _check_size(param.type, value)
    return float(value) if param.type in FLOATS else value


def _check_type(kind: str, value: Any) -> None:
    if kind == "ONOFF":
        wanted = "true or false"
        fits = type(value) is bool
    elif kind in FLOATS:
        wanted = "a number"
        fits = type(value) in (int, float)
    elif kind in INTEGER_RANGES:
        wanted = "a whole number"
        fits = type(value) is int
    else:
        wanted = "text"
        fits = type(value) is str and "\0" not in value
    if not fits:
        raise ValueError(f"is {kind}, so it takes {wanted}, not {value!r}")


def _check_procinfo_bounds(key: str, value: Any) -> None:
    field = PROCINFO.get(key)
    if field and field.bounds:
        low, high = field.bounds
        if not low <= value <= high:
            raise ValueError(f"must be from {low} to {high}, not {value}")


def _check_size(kind: str, value: Any) -> None:
    if kind in INTEGER_RANGES:
        span = INTEGER_RANGES[kind]
        if value not in span:
            raise ValueError(f"is {kind}, which holds {span.start} to {span.stop - 1}, not {value}")
    elif kind in FLOATS:
        if not _float_holds(kind, value):
            raise ValueError(f"is {kind}, which cannot hold {value}")
    elif type(value) is str:
        size = len(value.encode())
        if size > MAX_STRING_BYTES:
            raise ValueError(f"is {size} bytes long, and milk's strings hold {MAX_STRING_BYTES}")


def _float_holds(kind: str, value: float) -> bool:
    held = float(value) if kind == "FLOAT64" else _float32(value)
    underflows = value != 0 and held == 0
    if underflows or not math.isfinite(held):
        return False
    return kind != "TIMESPEC" or 0 <= held < 2**62


def _float32(value: float) -> float:
    try:
        return float(struct.unpack("=f", struct.pack("=f", value))[0])
    except OverflowError:
        return math.inf


def same(param: Param, one: Any, other: Any) -> bool:
    """Whether two values are one to this parameter: rounding by its type is no difference."""
    if param.type not in FLOATS or isinstance(one, str) or isinstance(other, str):
        return bool(one == other)
    if param.type == "TIMESPEC":  # milk passes it through a float32, then cuts it to nanoseconds
        return math.isclose(one, other, rel_tol=2e-7, abs_tol=2e-9)
    if param.type == "FLOAT32":
        one, other = _float32(one), _float32(other)
    return bool(one == other or (math.isnan(one) and math.isnan(other)))


def is_within(param: Param, value: Any, limits: Limits) -> bool:
    """A limit itself is within, however the parameter's type rounds it."""
    return limits.admit(value) or same(param, value, limits.low) or same(param, value, limits.high)


def is_number(param: Param) -> bool:
    return param.type in FLOATS or param.type in INTEGER_RANGES


def off_value(on: Value) -> Value:
    """False, zero or empty: what a switch of this type holds when it is off."""
    return type(on)()


def as_written(param: Param, value: Any) -> Any:
    """The shortest decimal that the parameter holds as `value`: 0.01, not 0.009999999776."""
    if param.type not in ("FLOAT32", "TIMESPEC"):
        return value
    for digits in range(1, 10):
        short = float(f"{value:.{digits}g}")
        if same(param, short, value):
            return short
    return value


def read_state(fps: Fps) -> FpsState:
    values = {key: as_written(param, fps.get(key)) for key, param in fps.params.items() if not param.blocked}
    return FpsState(fps.params, values, *fps.workers())


def turn_off(fps: Fps, switches: Iterable[str]) -> dict[str, Value]:
    """Turn off those of these that the FPS has. Returns the ones that were on, with what they held."""
    were_on = {}
    for key in switches:
        if key in fps.params and fps.params[key].blocked:
            raise FpsError(f"{key} {fps.params[key].blocked}")
        if key in fps.params and (held := fps.get(key)):
            fps.set(key, off_value(held))
            were_on[key] = as_written(fps.params[key], held)
    return were_on


def write_values(fps: Fps, values: Mapping[str, Value]) -> None:
    """Write all of `values` or, if one does not fit, none."""
    checked = {}
    for key, value in values.items():
        if key not in fps.params:
            raise FpsError(f"has no parameter {key}")
        try:
            checked[key] = fitted(key, fps.params[key], value)
        except ValueError as error:
            raise FpsError(f"{key} {error}") from None
    for key, value in checked.items():
        fps.set(key, value)
