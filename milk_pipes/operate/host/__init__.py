"""This machine: where a pipeline lives on it, its tmux sessions and windows, its workers' logs, its guard."""

from typing import TYPE_CHECKING

from milk_config.lazy import lazy_submodules

if TYPE_CHECKING:
    from milk_pipes.operate.host import guard_line

__all__ = ["guard_line"]  # slow to load, and a pipeline with no guard does without it
__getattr__ = lazy_submodules(__name__, __all__)
