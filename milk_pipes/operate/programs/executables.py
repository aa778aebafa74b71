"""Finding the file that a unit's words name, and the scripts that they stand for."""

import ast
import os
import shutil
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path

from milk_config import MilkPipesError
from milk_pipes.operate.model.units import Program
from milk_pipes.provision.rootdir import conf_folder


def script_path(word: str, conf: Path) -> Path | None:
    """A word that begins with scripts/ means that conf file."""
    return conf / word if os.path.normpath(word).startswith("scripts/") else None


def scripts_of(words: Iterable[str], conf: Path) -> list[Path]:
    """The scripts that these words name, with the modules beside them that they import."""
    paths = [script_path(word, conf) for word in words]
    scripts = [path for path in paths if path]
    for script in scripts:  # the list grows as it is walked
        for module in _modules_beside(script):
            if module not in scripts:
                scripts.append(module)
    return scripts


def _modules_beside(script: Path) -> list[Path]:
    if script.suffix != ".py" or not script.is_file():
        return []
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(script.read_bytes())))
    except (SyntaxError, ValueError):  # its fpsinit reports that
        return []
    # This order is part of a program's recorded digest.
    imported = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    imported += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    candidates = []
    for name in imported:
        top_level = name.partition(".")[0]
        candidates += [script.with_name(f"{top_level}.py"), script.with_name(top_level)]
    return [path for path in candidates if path.exists()]


def find_executable(program: Program, folder: Path) -> str | None:
    """The file that the first word names, as it is seen from the folder in which units run."""
    first = program.words[0]
    first = str(script_path(first, conf_folder(folder)) or first)
    if "/" in first:
        first = os.path.normpath(folder / "work" / first)
    search_path = dict(program.env).get("PATH", os.environ.get("PATH", os.defpath))
    found = shutil.which(first, os.R_OK if first.endswith(".py") else os.X_OK, search_path)
    return os.path.abspath(found) if found else None


def command_line(program: Program, folder: Path) -> list[str]:
    """The program's words with their paths filled in. Raises MilkPipesError if a file is missing."""
    conf = conf_folder(folder)
    executable = find_executable(program, folder)
    if not executable:
        raise MilkPipesError(_why_not_found(program.words[0], conf))
    argv = [sys.executable, executable] if executable.endswith(".py") else [executable]
    for word in program.words[1:]:
        script = script_path(word, conf)
        if script and not script.exists():
            raise MilkPipesError(f"{word} was not found")
        argv.append(str(script or word))
    return argv


def _why_not_found(word: str, conf: Path) -> str:
    if "/" in word:
        if os.path.isfile(script_path(word, conf) or word):
            return f"{word} is not executable; chmod +x it"
        return f"{word} was not found"
    if (conf / "scripts" / word).is_file():
        return f"{word} was not found on PATH; did you mean scripts/{word}?"
    return f"{word} was not found on PATH"
