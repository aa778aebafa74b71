"""What a user can ask for. Each command observes, decides, checks, and has its `Job` carry the changes out.

    plans      deploy, runstart, runstop and a confdir's own plans; their steps are in `tasks`
    up         up
    starting   restart, and the start that runstart makes
    opening    open; `unrecorded` has what it does when our records are lost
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

`locking` has the pipeline's lock, and `guarding` what commands ask of its guard.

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
        guarding,
        job,
        link,
        locking,
        opening,
        plans,
        snapshot,
        starting,
        status,
        teardown,
        tune,
        unrecorded,
        up,
        values,
        view,
    )

__all__ = [
    "apply",
    "attach",
    "graph",
    "guarding",
    "job",
    "link",
    "locking",
    "opening",
    "plans",
    "snapshot",
    "starting",
    "status",
    "teardown",
    "tune",
    "unrecorded",
    "up",
    "values",
    "view",
]
__getattr__ = lazy_submodules(__name__, __all__)
