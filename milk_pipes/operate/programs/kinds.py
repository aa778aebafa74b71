"""The list of kinds, and how a unit's configuration selects one."""

from milk_pipes.engine.choice import EMBEDDED
from milk_pipes.operate.model.units import Kind, Program
from milk_pipes.operate.programs.command import Command
from milk_pipes.operate.programs.fpsexec import Fpsexec
from milk_pipes.operate.programs.protocol import ProgramKind
from milk_pipes.operate.programs.python import PythonUnit

KINDS: dict[Kind, ProgramKind] = {
    Kind.FPSEXEC: Fpsexec(),
    Kind.PYTHON: PythonUnit(),
    Kind.COMMAND: Command(),
}


def presumed_kind(program: Program, engine: str) -> Kind:
    """The kind that is asked about a program first. Its `describe` has the last word."""
    if program.declared_by == "command":
        return Kind.COMMAND
    if engine == EMBEDDED:  # on which no C unit runs
        return Kind.PYTHON
    return Kind.FPSEXEC
