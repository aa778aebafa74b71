"""Running a plan: refuse what can be known beforehand, then take its steps.

deploy, runstart, runstop and teardown are plans. `decide.plans` lists their steps, and `tasks` takes each.
"""

import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from threading import Event

from milk_config import Config, ConfigError, MilkPipesError
from milk_config.errors import unknown
from milk_config.model import Plan, Step
from milk_pipes.operate.check import confdir
from milk_pipes.operate.check.findings import placed
from milk_pipes.operate.check.review import require_sound
from milk_pipes.operate.commands.check import proposal_of
from milk_pipes.operate.commands.job import Job
from milk_pipes.operate.commands.opening import make_safe
from milk_pipes.operate.commands.tasks import TASKS, Scope, goal_for_deploy, run_stop
from milk_pipes.operate.commands.view import View
from milk_pipes.operate.decide.compare import compare
from milk_pipes.operate.decide.edits import refuse_edits
from milk_pipes.operate.decide.plans import (
    DEPLOY_TASKS,
    STOPPING_PLANS,
    Task,
    find_plan,
    heads_for_cold,
    plans_of,
)
from milk_pipes.operate.decide.state import Accepts, Remedy, require
from milk_pipes.operate.host.task_file import PythonTask, describe_failure, load_python_tasks
from milk_pipes.operate.model.changes import DestroyFps, StopRun
from milk_pipes.operate.model.live import Live
from milk_pipes.provision.rootdir import conf_folder
from milk_pipes.system.interruptions import Interrupted, interruptible, why_interrupted
from milk_pipes.system.listener import Action


def allowed_plans(view: View) -> dict[str, Plan]:
    return plans_of(view.config)


def is_stopping(name: str) -> bool:
    return name in STOPPING_PLANS


def open_ahead_of(job: Job, name: str, units: Sequence[str]) -> None:
    """For runstop and teardown, before they ask for the lock. One that is refused opens nothing."""
    config = job.config_if_any()
    find_plan(config, name)
    live = job.look()
    _require_units(units, config, live)
    if live.rival:
        return
    if live.claim and not live.claim.flaw:
        job.open_ahead_of_stop(units)
    else:
        with suppress(MilkPipesError):  # the stop itself is the remedy
            make_safe(job.site, job.report)


def run_plan(job: Job, name: str, units: Sequence[str], pipeline: object) -> None:
    """`units` narrows the steps that name none. Python tasks are given `pipeline`."""
    config = job.config_if_any() if name in STOPPING_PLANS else job.config
    plan = find_plan(config, name)
    tasks = {step.task for step in plan.steps}
    scope = Scope(units, heads_for_cold(name, plan))
    live = job.look()
    _require_units(units, config, live)
    python_tasks = _python_tasks(job, config, name, plan)
    require(live, Accepts(plan.accepts), mends=[Remedy.DEPLOY] if Task.INIT_FPS in tasks else [])
    if live.rival:
        job.listener.warning(f"{live.name} is deployed from {live.rival.rootdir}, and is left alone")
    if tasks.intersection(DEPLOY_TASKS):
        _check_deploy(job, live, plan)
    if Task.DESTROY_FPS in tasks:
        _save_tuning(job, live, plan, scope)
    with ExitStack() as stack:
        if config and name in config.plans and name not in STOPPING_PLANS:
            stack.enter_context(_ended_by_open(job, live))
        _take_steps(job, plan, scope, python_tasks, pipeline)


@contextmanager
def _ended_by_open(job: Job, before: Live) -> Iterator[None]:
    """A confdir's own plan may poke the mirror, so `open` interrupts it, and so does a lost terminal.

    Its cleanup may write the mirror after `open` has, so it then makes safe once more.
    """
    was_asked = Event()
    try:
        with interruptible(signal.SIGHUP, job.site.plan_door) as was_asked:
            yield
    except KeyboardInterrupt:
        _stop_its_helpers(job, before)
        raise
    finally:
        if was_asked.is_set():
            make_safe(job.site, job.report)


