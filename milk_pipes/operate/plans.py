"""Plans: the built-in ones, a confdir's own, and its Python tasks."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from milk_config import Config, MilkPipesError
from milk_config.errors import suggest, unknown
from milk_config.model import Plan, Step
from milk_config.tree import KeyPath

TASKS_FILE = "scripts/plans.py"
DEPLOYING = ("ClaimRundir", "InitFPS", "LoadData", "ConfStart")
_UNDOING = ("RunStop", "DeapplyAllLinkages", "ConfStop", "KillTmux", "DestroyFPS", "ReleaseRundir")
TASK_NAMES = (*DEPLOYING, "RunStart", "WaitRunEnd", *_UNDOING)
BUILT_IN = {
    "deploy": Plan(tuple(map(Step, DEPLOYING)), "abort", "cold_or_consistent"),
    "runstart": Plan((Step("RunStart"),), "abort", "consistent"),
    "runstop": Plan((Step("RunStop"),), "best_effort", "any"),
    "teardown": Plan(tuple(map(Step, _UNDOING)), "best_effort", "any"),
}
STOPPING = ("runstop", "teardown")  # these work from any state, whatever a confdir makes of them
OTHER_COMMANDS = (
    *("apply", "attach", "completion", "diff", "get", "graph", "link", "list", "logs", "nuke", "plans"),
    *("restore", "set", "snapshot", "state", "unlink", "up"),
)


def plans_of(config: Config | None) -> dict[str, Plan]:
    """Those that may run. Stopping always may."""
    plans = {**BUILT_IN, **(config.plans if config else {})}
    plans |= {name: plans[name]._replace(accepts="any") for name in STOPPING}
    allowed = plans if not config or config.allowed_plans is None else (*config.allowed_plans, "runstop")
    return {name: plan for name, plan in plans.items() if name in allowed}


def find_plan(config: Config | None, name: str) -> Plan:
    plans = plans_of(config)
    if name in BUILT_IN and name not in plans:
        raise MilkPipesError(
            f"the plan {name} is not allowed: `plans` in conf.toml allows only {', '.join(plans)}"
        )
    if name not in plans:
        raise MilkPipesError(unknown("plan", name, plans))
    return plans[name]


def python_task_names(conf: Path) -> list[str]:
    """Read from the file without running it, so that `check` has no effects."""
    import ast

    try:
        tree = ast.parse((conf / TASKS_FILE).read_bytes(), TASKS_FILE)
    except FileNotFoundError:
        return []
    except (SyntaxError, ValueError) as error:
        raise MilkPipesError(f"{TASKS_FILE} is not valid Python: {error}") from None
    names = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
    names += [
        a.asname or a.name for node in tree.body if isinstance(node, ast.ImportFrom) for a in node.names
    ]
    return [name for name in names if not name.startswith("_")]


def plan_faults(config: Config, conf: Path) -> Iterator[tuple[KeyPath, str]]:
    for name, plan in config.plans.items():
        if name in OTHER_COMMANDS:
            yield ("plans", name), f"is the name of a command, so `milk-pipes {name}` could not run it"
        for index, step in enumerate(plan.steps):
            try:
                if step.task not in TASK_NAMES and step.task not in (own := python_task_names(conf)):
                    hint = suggest(step.task, [*TASK_NAMES, *own])
                    raise MilkPipesError(f"no task named {step.task!r}, built in or in {TASKS_FILE}{hint}")
            except MilkPipesError as error:
                yield ("plans", name, "steps", index), str(error)


def load_python_tasks(conf: Path) -> dict[str, Callable[..., Any]]:
    import runpy
    import sys

    folder, loaded = str(conf / "scripts"), set(sys.modules)
    sys.path.insert(0, folder)
    try:
        module = runpy.run_path(str(conf / TASKS_FILE))
    except (Exception, SystemExit) as error:
        raise MilkPipesError(f"{TASKS_FILE} cannot be loaded: {describe_failure(error)}") from error
    finally:
        sys.path.remove(folder)
        for name in set(sys.modules) - loaded:  # another pipeline may have a module of the same name
            if str(getattr(sys.modules[name], "__file__", "")).startswith(folder):
                del sys.modules[name]
    return {name: module[name] for name in python_task_names(conf)}


def describe_failure(error: BaseException) -> str:
    """An exception in a user's Python, with the last line of theirs that it passed."""
    import traceback

    lines = [
        frame.lineno
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename.endswith(TASKS_FILE)
    ]
    what = str(error) if isinstance(error, MilkPipesError) else f"{type(error).__name__}: {error}"
    return f"{what} ({TASKS_FILE}:{lines[-1]})" if lines else what
