"""Writing values into an FPS. Nothing else does, and these have passed the gate."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from milk_config import MilkPipesError
from milk_pipes.engine.params import FpsError, Value
from milk_pipes.operate.carry.work import Result, Work
from milk_pipes.operate.model.changes import SetValue
from milk_pipes.system.listener import Outcome


def write_values(work: Work, unit: str, values: Mapping[str, Value]) -> None:
    """In the order given."""
    try:
        work.engine.write(work.fps_name(unit), values)
    except FpsError as error:
        raise MilkPipesError(f"the FPS of {unit}: {error}") from None


def set_value(work: Work, changes: Sequence[SetValue]) -> Iterator[Result]:
    """It ends at the first failure, since a switch that comes later must not go on."""
    for unit, group in groupby(changes, key=lambda change: change.unit):
        own = list(group)
        try:
            write_values(work, unit, {change.key: change.new for change in own if change.new != change.old})
        except (MilkPipesError, OSError) as error:
            yield from [Result(change, Outcome.FAILED, error) for change in own]
            return
        yield from map(Result, own)
