"""Running a plan: refuse what can be known beforehand, then take its steps."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from milk_config import ConfigError, MilkPipesError
from milk_config.errors import unknown
from milk_config.model import Plan, Step
from milk_pipes.operate import plans
from milk_pipes.operate.checking import require_sound
from milk_pipes.operate.compare import compare
from milk_pipes.operate.session import Session
from milk_pipes.operate.states import require
from milk_pipes.operate.tasks import TASKS, refuse_edits
from milk_pipes.provision.rootdir import conf_folder
from milk_pipes.system.listener import Action


def run(session: Session, name: str, units: Sequence[str], pipeline: object) -> None:
    """`units` narrows the steps that name none. Python tasks are given `pipeline`."""
    config = session.config if name not in plans.STOPPING else session.config_if_any()
    plan = plans.find_plan(config, name)
    tasks = [step.task for step in plan.steps]
    known = {**session.live.units, **(config.compute_units if config else {})}
    for unit in units:
        if unit not in known:
            raise MilkPipesError(unknown("unit", unit, known))
    if config and name in config.plans:
        faults = plans.plan_faults(config, conf_folder(session.site.rootdir))
        if own := config.problems(fault for fault in faults if fault[0][1] == name):
            raise ConfigError(own)
    python = plans.load_python_tasks(conf_folder(session.site.rootdir)) if set(tasks) - TASKS.keys() else {}

    require(session.live, plan.accepts, mends=["deploy"] if "InitFPS" in tasks else [])
    if session.live.rival:
        session.listener.warning(
            f"{session.site.name} is deployed from {session.live.rival.rootdir}, and is left alone"
        )
    if set(tasks) & set(plans.DEPLOYING):
        changes = compare(session.goal, session.live)
        require_sound(session, changes)
        if not {"DestroyFPS", "ReleaseRundir"} & set(tasks):
            refuse_edits(session, changes)
            for stop in (change for change in changes if change.verb == "stop"):
                session.listener.warning(f"{stop.subject} needs a runstop and a runstart: {stop.detail}")
    session.closing = tasks[-1:] == ["ReleaseRundir"] or name in plans.STOPPING
    if "DestroyFPS" in tasks:  # now, while the linkages that the values go with are still applied
        doomed = [step.units or session.live.units for step in plan.steps if step.task == "DestroyFPS"]
        session.keep_tuned(unit for group in doomed for unit in group)

    def take(step: Step) -> None:
        if session.dry_run and step.task not in plans.DEPLOYING:  # what it would do cannot be told
            session.tell([Action("run", step.task, ", ".join(step.units))])
        elif step.task in TASKS:
            TASKS[step.task](session, step.units or units)
        else:
            _call(session, step, python[step.task], pipeline)

    _each([partial(take, step) for step in plan.steps], plan)


def _each(steps: Sequence[Callable[[], None]], plan: Plan) -> None:
    failures = []
    for step in steps:
        try:
            step()
        except (MilkPipesError, OSError) as error:
            if plan.on_failure == "abort":
                raise
            failures.append(error)
    if failures:
        raise MilkPipesError("\n".join(map(str, failures))) from failures[0]


def _call(session: Session, step: Step, task: Callable[..., Any], pipeline: object) -> None:
    session.tell([Action("run", step.task, ", ".join(step.units))])
    try:
        task(pipeline, *step.units)
    except (Exception, SystemExit) as error:
        raise MilkPipesError(f"the task {step.task} failed: {plans.describe_failure(error)}") from error
    finally:
        session.goal = session.goal.linked(session.look().applied.modes)
