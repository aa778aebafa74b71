"""One module for each thing that a user asks for. Each observes, decides, checks, and hands over to `job`.

They are loaded on first use, so that a quick command does not wait for the imports of the others.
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
