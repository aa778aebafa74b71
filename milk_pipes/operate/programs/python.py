"""A unit written with `milk_pipes.unit`. It takes milk's command line, and tells more about itself."""

import sys
from pathlib import Path

from milk_config import MilkPipesError
from milk_pipes import unit as unit_package
from milk_pipes.engine.choice import EMBEDDED
from milk_pipes.engine.embedded_fps import EmbeddedFps
from milk_pipes.operate.model.flow import Flow
from milk_pipes.operate.model.live import LiveUnit
from milk_pipes.operate.model.units import Program, ProgramKind, Role, Signature, UnitSpec
from milk_pipes.operate.programs.executables import command_line, find_executable
from milk_pipes.operate.programs.fpsexec import Fpsexec
from milk_pipes.operate.programs.protocol import Ask, Description, Place

_STAND_INS_FOLDER = Path(unit_package.__file__).with_name("standins")
#: What the embedded engine runs in place of milk's executables.
_STAND_INS = {
    "milk-fpsexec-mem-streamdelay": _STAND_INS_FOLDER / "streamdelay.py",
    "milk-fpsexec-mem-streamcopy": _STAND_INS_FOLDER / "streamcopy.py",
}


def needs_pymilk(executable: str) -> MilkPipesError:
    return MilkPipesError(
        f"{executable} is a real milk executable, which takes the milk engine and so pyMilk. "
        "Install the site's pyMilk, or rehearse on stand-ins with MILK_PIPES_ENGINE=embedded"
    )


class PythonUnit(Fpsexec):
    def argv(self, program: Program, place: Place) -> list[str]:
        name = program.words[0]
        if place.engine.name != EMBEDDED or "-fpsexec-" not in name:
            return command_line(program, place.folder)
        real = find_executable(program, place.folder)
        if name in _STAND_INS:
            if real and place.engine.by_default:  # a stand-in never takes a real one's place unasked
                raise needs_pymilk(real)
            return [sys.executable, "-P", str(_STAND_INS[name])]
        if not real and "/" not in name:
            limit = f"the embedded engine has stand-ins only for {' and '.join(_STAND_INS)}"
            raise MilkPipesError(f"{name} was not found on PATH, and {limit}")
        return command_line(program, place.folder)

    def init_directly(self, spec: UnitSpec, place: Place) -> bool:
        """This spares a start of Python. A shell script round the unit may do more in its fpsinit."""
        if place.engine.name != EMBEDDED or self.argv(spec.program, place)[0] != sys.executable:
            return False
        declared = {key: (param, spec.defaults[key]) for key, param in spec.params.items()}
        EmbeddedFps.create(str(place.engine.shm_dir), spec.fps_name, declared)
        return True

    def describe(self, made: Signature, ask: Ask) -> Description:
        """Only the embedded engine takes a unit for Python before asking it, and there the FPS tells all."""
        return Description(ProgramKind.PYTHON, made)

    def is_ready(self, unit: LiveUnit, role: Role, seconds_alive: float) -> bool:
        if not unit.fps or not unit.worker(role).announced:
            return False
        return role is Role.CONF or unit.fps.looping

    def stop_argv(self, program: Program, fps_name: str, role: Role, place: Place) -> list[str] | None:
        return None  # its own stop command would only send SIGINT

    def needed_streams(self, flow: Flow) -> tuple[str, ...]:
        return flow.reads

    def may_create(self, flow: Flow, stream: str) -> bool:
        return False  # it declares its outputs
