"""What every layer needs from Linux: files that change by rename, locks, processes, secrets."""

from typing import TYPE_CHECKING

from milk_config.lazy import lazy_submodules

if TYPE_CHECKING:
    from milk_pipes.system import families

__all__ = ["families"]  # it loads psutil, which a deploy from cold does without
__getattr__ = lazy_submodules(__name__, __all__)
