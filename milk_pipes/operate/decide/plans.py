"""Plans: the built-in ones, and which of those and a confdir's own may run."""

from enum import StrEnum

from milk_config import Config, MilkPipesError
from milk_config.errors import unknown
from milk_config.model import Plan, Step
from milk_pipes.operate.decide.state import Accepts


class Task(StrEnum):
    """The built-in tasks. Any other step of a plan is a function of the confdir's."""

    CLAIM_RUNDIR = "ClaimRundir"
    INIT_FPS = "InitFPS"
    LOAD_DATA = "LoadData"
    CONF_START = "ConfStart"
    RUN_START = "RunStart"
    WAIT_RUN_END = "WaitRunEnd"
    RUN_STOP = "RunStop"
    DEAPPLY_ALL_LINKAGES = "DeapplyAllLinkages"
    CONF_STOP = "ConfStop"
    KILL_TMUX = "KillTmux"
    DESTROY_FPS = "DestroyFPS"
    RELEASE_RUNDIR = "ReleaseRundir"


def _steps(*tasks: Task) -> tuple[Step, ...]:
    return tuple(Step(task.value) for task in tasks)


BUILT_IN_TASKS = tuple(task.value for task in Task)
DEPLOY_TASKS = (Task.CLAIM_RUNDIR, Task.INIT_FPS, Task.LOAD_DATA, Task.CONF_START)
_TEARDOWN_TASKS = (
    Task.RUN_STOP,
    Task.DEAPPLY_ALL_LINKAGES,
    Task.CONF_STOP,
    Task.KILL_TMUX,
    Task.DESTROY_FPS,
    Task.RELEASE_RUNDIR,
)
BUILT_IN = {
    "deploy": Plan(_steps(*DEPLOY_TASKS), "abort", Accepts.COLD_OR_CONSISTENT.value),
    "runstart": Plan(_steps(Task.RUN_START), "abort", Accepts.CONSISTENT.value),
    "runstop": Plan(_steps(Task.RUN_STOP), "best_effort", Accepts.ANY.value),
    "teardown": Plan(_steps(*_TEARDOWN_TASKS), "best_effort", Accepts.ANY.value),
}
STOPPING_PLANS = ("runstop", "teardown")  # these work from any state, whatever a confdir makes of them
#: No plan may have one of these names, as `milk-pipes NAME` could not run it.
OTHER_COMMANDS = (
    "apply",
    "attach",
    "completion",
    "diff",
    "get",
    "graph",
    "link",
    "list",
    "logs",
    "nuke",
    "open",
    "plans",
    "restart",
    "restore",
    "set",
    "snapshot",
    "state",
    "unlink",
    "up",
)


def plans_of(config: Config | None) -> dict[str, Plan]:
    """Those that may run. `runstop` always may."""
    if config is None:
        return dict(BUILT_IN)
    plans = {**BUILT_IN, **config.plans}
    for name in STOPPING_PLANS:
        plans[name] = plans[name]._replace(accepts=Accepts.ANY.value)
    if config.allowed_plans is None:
        return plans
    return {name: plan for name, plan in plans.items() if name in (*config.allowed_plans, "runstop")}


def find_plan(config: Config | None, name: str) -> Plan:
    plans = plans_of(config)
    if name in plans:
        return plans[name]
    if name in BUILT_IN:
        allowed = ", ".join(plans)
        raise MilkPipesError(f"the plan {name} is not allowed: `plans` in conf.toml allows only {allowed}")
    raise MilkPipesError(unknown("plan", name, plans))


def heads_for_cold(name: str, plan: Plan) -> bool:
    """Such a plan is not held up by a record that cannot be written."""
    ends_cold = bool(plan.steps) and plan.steps[-1].task == Task.RELEASE_RUNDIR
    return ends_cold or name in STOPPING_PLANS
