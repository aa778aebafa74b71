"""The list of kinds, and how a unit's configuration selects one."""

from milk_pipes.engine.choice import EMBEDDED
from milk_pipes.operate.model.units import Program, ProgramKind
from milk_pipes.operate.programs.command import Command
from milk_pipes.operate.programs.fpsexec import Fpsexec
from milk_pipes.operate.programs.protocol import Driver
from milk_pipes.operate.programs.python import PythonUnit

DRIVERS: dict[ProgramKind, Driver] = {
    ProgramKind.FPSEXEC: Fpsexec(),
    ProgramKind.PYTHON: PythonUnit(),
    ProgramKind.COMMAND: Command(),
}


def presumed_kind(program: Program, engine: str) -> ProgramKind:
    """The kind that is asked about a program first. Its `describe` has the last word."""
    if program.declared_by == "command":
        return ProgramKind.COMMAND
    if engine == EMBEDDED:  # on which no C unit runs
        return ProgramKind.PYTHON
    return ProgramKind.FPSEXEC
