"""milk's FPS, through pyMilk. Only for a process that pyMilk may end: a unit, or the bridge.

pyMilk takes the first keyword that *contains* a key, so `gain` can mean `loopgain`, and it treats
32-bit integers as 64-bit ones. Such keys go through the C library that pyMilk ships, by their full
keyword. A key that even this cannot single out is blocked.
"""

import ctypes
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import pyMilk
from pyMilk.interfacing import fps as pymilk_fps

from milk_config.procinfo import PROCINFO
from milk_pipes.engine.choice import FPS_SUFFIXES, MILK
from milk_pipes.engine.params import FLOATS, FpsError, Param, Value, is_output, is_text

SUFFIX = FPS_SUFFIXES[MILK]

# Bits of an FPS's status.
_CONF = 0x1
_RUN = 0x2
_RUNLOOP = 0x100
_CHECKOK = 0x200
_STATUS_OF_ROLE = {"conf": _CONF | _CHECKOK, "run": _RUN | _RUNLOOP}

_CONNECT_AS = {"look": 0, "conf": 1, "run": 2}
_PYMILK_GETS_WRONG = ("INT32", "UINT32", "PID", "FPSNAME", "PROCESS")
_C_TYPES: dict[str, Any] = {
    "INT32": ctypes.c_int32,
    "UINT32": ctypes.c_uint32,
    "INT64": ctypes.c_int64,
    "UINT64": ctypes.c_uint64,
    "FLOAT32": ctypes.c_float,
    "FLOAT64": ctypes.c_double,
    "TIMESPEC": ctypes.c_float,
    "ONOFF": ctypes.c_int,
    "STRING": ctypes.c_char_p,
}


@cache
def _library() -> ctypes.CDLL | None:
    folder = os.path.dirname(pyMilk.__file__)
    names = [name for name in os.listdir(folder) if name.startswith("libFps") and ".so" in name]
    return ctypes.CDLL(os.path.join(folder, names[0])) if names else None


@cache
def _function(name: str, result: Any, *arguments: Any) -> Any:
    function = getattr(_library(), name)
    function.restype = result
    function.argtypes = arguments
    return function


@cache
def _param(key: str, kind: Any) -> Param:
    """pyMilk does not show the flags, so liveness is judged from the type."""
    if key in PROCINFO:
        return Param(kind.name, PROCINFO[key].live)
    return Param(kind.name, live=kind.name in (*FLOATS, "ONOFF"))


def _connect(name: str, role: str) -> Any:
    handle = (ctypes.c_uint64 * 2048)()  # room for any version's FUNCTION_PARAMETER_STRUCT
    signature = ctypes.c_long, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int
    connect = _function("function_parameter_struct_connect", *signature)
    if connect(name.encode(), handle, _CONNECT_AS[role]) < 0:
        raise FpsError("milk's library cannot open it")
    return handle


def _disconnect(handle: Any) -> None:
    _function("function_parameter_struct_disconnect", ctypes.c_int, ctypes.c_void_p)(handle)


@contextmanager
def _silenced() -> Iterator[None]:
    with open(os.dup(1), "wb") as stdout, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            ctypes.CDLL(None).fflush(None)
            os.dup2(stdout.fileno(), 1)


