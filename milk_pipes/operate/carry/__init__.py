"""Carrying out: making changes, and reporting the outcome of each. `batches.make_changes` is the way in.

A carrier is a function that makes a batch of changes of one type, and yields a `Result` for each that
it tried. The carriers' modules are loaded on first use, so that `set` does not wait for tmux's.
"""

from typing import TYPE_CHECKING

from milk_config.lazy import lazy_submodules

if TYPE_CHECKING:
    from milk_pipes.operate.carry import claim, fps, links, precaution, snapshot, start, stop, streams, values

__all__ = ["claim", "fps", "links", "precaution", "snapshot", "start", "stop", "streams", "values"]
__getattr__ = lazy_submodules(__name__, __all__)
