"""A `command` unit: a plain process with no FPS, such as a camera server."""

from milk_pipes.operate.model.flow import Flow
from milk_pipes.operate.model.live import LiveUnit
from milk_pipes.operate.model.units import Program, ProgramKind, Role, Signature, UnitSpec
from milk_pipes.operate.programs.executables import command_line
from milk_pipes.operate.programs.protocol import Ask, Description, Place
from milk_pipes.operate.programs.readiness import has_settled


class Command:
    def argv(self, program: Program, place: Place) -> list[str]:
        pinning = ["taskset", "--cpu-list", program.cpus] if program.cpus else []
        return [*pinning, *command_line(program, place.folder)]

    def init_argv(self, program: Program, fps_name: str, place: Place) -> list[str] | None:
        return None

    def init_directly(self, spec: UnitSpec, place: Place) -> bool:
        return False

    def describe(self, made: Signature, ask: Ask) -> Description:
        return Description(ProgramKind.COMMAND, None)  # never asked, as it has no `init_argv`

    def start_argv(self, program: Program, fps_name: str, role: Role, place: Place) -> list[str]:
        return self.argv(program, place)

    def is_ready(self, unit: LiveUnit, role: Role, seconds_alive: float) -> bool:
        return has_settled(unit.run, seconds_alive, at_least=0.3, busy_seconds=1)

    def is_endless(self, unit: LiveUnit) -> bool:
        return True

    def stop_argv(self, program: Program, fps_name: str, role: Role, place: Place) -> list[str] | None:
        return None

    def needed_streams(self, flow: Flow) -> tuple[str, ...]:
        return ()

    def may_create(self, flow: Flow, stream: str) -> bool:
        return not flow.writes  # unless it says what it writes, nothing is known of that
