"""One of milk's executables: a C program that takes NAME:command."""

import re

from milk_config.procinfo import ENDLESS
from milk_pipes.operate.model.flow import Flow
from milk_pipes.operate.model.live import LiveUnit
from milk_pipes.operate.model.units import Program, ProgramKind, Role, Signature, UnitSpec
from milk_pipes.operate.programs.executables import command_line
from milk_pipes.operate.programs.protocol import Ask, Description, Place
from milk_pipes.operate.programs.readiness import has_settled
from milk_pipes.unit.commandline import PYTHON_UNIT_MARK

_COLOURS = re.compile(r"\x1b\[[\d;]*m")
# A row of the help's table: an index, a key, and at the end of the line tags such as [TRIGGER].
_TAGGED_ROW = re.compile(r"(?m)^\s*[\d-]+\s+\.?(\S+)\s.*?((?:\[[A-Z]+\] ?)+)\s*$")
_STREAM_ROLES = ("trigger", "input", "output")


class Fpsexec:
    def argv(self, program: Program, place: Place) -> list[str]:
        return command_line(program, place.folder)

    def init_argv(self, program: Program, fps_name: str, place: Place) -> list[str] | None:
        return [*self.argv(program, place), "-procinfo", f"{fps_name}:fpsinit"]

    def init_directly(self, spec: UnitSpec, place: Place) -> bool:
        return False

    def describe(self, made: Signature, ask: Ask) -> Description:
        """pyMilk does not say what a parameter is for, but the help does. It also marks a Python unit."""
        help_text = ask(["-hm"]) or ask(["-h"]) or ""  # older executables lack -hm
        is_python = PYTHON_UNIT_MARK in help_text
        params = dict(made.params)
        for key, tags in _TAGGED_ROW.findall(_COLOURS.sub("", help_text)):
            if key in params:
                role = next((role for role in _STREAM_ROLES if f"[{role.upper()}]" in tags), "")
                live = "[LIVE]" in tags if is_python else params[key].live
                params[key] = params[key]._replace(role=role, live=live)
        return Description(
            ProgramKind.PYTHON if is_python else ProgramKind.FPSEXEC, made._replace(params=params)
        )

    def start_argv(self, program: Program, fps_name: str, role: Role, place: Place) -> list[str]:
        return [*self.argv(program, place), f"{fps_name}:{role}start"]

    def is_ready(self, unit: LiveUnit, role: Role, seconds_alive: float) -> bool:
        if not unit.worker(role).announced:
            return False
        if role is Role.CONF:
            return True
        # It records its pid before it opens its streams, so that alone says too little.
        return has_settled(unit.run, seconds_alive, at_least=0.04, busy_seconds=0.1)

    def is_endless(self, unit: LiveUnit) -> bool:
        if not unit.fps:
            return True
        values = unit.fps.values
        return bool(values.get("procinfo.enabled")) and values.get("procinfo.loopcntMax") == ENDLESS

    def stop_argv(self, program: Program, fps_name: str, role: Role, place: Place) -> list[str] | None:
        return [*self.argv(program, place), f"{fps_name}:{role}stop"]

    def needed_streams(self, flow: Flow) -> tuple[str, ...]:
        return (flow.trigger,) if flow.trigger else ()  # which of the others it reads is only a guess

    def may_create(self, flow: Flow, stream: str) -> bool:
        return stream in flow.named and stream != flow.trigger
