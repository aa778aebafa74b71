"""The embedded engine's FPS: a header and one fixed-size record for each parameter, mapped shared."""

import mmap
import os
import struct
from collections.abc import Mapping
from typing import Any

from milk_pipes.engine.choice import EMBEDDED, FPS_SUFFIXES
from milk_pipes.engine.params import FpsError, Param, Value

SUFFIX = FPS_SUFFIXES[EMBEDDED]

_MAGIC = b"mpFPS/1\0"
_HEADER = struct.Struct("8sqqqq")  # magic, parameter count, conf pid, run pid, looping
_PID_AT = {"conf": 16, "run": 24}
_LOOPING_AT = 32
_RECORD = struct.Struct("64s128s24s?7s")  # value, key, type, live, role
_CODES = {
    "INT32": "i",
    "UINT32": "I",
    "INT64": "q",
    "UINT64": "Q",
    "PID": "i",
    "ONOFF": "?",
    "FLOAT32": "f",
    "FLOAT64": "d",
    "TIMESPEC": "d",
}


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace")


def _codec(param: Param) -> struct.Struct:
    return struct.Struct(_CODES.get(param.type, "64s"))


def _packed(codec: struct.Struct, value: Value) -> bytes:
    return codec.pack(value.encode() if isinstance(value, str) else value)


def _record(key: str, param: Param, value: Value) -> bytes:
    packed = _packed(_codec(param), value)
    return _RECORD.pack(packed, key.encode(), param.type.encode(), param.live, param.role.encode())


class EmbeddedFps:
    def __init__(self, folder: str, name: str) -> None:
        with open(f"{folder}/{name}{SUFFIX}", "r+b") as file:
            data = file.read()
            count = (len(data) - _HEADER.size) / _RECORD.size
            if count < 0 or _HEADER.unpack_from(data)[:2] != (_MAGIC, count):
                raise FpsError("its file is empty or cut short")
            self._map = mmap.mmap(file.fileno(), 0)
        self.params: dict[str, Param] = {}
        self._slots: dict[str, tuple[struct.Struct, int]] = {}
        for offset in range(_HEADER.size, len(data), _RECORD.size):
            _, raw_key, kind, live, role = _RECORD.unpack_from(data, offset)
            key = _text(raw_key)
            param = Param(_text(kind), live, _text(role))
            self.params[key] = param
            self._slots[key] = _codec(param), offset

    @staticmethod
    def create(folder: str, name: str, declared: Mapping[str, tuple[Param, Value]]) -> None:
        records = [_record(key, param, value) for key, (param, value) in declared.items()]
        partial = f"{folder}/.{name}{SUFFIX}.partial"
        with open(partial, "wb") as file:
            file.write(_HEADER.pack(_MAGIC, len(records), 0, 0, 0) + b"".join(records))
        os.replace(partial, f"{folder}/{name}{SUFFIX}")

    def get(self, key: str) -> Any:
        codec, offset = self._slots[key]
        value = codec.unpack_from(self._map, offset)[0]
        return _text(value) if type(value) is bytes else value

    def set(self, key: str, value: Value) -> None:
        codec, offset = self._slots[key]
        self._store(offset, _packed(codec, value))

    def _store(self, offset: int, data: bytes) -> None:
        # Not pack_into: it clears the field first, and a running unit could read that zero.
        self._map[offset : offset + len(data)] = data

    def workers(self) -> tuple[int, int, bool]:
        _, _, conf_pid, run_pid, looping = _HEADER.unpack_from(self._map)
        return conf_pid, run_pid, bool(looping)

    def announce(self, role: str, active: bool) -> None:
        if role == "run":
            self._store(_LOOPING_AT, struct.pack("q", active))
        self._store(_PID_AT[role], struct.pack("q", os.getpid()))

    def close(self) -> None:
        self._map.close()
