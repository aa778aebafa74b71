"""A unit's program: where it is, what it runs with, and which FPS it makes."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from milk_config import ComputeUnit, MilkPipesError
from milk_pipes.engine.choice import EMBEDDED, FPS_SUFFIXES, MILK
from milk_pipes.engine.engines import Engine
from milk_pipes.operate.applied import Program, Signature
from milk_pipes.operate.logs import quoted_output
from milk_pipes.provision.hashes import Hasher
from milk_pipes.provision.rootdir import conf_folder
from milk_pipes.system.processes import describe_exit
from milk_pipes.system.waiting import patience, wait_for
from milk_pipes.unit.commandline import PYTHON_UNIT_MARK

_STAND_INS = {
    f"milk-fpsexec-mem-{name}": str(Path(__file__).parents[1] / f"unit/standins/{name}.py")
    for name in ("streamdelay", "streamcopy")
}
_PROBE = "probe"
_AT_ONCE = 2 * len(os.sched_getaffinity(0))


class Call(NamedTuple):
    argv: Sequence[str]
    env: dict[str, str]
    cwd: Path


def _script(word: str, conf: Path) -> Path | None:
    return conf / word if os.path.normpath(word).startswith("scripts/") else None


def _imports(script: Path) -> list[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(script.read_bytes())))
    except (SyntaxError, ValueError):  # its fpsinit reports that
        return []
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    return [name.partition(".")[0] for name in names]


def program_of(unit: ComputeUnit, directory: Path, hasher: Hasher) -> Program:
    words, conf = list(unit.command or [str(unit.exec)]), conf_folder(directory)
    scripts = [script for word in words if (script := _script(word, conf))]
    for script in scripts:  # a module beside a Python script is part of it
        if script.suffix == ".py" and script.is_file():
            beside = (script.with_name(name + end) for name in _imports(script) for end in (".py", ""))
            scripts += [path for path in dict.fromkeys(beside) if path not in scripts and path.exists()]
    code = "".join(str(hasher.of(script))[:16] for script in scripts)
    return Program(words, unit.command is None, dict(unit.env), dict(unit.secrets), code)


def argv_of(program: Program, directory: Path, engine: Engine) -> list[str]:
    """The program's command line, for a confdir or a rootdir. Raises if there is nothing to run."""
    conf = conf_folder(directory)
    first, *rest = (str(_script(word, conf) or word) for word in program.words)
    path = program.env.get("PATH", os.environ.get("PATH", os.defpath))
    is_python = first.endswith(".py")
    mode = os.R_OK if is_python else os.X_OK
    found = shutil.which(os.path.normpath(directory / "work" / first) if "/" in first else first, mode, path)
    if engine.name == EMBEDDED and program.has_fps and first in _STAND_INS:
        if found and engine.by_default:
            raise MilkPipesError(_needs_pymilk(found))
        return [sys.executable, "-P", _STAND_INS[first]]
    if not found:
        why = "was not found" if "/" in first else "was not found on PATH"
        if os.path.isfile(first) and "/" in first:
            why = "is not executable; chmod +x it"
        elif engine.name == EMBEDDED and "-fpsexec-" in first:
            why += f", and the embedded engine has stand-ins only for {' and '.join(_STAND_INS)}"
        elif (conf / "scripts" / first).is_file():
            why += f"; did you mean scripts/{first}?"
        raise MilkPipesError(f"{program.words[0]} {why}")
    for word in program.words[1:]:
        if (script := _script(word, conf)) and not script.exists():
            raise MilkPipesError(f"{word} was not found")
    return [*([sys.executable] if is_python else []), os.path.abspath(found), *rest]


def _needs_pymilk(executable: str) -> str:
    return (
        f"{executable} is a real milk executable, which takes the milk engine and so pyMilk. "
        "Install the site's pyMilk, or rehearse on stand-ins with MILK_PIPES_ENGINE=embedded"
    )


def environment_of(program: Program, engine: Engine, pipeline: str) -> dict[str, str]:
    ours = {"MILK_PIPES_NAME": pipeline, "MILK_UNIT_FG": "1"}  # the second keeps newer milk in the foreground
    return {**os.environ, **program.env, **engine.environment(), **ours}


