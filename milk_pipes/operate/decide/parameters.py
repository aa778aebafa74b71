"""Finding the live parameter that a user's CU.PARAM means."""

from collections.abc import Mapping

from milk_config import MilkPipesError
from milk_config.errors import unknown
from milk_pipes.engine.params import FpsState
from milk_pipes.operate.model.live import LiveUnit
from milk_pipes.operate.model.units import ParamRef

Units = Mapping[str, LiveUnit]


class UnknownParameterError(MilkPipesError):
    """There is no such unit, or it has no such parameter."""


def fps_of(units: Units, name: str) -> FpsState:
    if name not in units:
        raise UnknownParameterError(unknown("unit", name, units))
    unit = units[name]
    if unit.fps:
        return unit.fps
    if unit.spec and not unit.spec.signature:
        raise MilkPipesError(f"{name} is a `{unit.spec.kind}` unit, with no parameters")
    raise MilkPipesError(f"{name} has no FPS that can be read; see `milk-pipes state`")


def find_parameter(units: Units, ref: ParamRef) -> ParamRef:
    """The parameter that `ref` means. Its key may begin with `fps.`, as in conf.toml."""
    params = fps_of(units, ref.unit).params
    key = ref.key if ref.key in params else ref.key.removeprefix("fps.")
    if not key:
        raise MilkPipesError("expected CU.PARAM")
    if key not in params:
        raise UnknownParameterError(unknown("parameter", key, params))
    if params[key].blocked:
        raise MilkPipesError(f"{key} {params[key].blocked}")
    return ParamRef(ref.unit, key)
