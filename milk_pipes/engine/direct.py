"""Opening an FPS in this very process, which pyMilk may end: for a unit, and for the guard."""

from typing import Any

from milk_config import MilkPipesError
from milk_pipes.engine.choice import MILK
from milk_pipes.engine.embedded_fps import EmbeddedFps


def fps_class(engine: str) -> Any:
    if engine != MILK:
        return EmbeddedFps
    try:
        from milk_pipes.engine.milk_fps import MilkFps  # loads pyMilk, which may not be installed
    except ImportError as error:
        raise MilkPipesError(f"the milk engine needs pyMilk, which does not import: {error}") from None
    return MilkFps
