"""Turn a confdir into a running milk loop, and back. Each command is one call of a name here."""

from milk_config import ConfigError, MilkPipesError
from milk_config.lazy import lazy_exports

__version__ = "0.1.0"

TYPE_CHECKING = False  # every unit's process imports this package
if TYPE_CHECKING:
    from milk_pipes.operate.commands.check import check
    from milk_pipes.operate.commands.graph import graph
    from milk_pipes.operate.commands.opening import open_all
    from milk_pipes.operate.commands.status import deployed_pipelines
    from milk_pipes.pipeline import Pipeline, resync, run_plan
    from milk_pipes.provision.confdir import clone, list_folders
    from milk_pipes.provision.drift import drift
    from milk_pipes.provision.export import export
    from milk_pipes.provision.hooks import consolidate
    from milk_pipes.provision.rootdir import init
    from milk_pipes.system.listener import Action, Failure, Listener, Outcome

__all__ = [
    "Action",
    "ConfigError",
    "Failure",
    "Listener",
    "MilkPipesError",
    "Outcome",
    "Pipeline",
    "check",
    "clone",
    "consolidate",
    "deployed_pipelines",
    "drift",
    "export",
    "graph",
    "init",
    "list_folders",
    "open_all",
    "resync",
    "run_plan",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "operate.commands.check": "check",
        "operate.commands.graph": "graph",
        "operate.commands.opening": "open_all",
        "operate.commands.status": "deployed_pipelines",
        "pipeline": "Pipeline resync run_plan",
        "provision.confdir": "clone list_folders",
        "provision.drift": "drift",
        "provision.export": "export",
        "provision.hooks": "consolidate",
        "provision.rootdir": "init",
        "system.listener": "Action Failure Listener Outcome",
    },
)
