"""Checks on the rest of a configuration: its plans, overrides, secrets and hooks."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from milk_config import Config, MilkPipesError
from milk_config.errors import suggest
from milk_config.layers import read_layers
from milk_config.model import Plan
from milk_config.tree import KeyPath, split_key
from milk_pipes.operate.check.findings import Finding, Proposal, error, unchecked, warning
from milk_pipes.operate.decide.plans import BUILT_IN, BUILT_IN_TASKS, OTHER_COMMANDS, plans_of
from milk_pipes.operate.host.task_file import TASK_FILE, python_task_names
from milk_pipes.provision.hooks import Hooks
from milk_pipes.provision.rootdir import conf_folder
from milk_pipes.system.secrets import FETCH_VARIABLE, fetch_secret

_VARIABLE_DEPTH = {"compute_units": 3, "templates": 3, "defaults": 2}  # elsewhere they are at the top


def plans(proposal: Proposal) -> Iterator[Finding]:
    config = proposal.config
    for name, each in config.plans.items():
        yield from plan(name, each, conf_folder(proposal.place.folder))
    if "teardown" not in plans_of(config):
        yield warning(("plans",), "does not allow teardown, so neither that nor nuke will run")
    for index, name in enumerate(config.allowed_plans or ()):
        if name not in BUILT_IN:
            yield warning(("plans", index), f"there is no plan {name}{suggest(name, BUILT_IN)}")


def plan(name: str, declared: Plan, conf: Path) -> Iterator[Finding]:
    if name in OTHER_COMMANDS:
        yield error(("plans", name), f"is the name of a command, so `milk-pipes {name}` could not run it")
    for index, step in enumerate(declared.steps):
        if step.task not in BUILT_IN_TASKS and (why := _why_no_python_task(step.task, conf)):
            yield error(("plans", name, "steps", index), why)


def _why_no_python_task(task: str, conf: Path) -> str:
    try:
        own = python_task_names(conf)
    except MilkPipesError as why:
        return str(why)
    if task in own:
        return ""
    return f"no task named {task!r}, built in or in {TASK_FILE}{suggest(task, [*BUILT_IN_TASKS, *own])}"


def idle_overrides(proposal: Proposal) -> Iterator[Finding]:
    """A variable may have any name, so nothing else finds a misspelled one."""
    overrides = proposal.config.overrides
    variables = []
    for path in map(split_key, overrides):
        variable = path[: _VARIABLE_DEPTH.get(str(path[0]), 1)]
        if str(variable[-1]).startswith("_") and variable not in variables:
            variables.append(variable)
    if not variables:
        return
    layers = read_layers(proposal.place.folder, {}, [], ()).layers
    texts = [layer.content for layer in layers if layer.file] + list(overrides.values())
    mentioned = dict.fromkeys(re.findall(r"\b_[\w-]+", "\n".join(map(str, texts))))
    for variable in variables:
        name = str(variable[-1])
        if name not in mentioned:
            yield warning(variable, f"has no effect, since nothing refers to it{suggest(name, mentioned)}")


def secrets(config: Config, fetch: bool) -> Iterator[Finding]:
    holders: dict[KeyPath, Mapping[str, str]] = {}
    for index, hook in enumerate(config.hooks):
        holders["hooks", index] = hook.secrets
    for name, unit in config.compute_units.items():
        holders["compute_units", name] = unit.secrets
    for holder, ids in holders.items():
        for name, secret_id in ids.items():
            path = (*holder, "secrets", name)
            if not fetch:
                yield unchecked(path, f"--secrets tries to read it, through {FETCH_VARIABLE}")
                continue
            try:
                fetch_secret(secret_id)
            except MilkPipesError as why:
                yield error(path, str(why))


def hooks(confdir: Path, config: Config) -> Iterator[Finding]:
    for path, why, is_certain in Hooks(confdir, config).obstacles():
        yield error(path, why) if is_certain else unchecked(path, why)
