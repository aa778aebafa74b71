"""What the rest of milk-pipes needs from a kind of program."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

from milk_pipes.engine.engines import Engine
from milk_pipes.operate.host.marks import unmarked
from milk_pipes.operate.model.flow import Flow
from milk_pipes.operate.model.live import LiveUnit
from milk_pipes.operate.model.units import Program, ProgramKind, Role, Signature, UnitSpec


class Place(NamedTuple):
    """Where a program runs."""

    folder: Path  # the confdir or rootdir that holds its scripts
    engine: Engine
    pipeline: str

    def environment(self, program: Program) -> dict[str, str]:
        ours = {
            "MILK_PIPES_NAME": self.pipeline,
            "MILK_UNIT_FG": "1",  # keeps newer milk in the foreground
        }
        return {**unmarked(os.environ), **dict(program.env), **self.engine.environment(), **ours}


class Description(NamedTuple):
    """What a program turned out to be, when it was asked."""

    kind: ProgramKind
    signature: Signature | None  # None if it makes no FPS


#: Runs the program with these arguments. Gives its output, or None if it failed.
Ask = Callable[[list[str]], str | None]


class Driver(Protocol):
    """How to run one kind of program.

    A method that gives a command line raises MilkPipesError if there is nothing to run. The command gets
    `Place.environment`, and no input. For more of either, begin it with `env`, or with an `sh -c` that execs.
    """

    def argv(self, program: Program, place: Place) -> list[str]:
        """The program itself, with no command for it."""

    def init_argv(self, program: Program, fps_name: str, place: Place) -> list[str] | None:
        """The command line that makes its FPS and ends. None if it has no FPS, and so no conf process."""

    def init_directly(self, spec: UnitSpec, place: Place) -> bool:
        """Make its FPS from what `describe` found, if that is quicker than `init_argv` and gives the same."""

    def describe(self, made: Signature, ask: Ask) -> Description:
        """Its kind and its signature, given the FPS that `init_argv` `made` in a scratch folder."""

    def start_argv(self, program: Program, fps_name: str, role: Role, place: Place) -> list[str]:
        """The command line of a worker, which stays in the foreground.

        If it has an FPS, one of its arguments is the FPS name, or that and a colon. That is how the pid in
        the FPS is told from a stale one.
        """

    def is_ready(self, unit: LiveUnit, role: Role, seconds_alive: float) -> bool:
        """Whether a worker that is alive has finished starting."""

    def is_endless(self, unit: LiveUnit) -> bool:
        """Whether its run process is meant to go on until it is stopped."""

    def stop_argv(self, program: Program, fps_name: str, role: Role, place: Place) -> list[str] | None:
        """The command line that asks a worker to end; None if it has none.

        It is run only for a unit whose FPS exists, and has a tenth of a second to take effect.
        Either way, `carry.stop` then signals the worker, and gives it its `stop_timeout` to end.
        """

    def needed_streams(self, flow: Flow) -> tuple[str, ...]:
        """The streams without which it is certain not to run."""

    def may_create(self, flow: Flow, stream: str) -> bool:
        """Whether it could make this stream as it starts, although that is not among its outputs."""