def _stop_its_helpers(job: Job, before: Live) -> None:
    """The units that run only because the plan started them."""
    live = job.look()
    usual = {*before.running, *live.applied.settings.default_starts}
    if helpers := [name for name in live.running if name not in usual]:
        run_stop(job, Scope(helpers))


def _take_steps(
    job: Job, plan: Plan, scope: Scope, python_tasks: Mapping[str, PythonTask], pipeline: object
) -> None:
    failures = []
    is_checked = True
    for step in plan.steps:
        try:
            if step.task not in TASKS:
                is_checked = False  # a Python task may change the rootdir
            elif step.task in DEPLOY_TASKS and not is_checked:
                _check_deploy(job, job.look(), plan)
                is_checked = True
            _take(job, step, scope, python_tasks, pipeline)
        except (MilkPipesError, OSError) as error:
            if plan.on_failure == "abort":
                raise
            failures.append(error)
    if failures:
        raise MilkPipesError("\n".join(map(str, failures))) from failures[0]


def _require_units(units: Sequence[str], config: Config | None, live: Live) -> None:
    known = {**live.units, **config.compute_units} if config else live.units
    for unit in units:
        if unit not in known:
            raise MilkPipesError(unknown("unit", unit, known))


def _python_tasks(job: Job, config: Config | None, name: str, plan: Plan) -> Mapping[str, PythonTask]:
    """Those of the confdir, if the plan has any. Raises if it names one that there is not."""
    if not config or name not in config.plans:
        return {}
    conf = conf_folder(job.site.rootdir)
    if errors := placed(config, confdir.plan(name, plan, conf)).errors:
        raise ConfigError(errors)
    if all(step.task in TASKS for step in plan.steps):
        return {}
    return load_python_tasks(conf)


def _check_deploy(job: Job, live: Live, plan: Plan) -> None:
    goal = goal_for_deploy(job, live)
    changes = compare(goal, live)
    require_sound(proposal_of(job, goal, live, changes), job.listener)
    if any(step.task in (Task.DESTROY_FPS, Task.RELEASE_RUNDIR) for step in plan.steps):
        return  # it deploys afresh, so any edit is taken in
    refuse_edits(goal, live, changes)
    for change in changes:
        if isinstance(change, StopRun):
            job.listener.warning(f"{change.unit} needs a runstop and a runstart: {change.why}")


def _save_tuning(job: Job, live: Live, plan: Plan, scope: Scope) -> None:
    """Before the first step, while the linkages that the values go with are still in force."""
    doomed = []
    for step in plan.steps:
        if step.task == Task.DESTROY_FPS:
            doomed += [DestroyFps(unit) for unit in step.units or scope.units or live.units]
    job.carry_out(live, job.snapshot_before(live, doomed), urgent=scope.heads_for_cold)


def _take(
    job: Job, step: Step, scope: Scope, python_tasks: Mapping[str, PythonTask], pipeline: object
) -> None:
    action = Action("run", step.task, ", ".join(step.units))
    if job.report.dry_run and step.task not in DEPLOY_TASKS:
        job.report.tell_done([action])  # what it would do depends on steps that have not been taken
    elif step.task in TASKS:
        TASKS[step.task](job, scope._replace(units=step.units or scope.units))
    else:
        job.listener.began(action)
        with job.report.attempt([action]):
            _call(job, step, python_tasks[step.task], pipeline)


def _call(job: Job, step: Step, task: PythonTask, pipeline: object) -> None:
    was_interrupted = bool(why_interrupted())  # then this plan is part of another's cleanup
    try:
        task(pipeline, *step.units)
        if why_interrupted() and not was_interrupted:  # the task has caught it, and the plan must still end
            raise Interrupted
    except (Exception, SystemExit) as error:
        if why_interrupted() and not was_interrupted:
            job.listener.warning(f"the task {step.task} did not clean up: {describe_failure(error)}")
            raise Interrupted from error
        raise MilkPipesError(f"the task {step.task} failed: {describe_failure(error)}") from error
    finally:
        job.forget_rootdir()
