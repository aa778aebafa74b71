"""What a user can ask for. Each command observes, decides, checks, and has its `Job` carry the changes out.

    plans      deploy, runstart, runstop and a confdir's own plans; their steps are in `tasks`
    up         up
    teardown   teardown, nuke
    apply      apply, resync
    link       link, unlink
    tune       set
    values     get, diff
    snapshot   snapshot, restore
    status     state, list
    attach     attach, logs
    check      check
    graph      graph

A command that only looks is given a `view.View`, and one that changes things a `job.Job`. The modules are
loaded on first use, so that a quick command does not wait for the imports of the others.
"""

from typing import TYPE_CHECKING

from milk_config.lazy import lazy_submodules

if TYPE_CHECKING:
    from milk_pipes.operate.commands import (
        apply,
        attach,
        graph,
        job,
        link,
        plans,
        snapshot,
        status,
        teardown,
        tune,
        up,
        values,
    )

__all__ = [
    "apply",
    "attach",
    "graph",
    "job",
    "link",
    "plans",
    "snapshot",
    "status",
    "teardown",
    "tune",
    "up",
    "values",
]
__getattr__ = lazy_submodules(__name__, __all__)