def run_calls(calls: Iterable[Call]) -> Iterator[tuple[str, str]]:
    """Run short commands, several at once. For each: why it failed, if it did, and its output."""
    running: list[tuple[subprocess.Popen[bytes] | OSError, int]] = []
    try:
        for argv, env, cwd in calls:
            if len(running) >= _AT_ONCE:
                yield _outcome(*running[0])
                os.close(running.pop(0)[1])
            output = os.memfd_create("output")
            try:
                streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
                running.append((subprocess.Popen(argv, env=env, cwd=cwd, **streams), output))  # type: ignore[call-overload]
            except OSError as error:
                running.append((error, output))
        while running:
            yield _outcome(*running[0])
            os.close(running.pop(0)[1])
    finally:
        for process, output in running:
            os.close(output)
            if not isinstance(process, OSError):
                process.kill()
                process.wait()


def _outcome(process: "subprocess.Popen[bytes] | OSError", output: int) -> tuple[str, str]:
    if isinstance(process, OSError):
        missing = "; its #! line may name a missing program, or end in a Windows line ending"
        return f"cannot be run: {process.strerror}{missing * isinstance(process, FileNotFoundError)}", ""
    why = ""
    if not wait_for(lambda: process.poll() is not None, patience()):
        process.kill()
        why = f"did not end within {patience():g} s"
    status = process.wait()
    return why or (describe_exit(status) if status else ""), os.pread(output, 2**20, 0).decode(
        errors="replace"
    )


def fpsinit_failure(why: str, output: str) -> str:
    how = f"failed: {why}" if why else "made no FPS; a Python unit ends by calling its class's main()"
    return f"its fpsinit {how}{quoted_output(output)}"


def probe(programs: Sequence[Program], directory: Path, engine: Engine) -> list[Signature | str]:
    """Ask executables for their FPS, by making one in a scratch folder. A text is why one failed."""
    with tempfile.TemporaryDirectory() as scratch:
        calls = []
        for number, program in enumerate(programs):
            (folder := Path(scratch, str(number))).mkdir()
            private = {
                "MILK_SHM_DIR": str(folder),
                "MILK_PROC_DIR": str(folder),
                "MILK_UNIT_DIR": str(folder),
            }
            calls.append(
                Call(
                    argv_of(program, directory, engine), environment_of(program, engine, "") | private, folder
                )
            )
        made = list(
            run_calls(call._replace(argv=[*call.argv, "-procinfo", f"{_PROBE}:fpsinit"]) for call in calls)
        )
        found: list[Signature | str] = []
        for call, (why, output) in zip(calls, made, strict=True):
            if state := None if why else engine.read(_PROBE, call.cwd):
                found.append(
                    _with_roles(Signature(dict(state.params), dict(state.values), True), call, engine)
                )
            elif engine.name == EMBEDDED and (call.cwd / f"{_PROBE}{FPS_SUFFIXES[MILK]}").exists():
                found.append(_needs_pymilk(call.argv[-1]))
            else:
                found.append(fpsinit_failure(why, output))
        return found


def _with_roles(signature: Signature, call: Call, engine: Engine) -> Signature:
    """pyMilk does not say what a parameter is for, but the help does. Older executables lack -hm."""
    if engine.name == EMBEDDED:
        return signature
    for option in ("-hm", "-h"):
        ((why, text),) = run_calls([call._replace(argv=[*call.argv, option])])
        if not why:
            break
    for key, tags in re.findall(
        r"(?m)^\s*[\d-]+\s+\.?(\S+)\s.*?((?:\[[A-Z]+\] ?)+)\s*$", re.sub(r"\x1b\[[\d;]*m", "", text)
    ):
        if param := signature.params.get(key):
            role = next((role for role in ("trigger", "input", "output") if f"[{role.upper()}]" in tags), "")
            live = "[LIVE]" in tags if PYTHON_UNIT_MARK in text else param.live
            signature.params[key] = param._replace(role=role, live=live)
    return signature._replace(native=PYTHON_UNIT_MARK in text)
