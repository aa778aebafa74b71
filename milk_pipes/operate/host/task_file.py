"""scripts/plans.py: the Python tasks of a confdir's own plans."""

import ast
import runpy
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from milk_config import MilkPipesError

TASK_FILE = "scripts/plans.py"

PythonTask = Callable[..., Any]


def python_task_names(conf: Path) -> list[str]:
    """Read from the file without running it, so that `check` has no effects."""
    try:
        tree = ast.parse((conf / TASK_FILE).read_bytes(), TASK_FILE)
    except FileNotFoundError:
        return []
    except (SyntaxError, ValueError) as error:
        raise MilkPipesError(f"{TASK_FILE} is not valid Python: {error}") from None
    names = []
    for node in tree.body:
        if isinstance(node, ast.FunctionDef):
            names.append(node.name)
        elif isinstance(node, ast.ImportFrom):
            names += [alias.asname or alias.name for alias in node.names if alias.name != "*"]
    return [name for name in names if not name.startswith("_")]


def load_python_tasks(conf: Path) -> dict[str, PythonTask]:
    folder = str(conf / "scripts")
    loaded_before = set(sys.modules)
    sys.path.insert(0, folder)
    try:
        module = runpy.run_path(str(conf / TASK_FILE))
    except (Exception, SystemExit) as error:
        raise MilkPipesError(f"{TASK_FILE} cannot be loaded: {describe_failure(error)}") from error
    finally:
        sys.path.remove(folder)
        for name in set(sys.modules) - loaded_before:  # another pipeline may have a module of the same name
            if str(getattr(sys.modules[name], "__file__", "")).startswith(folder):
                del sys.modules[name]
    return {name: module[name] for name in python_task_names(conf)}


def describe_failure(error: BaseException) -> str:
    """An exception in a user's Python, with the last line of theirs that it passed."""
    what = str(error) if isinstance(error, MilkPipesError) else f"{type(error).__name__}: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename.endswith(TASK_FILE)]
    return f"{what} ({TASK_FILE}:{lines[-1]})" if lines else what
