"""A unit's `ready`: the condition that its configuration sets on its having started."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from milk_config import MilkPipesError
from milk_config.terms import Ready
from milk_pipes.engine import header
from milk_pipes.operate.host import logs
from milk_pipes.operate.host.site import Site
from milk_pipes.system.processes import listening_ports


class Condition(NamedTuple):
    holds: Callable[[], bool]
    unmet: str  # in words


def condition_of(ready: Ready, site: Site, log: Path) -> Condition:
    """Made just before the launch, so that nothing earlier counts. A port that is taken is an error."""
    if ready.stream:
        return Condition(
            _advance_of(site.stream_path(ready.stream)), f"stream {ready.stream} did not advance"
        )
    if ready.log:
        output = logs.OutputSince(log)
        return Condition(lambda: output.has(ready.log), f"it did not print {ready.log!r}")
    if ready.port in listening_ports():
        raise MilkPipesError(f"something else already listens on its port, {ready.port}")
    return Condition(lambda: ready.port in listening_ports(), f"nothing listened on port {ready.port}")


def _advance_of(path: Path) -> Callable[[], bool]:
    """A stream that is made anew has not advanced by that alone."""
    first = header.peek(path)

    def has_advanced() -> bool:
        nonlocal first
        now = header.peek(path)
        if now and first and now.created_ns == first.created_ns:
            return now.count != first.count
        first = now
        return False

    return has_advanced