class MilkFps:
    def __init__(self, folder: str, name: str) -> None:
        with open(f"{folder}/{name}{SUFFIX}", "r+b", 0) as file:  # pyMilk calls a forbidden file absent
            if not file.read(1):
                raise FpsError("its file is empty")
        self._name = name
        self._fps = pymilk_fps.FPS(name)
        self._handle: Any = None  # the C library's, once a key needs it
        self.params: dict[str, Param] = {}
        self._c_types: dict[str, str] = {}  # for the keys that go through the C library
        keys = list(self._fps.key_types)
        keywords = "\n".join(f"{name}.{key}" for key in keys)
        for key, enum in self._fps.key_types.items():
            param = _param(key, enum)
            is_in_another_keyword = keywords.count(key) > f"{name}.{key}".count(key)
            if param.type in _PYMILK_GETS_WRONG or is_in_another_keyword:
                self._c_types[key] = "STRING" if is_text(param) else param.type.replace("PID", "INT32")
                param = param._replace(blocked=self._obstacle(key, keys))
            self.params[key] = param

    def _obstacle(self, key: str, keys: list[str]) -> str:
        if not _library():
            return "cannot be reached safely: this pyMilk ships no libFps library"
        self._handle = self._handle or _connect(self._name, "look")
        signature = ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p
        index_of = _function("functionparameter_GetParamIndex", *signature)
        mine = self._keyword(key)
        for other in keys:
            theirs = self._keyword(other)
            if other == key or mine not in theirs:
                continue
            if index_of(self._handle, mine) == index_of(self._handle, theirs):
                return f"cannot be reached: milk would take it for {other}, which is declared before it"
        return ""

    def _keyword(self, key: str) -> bytes:
        return f"{self._name}.{key}".encode()

    @staticmethod
    def create(folder: str, name: str, declared: Mapping[str, tuple[Param, Value]]) -> None:
        types = getattr(pymilk_fps, "FpsType", None) or pymilk_fps.FPS_type
        flags = getattr(pymilk_fps, "FpsFlag", None) or pymilk_fps.FPS_flags
        pymilk_fps.CPTFPS(name, True, max(100, len(declared)))
        fps = pymilk_fps.FPS(name)
        for key in sorted(declared, key=len):  # so that no keyword hides a shorter one
            flag = flags.DEFAULT_OUTPUT if is_output(key) else flags.DEFAULT_INPUT
            param, _ = declared[key]
            fps.add_param(key, key, types[param.type], flag)
        created = MilkFps(folder, name)
        for key, (_, value) in declared.items():
            created.set(key, value)

    def get(self, key: str) -> Any:
        if key in self._c_types:
            return self._get_through_c(key, self._c_types[key])
        try:
            return self._fps[key]
        except UnicodeDecodeError as error:  # another tool cut the string inside a character
            return error.object.decode(errors="replace")

    def _get_through_c(self, key: str, kind: str) -> Any:
        suffix = "Ptr_STRING" if kind == "STRING" else f"Value_{kind}"
        signature = _C_TYPES[kind], ctypes.c_void_p, ctypes.c_char_p
        getter = _function(f"functionparameter_GetParam{suffix}", *signature)
        value = getter(self._handle, self._keyword(key))
        if kind == "STRING":
            return value.decode(errors="replace")
        return bool(value) if kind == "ONOFF" else value

    def set(self, key: str, value: Value) -> None:
        if key in self._c_types:
            self._set_through_c(key, self._c_types[key], value)
        else:
            self._fps[key] = value
        if not is_output(key):
            self._fps.fps.signal_update()  # has the conf process validate again

    def _set_through_c(self, key: str, kind: str, value: Value) -> None:
        signature = ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, _C_TYPES[kind]
        setter = _function(f"functionparameter_SetParamValue_{kind}", *signature)
        setter(self._handle, self._keyword(key), value.encode() if isinstance(value, str) else value)

    def workers(self) -> tuple[int, int, bool]:
        record = self._fps.fps.md()
        return record.confpid, record.runpid, bool(record.status & _RUNLOOP)

    def announce(self, role: str, active: bool) -> None:
        if not _library():
            raise FpsError("a Python unit needs the libFps library, which this pyMilk does not ship")
        bits = _STATUS_OF_ROLE[role]
        status = self._fps.fps.get_status()
        self._fps.fps.set_status(status | bits if active else status & ~bits)
        conf_pid, run_pid, _ = self.workers()
        recorded = run_pid if role == "run" else conf_pid
        if recorded != os.getpid():
            with _silenced():  # it reports on each stream, as if that were the unit's own output
                _disconnect(_connect(self._name, role))  # connecting in a role is what records the pid

    def close(self) -> None:
        if self._handle is not None:
            _disconnect(self._handle)
        del self._fps, self._handle  # pyMilk disconnects when dropped, and crashes if used after
