"""A compute unit as it is configured: its program, the FPS that this makes, and its values."""

from collections.abc import Mapping
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from milk_config.terms import Limits, Ready
from milk_pipes.engine.params import Param, Value

if TYPE_CHECKING:
    from milk_config import ComputeUnit


class ProgramKind(StrEnum):
    """The kinds of program. What each one does differently is in `operate.programs`."""

    FPSEXEC = "fpsexec"
    PYTHON = "python"
    COMMAND = "command"


class Role(StrEnum):
    """A unit's two processes, its workers. A unit with no FPS has only the second."""

    CONF = "conf"
    RUN = "run"


class ParamRef(NamedTuple):
    """One parameter of one unit. Users write it CU.PARAM."""

    unit: str
    key: str

    @classmethod
    def parse(cls, dotted: str) -> "ParamRef":
        unit, _, key = dotted.partition(".")
        return cls(unit, key)

    def __str__(self) -> str:
        return f"{self.unit}.{self.key}"


class Program(NamedTuple):
    """What a unit runs. A change to any of it takes a restart, and a change of `words` a new FPS too."""

    declared_by: str  # the key of conf.toml that gives the words: "exec" or "command"
    words: tuple[str, ...]  # what errors call it, then its arguments, any of which may name a stream
    env: tuple[tuple[str, str], ...] = ()  # names and values, sorted
    secrets: tuple[tuple[str, str], ...] = ()  # names and IDs, sorted
    code: str = ""  # a digest of the scripts that it runs
    cpus: str = ""  # a `command` unit's taskset

    @classmethod
    def of(cls, unit: "ComputeUnit") -> "Program":
        """As far as its configuration tells, which is all but `code`."""
        env = tuple(sorted(unit.env.items()))
        secrets = tuple(sorted(unit.secrets.items()))
        if unit.command:
            return cls("command", unit.command, env, secrets, cpus=unit.taskset)
        return cls("exec", (str(unit.exec),), env, secrets)


class Signature(NamedTuple):
    """The FPS that a program makes."""

    params: Mapping[str, Param]
    defaults: Mapping[str, Value]
    limits: Mapping[str, Limits] = {}  # those that the program itself declares


class UnitSpec(NamedTuple):
    """`observe.goal` makes one from a configuration, and `records.applied` keeps it for later commands."""

    fps_name: str  # its tmux session has this name too
    kind: ProgramKind
    program: Program
    signature: Signature | None = None  # None if the program makes no FPS, or would not tell
    values: Mapping[str, Value] = {}  # as configured, with those of the linkages in force
    switches: tuple[str, ...] = ()
    trigger_key: str = ""  # the parameter whose value an unconfigured triggersname follows
    given_by_mode: Mapping[str, str] = {}  # for each value that a linkage gives, which linkage
    limits: Mapping[str, Limits] = {}  # as configured
    reads: tuple[str, ...] | None = None  # None leaves them to a guess
    writes: tuple[str, ...] | None = None
    after: tuple[str, ...] = ()
    ready: Ready | None = None
    stop_timeout: float | None = None
    respawn: bool = False

    @property
    def params(self) -> Mapping[str, Param]:
        return self.signature.params if self.signature else {}

    @property
    def defaults(self) -> Mapping[str, Value]:
        return self.signature.defaults if self.signature else {}

    @property
    def closes_a_loop(self) -> bool:
        """Every unit lists a switch by default, but few have such a parameter."""
        return any(key in self.params for key in self.switches)

    @property
    def limits_in_force(self) -> dict[str, Limits]:
        """What both the program's own limits and the configured ones admit."""
        limits = dict(self.signature.limits) if self.signature else {}
        for key, configured in self.limits.items():
            limits[key] = configured.shared_with(limits.get(key, configured))
        return limits

    def configured(self, key: str) -> Value | None:
        """The configured value, or else the default. None if there is no such parameter."""
        return self.values.get(key, self.defaults.get(key))

    def is_live(self, key: str) -> bool:
        """Whether the running unit sees a change of this parameter."""
        return key in self.params and self.params[key].live
