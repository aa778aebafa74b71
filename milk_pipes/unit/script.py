"""The class that a unit's script subclasses: its declarations, joined to milk's command line."""

import sys
from typing import NoReturn

from milk_pipes.unit.commandline import run_command_line
from milk_pipes.unit.declare import UnitBase


class Unit(UnitBase):
    """Subclass this, declare parameters as class attributes, write `step`, and call `main`."""

    @classmethod
    def main(cls) -> NoReturn:
        """Act on milk's command line, and exit."""
        sys.exit(run_command_line(cls, sys.argv[1:]))
