"""Waiting on a condition, with a timeout."""

import os
import time
from collections.abc import Callable

from milk_config import MilkPipesError


def patience() -> float:
    """The seconds to wait for a process or a stream."""
    text = os.environ.get("MILK_PIPES_TIMEOUT") or "10"
    if not text.replace(".", "", 1).isdecimal():
        raise MilkPipesError(f"MILK_PIPES_TIMEOUT must be a number of seconds, not {text!r}")
    return float(text)


def wait_for(condition: Callable[[], object], seconds: float) -> bool:
    """Whether `condition` came to hold in time."""
    deadline = time.monotonic() + seconds
    pause = 0.0005
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
        pause = min(pause * 1.5, 0.01)
    return True
