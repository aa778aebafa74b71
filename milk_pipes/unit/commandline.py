"""milk's fpsexec command line, for a Python unit.

Deploy runs this twice for each unit, so it imports as little as it can: not click, and not numpy.
"""

import os
import sys
from typing import Any

from milk_config import MilkPipesError
from milk_config.errors import unknown
from milk_pipes.engine.choice import FPS_SUFFIXES, chosen_engine, shm_folder
from milk_pipes.engine.direct import fps_class
from milk_pipes.engine.params import (
    FLOATS,
    ONOFF_WORDS,
    Fps,
    Param,
    Value,
    is_text,
    is_within,
    read_state,
    write_values,
)
from milk_pipes.system.processes import Process, worker_of
from milk_pipes.unit.declare import Declared, UnitBase, signature

_COMMANDS = ("fpsinit", "fps", "set", "confstart", "confstep", "confstop", "runstart", "runstop")
_ALWAYS_ON = ("-procinfo", "--procinfo", "--fg")
_SIGINT = 2
PYTHON_UNIT_MARK = "Written with milk_pipes.unit."  # in the help, where deploy looks for it
LIMITS_MARK = "milk_pipes.unit limits:"  # fpsinit prints this, a key and its two limits: no FPS holds them


class _UsageError(MilkPipesError):
    pass


def run_command_line(unit: type[UnitBase], arguments: list[str]) -> int:
    words = [word for word in arguments if word not in _ALWAYS_ON]
    if words[:1] == ["-n"] and len(words) > 2:
        words = [f"{words[1]}:{words[2]}", *words[3:]]
    try:
        if not words or words[0] in ("-h", "-hm", "--help"):
            print(_help(unit))
            return 0
        name, command = _name_and_command(words[0])
        _carry_out(unit, name, command, words[1:])
    except (MilkPipesError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, _UsageError) else 1
    except KeyboardInterrupt:
        pass
    return 0


def _name_and_command(word: str) -> tuple[str, str]:
    name, _, command = word.rpartition(":")
    if command not in _COMMANDS:
        raise MilkPipesError(unknown("command", command, _COMMANDS))
    letters = name.replace("_", "").replace("-", "")
    if not letters.isalnum() or name.startswith("_") or len(name) > 63:
        raise _UsageError(f"expected NAME:{command}, with a name of letters, digits, _ and -")
    return name, command


def _carry_out(unit: type[UnitBase], name: str, command: str, values: list[str]) -> None:
    engine = chosen_engine()
    folder = shm_folder(engine)
    os.environ["MILK_SHM_DIR"] = folder
    if not os.path.exists(f"{folder}/{name}{FPS_SUFFIXES[engine]}"):
        if command != "fpsinit":
            raise MilkPipesError(f"there is no FPS {name}; run {name}:fpsinit first")
        fps_class(engine).create(folder, name, signature(unit))
        _print_limits(unit)
        return
    fps: Fps = fps_class(engine)(folder, name)
    if command in ("confstop", "runstop"):
        if worker := _worker(fps, name, command.removesuffix("stop")):
            worker.send_signal(_SIGINT)
    elif command == "set":
        _set(fps, unit._declared, values)
    elif command == "fps":
        print("\n".join(f"{key} = {value!r}" for key, value in read_state(fps).values.items()))
    elif missing := [key for key in signature(unit) if key not in fps.params]:
        raise MilkPipesError(f"FPS {name} was made for another unit: it has no {missing[0]}")
    elif command == "runstart":
        _refuse_second_worker(fps, name, "run")
        from milk_pipes.unit.loop import run  # loads numpy, which no other command needs

        run(unit, fps, engine, folder)
    elif command == "confstart":
        _refuse_second_worker(fps, name, "conf")
        _serve_as_conf(fps)


def _print_limits(unit: type[UnitBase]) -> None:
    for key, item in unit._declared.items():
        if item.limits:
            print(f"\n{LIMITS_MARK}", key, *item.limits)


def _refuse_second_worker(fps: Fps, name: str, role: str) -> None:
    if worker := _worker(fps, name, role):
        raise MilkPipesError(f"{name} already has a {role} process, pid {worker.pid}")


def _serve_as_conf(fps: Fps) -> None:
    fps.announce("conf", True)
    try:
        os.read(os.pipe()[0], 1)  # values are checked as they are written, so just wait for a signal
    finally:
        fps.announce("conf", False)


def _worker(fps: Fps, name: str, role: str) -> Process | None:
    """The living "conf" or "run" process of an FPS, unless it is this one."""
    conf_pid, run_pid, _ = fps.workers()
    pid = run_pid if role == "run" else conf_pid
    return worker_of(pid, name) if pid != os.getpid() else None


def _set(fps: Fps, declared: dict[str, Declared], words: list[str]) -> None:
    """`.key=value`, or bare values in the order of declaration."""
    values = {}
    try:
        for index, word in enumerate(words):
            if word.startswith(".") and "=" in word:
                key, text = word[1:].split("=", 1)
            else:
                key = list(declared)[index]
                text = word
            if key not in fps.params:
                raise ValueError(unknown("parameter", key, fps.params))
            values[key] = _parse(fps.params[key], text)
            limits = declared[key].limits if key in declared else None
            if limits and not is_within(fps.params[key], values[key], limits):
                raise ValueError(f"{key} has the limits {limits}, and cannot be {text}")
        write_values(fps, values)
    except IndexError:
        raise _UsageError(f"too many values: there are {len(declared)} parameters") from None
    except (ValueError, MilkPipesError) as error:
        raise _UsageError(str(error)) from None


def _parse(param: Param, text: str) -> Any:
    if param.type == "ONOFF":
        return ONOFF_WORDS.get(text.lower(), text)
    if is_text(param):
        return text
    return float(text) if param.type in FLOATS else int(text)


def _help(unit: type[UnitBase]) -> str:
    lines = [
        (unit.__doc__ or unit.__name__).strip(),
        PYTHON_UNIT_MARK,
        "",
        f"Usage: {os.path.basename(sys.argv[0])} NAME:COMMAND",
        f"Commands: {', '.join(_COMMANDS)}",
        "",
        "Parameters:",
        *_parameter_table(unit),
        "",
    ]
    return "\n".join(lines)


def _parameter_table(unit: type[UnitBase]) -> list[str]:
    rows = [
        ("Idx", "Keyword", "Type", "Default", "Description"),
        ("---", "-------", "----", "-------", "-----------"),
    ]
    for index, (key, item) in enumerate(unit._declared.items()):
        limits = f"({item.limits.low} to {item.limits.high})" if item.limits else ""
        about = " ".join(filter(None, [item.about, limits, f"[{_tag(item.param)}]"]))
        rows.append((str(index), key, item.param.type, _shown(item.default), about))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + " ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _tag(param: Param) -> str:
    if param.role:
        return param.role.upper()
    return "LIVE" if param.live else "SETUP"


def _shown(default: Value) -> str:
    if isinstance(default, bool):
        return "ON" if default else "OFF"
    return f"{default:f}" if type(default) is float else str(default)
