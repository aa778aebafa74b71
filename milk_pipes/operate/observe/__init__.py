"""Observing: reading the live system, and a configuration's goal, into frozen data.

Looking takes no lock and no semaphore. The modules named here are slow to load and not every command
needs them, so they are loaded on first use: as `observe.goal`, say.
"""

from typing import TYPE_CHECKING

from milk_config.lazy import lazy_submodules

if TYPE_CHECKING:
    from milk_pipes.operate.observe import goal, live, rates

__all__ = ["goal", "live", "rates"]
__getattr__ = lazy_submodules(__name__, __all__)
