"""What was last applied to a deployed pipeline. It is how an edit is told from a tuned value."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from milk_config import Config
from milk_config.procinfo import TRIGGER_NAME
from milk_pipes.engine.params import Param, Value
from milk_pipes.system import files

_FILE = "applied.json"


class Program(NamedTuple):
    """What a unit runs. A change to any of it takes a restart."""

    words: list[str]  # `exec` alone, or `command`
    has_fps: bool
    env: dict[str, str]
    secrets: dict[str, str]  # IDs
    code: str  # a digest of the scripts that it runs


class Signature(NamedTuple):
    """The FPS that an executable makes."""

    params: dict[str, Param]
    defaults: dict[str, Value]
    native: bool  # written with milk_pipes.unit: it says when it loops, and SIGINT is its runstop


class UnitSpec(NamedTuple):
    program: Program
    signature: Signature | None  # None for a `command` unit, and for an executable that cannot be asked
    values: dict[str, Value]  # as configured, under the applied linkages
    switches: list[str]
    follows: str = ""  # the parameter that an unconfigured triggersname takes its value from
    by_mode: Mapping[str, str] = {}  # the linkage that gives a value, where one does

    def is_live(self, key: str) -> bool:
        """Whether the running unit sees a change of this parameter."""
        return bool(self.signature and key in self.signature.params and self.signature.params[key].live)

    def implied(self) -> dict[str, Value]:
        return {TRIGGER_NAME: self.values[TRIGGER_NAME]} if self.follows else {}


@dataclass
class Applied:
    rootdir: str = ""
    units: dict[str, UnitSpec] = field(default_factory=dict)
    ready: list[str] = field(default_factory=list)  # the units whose FPS has had all its values
    streams: dict[str, str] = field(default_factory=dict)  # a digest of what was loaded; empty until it is
    modes: list[str] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)  # what those linkages ask for
    starts: list[str] = field(default_factory=list)  # the units that start by default
    kill_tmux: bool = False
    started: list[str] = field(default_factory=list)  # in the order of their last start
    touched: list[str] = field(default_factory=list)  # the CU.PARAM that `set` wrote
    unseen: list[str] = field(default_factory=list)  # those that their unit reads only at its next start
    # These two let a killed command be run again, and are empty once it has ended.
    resume: list[str] = field(default_factory=list)  # the units that `apply` has yet to start
    saved: dict[str, Value] = field(default_factory=dict)  # the tuned values that are in a snapshot

    def is_switch(self, dotted: str) -> bool:
        name, _, key = dotted.partition(".")
        return name in self.units and key in self.units[name].switches

    def under(self, config: Config) -> dict[str, UnitSpec]:
        """The units, with the values that `config` gives them."""
        return {
            name: unit._replace(values=unit.implied() | config.fps_values(name, self.modes))
            for name, unit in self.units.items()
            if name in config.compute_units
        }

    def matches(self, config: Config) -> bool:
        """Whether the units, their programs' names and their values are those of `config`."""
        programs = {name: list(unit.command or [unit.exec]) for name, unit in config.compute_units.items()}
        held = {name: unit.program.words for name, unit in self.units.items()}
        return programs == held and self.under(config) == self.units

    def save(self, rundir: Path) -> None:
        files.write_atomic(rundir / _FILE, json.dumps(vars(self)))


def read_applied(rundir: Path) -> Applied | None:
    """None if the record is missing or damaged."""
    try:
        record = files.read_json(rundir / _FILE) or {}
        return Applied(**{**record, "units": {name: _unit(*row) for name, row in record["units"].items()}})
    except (KeyError, TypeError, ValueError, AttributeError):
        return None


def _unit(program: Any, signature: Any, *rest: Any) -> UnitSpec:
    if signature:
        signature = Signature({key: Param(*row) for key, row in signature[0].items()}, *signature[1:])
    return UnitSpec(Program(*program), signature, *rest)
