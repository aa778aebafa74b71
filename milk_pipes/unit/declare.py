"""What the author of a unit writes: a class with parameters, streams and a step."""

import math
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from milk_config.procinfo import ENDLESS, PROCINFO, SEMAPHORE
from milk_config.terms import Limits
from milk_pipes.engine.params import Fps, Param, Value, fitted, is_number, is_output

if TYPE_CHECKING:
    from milk_pipes.engine.stream import Stream
    from milk_pipes.unit.outputs import OutputStream

T = TypeVar("T", bool, int, float, str)
_TYPE_OF = {bool: "ONOFF", int: "INT64", float: "FLOAT64", str: "STRING"}


class Declared:
    """An FPS parameter of a unit. Its key is the attribute's name, unless it is given another."""

    limits: Limits | None = None

    def __init__(self, param: Param, default: Value, about: str, key: str) -> None:
        self.param = param
        self.default = default
        self.about = about
        self.key = key

    def __set_name__(self, owner: type, name: str) -> None:
        self.attribute = name
        self.key = self.key or name


class Parameter(Declared, Generic[T]):
    """A value, of the type of its default. Reading the attribute gives what the FPS holds now.

    `type` names a narrower milk type, such as FLOAT32. `live=False` says that the unit reads it
    only in `setup`. A key under `status.` or `out.` is the unit's own to assign.
    No command writes a number below `min` or above `max`.
    """

    def __init__(
        self,
        default: T,
        about: str = "",
        *,
        type: str = "",
        key: str = "",
        live: bool = True,
        min: float = -math.inf,
        max: float = math.inf,
    ) -> None:
        super().__init__(Param(type or _TYPE_OF[default.__class__], live), default, about, key)
        if (min, max) != (-math.inf, math.inf):
            if not is_number(self.param) or not min <= max:
                raise ValueError("min and max are for a number, and min is not above max")
            self.limits = Limits(min, max)

    def __get__(self, unit: "UnitBase", owner: type) -> T:
        return unit._fps.get(self.key)  # type: ignore[no-any-return]

    def __set__(self, unit: "UnitBase", value: T) -> None:
        if not is_output(self.key):
            raise AttributeError(
                f"{self.key} is the operator's to set; a unit's own go under status. or out."
            )
        plain = value.item() if hasattr(value, "item") else value  # numpy's numbers
        # A status may be NaN, which `fitted` keeps out of what operators write.
        if not isinstance(self.default, float):
            plain = fitted(self.key, self.param, plain)
        unit._fps.set(self.key, plain)


class Input(Declared):
    """The name of a stream to read. In a running unit the attribute is that stream, or None for `null`."""

    role = "input"

    def __init__(self, default: str = "", about: str = "", *, key: str = "") -> None:
        super().__init__(Param("STREAMNAME", role=self.role), default, about, key)

    if TYPE_CHECKING:

        def __get__(self, unit: "UnitBase", owner: type) -> Stream: ...


class Trigger(Input):
    """The input that drives the unit: by default it takes one step for each frame, endlessly."""

    role = "trigger"


class Output(Declared):
    """The name of a stream to write. Unless `setup` creates it, it is made like the first input."""

    def __init__(
        self, default: str = "", about: str = "", *, key: str = "", type: str = "STREAMNAME"
    ) -> None:
        super().__init__(Param(type, role="output"), default, about, key)

    if TYPE_CHECKING:

        def __get__(self, unit: "UnitBase", owner: type) -> OutputStream: ...


class UnitBase:
    """A unit as the command line and the loop see it. Authors subclass `Unit`, which adds `main`."""

    _fps: Fps
    _declared: ClassVar[dict[str, Declared]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        own = {item.key: item for item in vars(cls).values() if isinstance(item, Declared)}
        cls._declared = {**cls._declared, **own}

    def setup(self) -> None:
        """Runs once at each start, with the inputs open."""

    def step(self) -> None:
        """Runs once for each trigger."""
        raise NotImplementedError(f"{type(self).__name__} has no step method")

    def finish(self) -> None:
        """Runs once after the last step: when the unit is asked to stop, or has taken all its steps."""


def signature(unit: type[UnitBase]) -> dict[str, tuple[Param, Value]]:
    """Every parameter of the unit's FPS, with its default."""
    own = {key: (item.param, fitted(key, item.param, item.default)) for key, item in unit._declared.items()}
    defaults = {key: field.default for key, field in PROCINFO.items()}
    if any(param.role == "trigger" for param, _ in own.values()):
        defaults |= {"procinfo.triggermode": SEMAPHORE, "procinfo.loopcntMax": ENDLESS}
    procinfo = {key: (Param(field.type, field.live), defaults[key]) for key, field in PROCINFO.items()}
    return {**own, **procinfo}
