"""A compute unit as it is configured: its program, the FPS that this makes, and its values."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from milk_config import ComputeUnit
from milk_pipes.engine.params import Param, Value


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

    @classmethod
    def of(cls, unit: ComputeUnit) -> "Program":
        """As far as its configuration tells, which is all but `code`."""
        env = tuple(sorted(unit.env.items()))
        secrets = tuple(sorted(unit.secrets.items()))
        if unit.command:
            return cls("command", unit.command, env, secrets)
        return cls("exec", (str(unit.exec),), env, secrets)


class Signature(NamedTuple):
    """The FPS that a program makes."""

    params: Mapping[str, Param]
    defaults: Mapping[str, Value]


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

    @property
    def params(self) -> Mapping[str, Param]:
        return self.signature.params if self.signature else {}

    @property
    def defaults(self) -> Mapping[str, Value]:
        return self.signature.defaults if self.signature else {}

    def configured(self, key: str) -> Value | None:
        """The configured value, or else the default. None if there is no such parameter."""
        return self.values.get(key, self.defaults.get(key))

    def is_live(self, key: str) -> bool:
        """Whether the running unit sees a change of this parameter."""
        return key in self.params and self.params[key].live
