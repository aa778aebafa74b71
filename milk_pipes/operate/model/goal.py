"""The goal: what a configuration asks of the live system."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from milk_config import Config
from milk_config.model import StreamSpec
from milk_config.procinfo import TRIGGER_NAME
from milk_pipes.engine.header import Layout
from milk_pipes.engine.safe_frame import SafeFrame
from milk_pipes.operate.model.applied import Settings
from milk_pipes.operate.model.units import Program, ProgramKind, Signature, UnitSpec


class StreamGoal(NamedTuple):
    """A stream that deploy makes."""

    spec: StreamSpec
    digest: str  # of the content that it is to have
    layout: Layout | None = None  # a source file is opened for this only if it has to be loaded
    unreadable: str = ""  # why that file cannot be loaded, if so
    safe: SafeFrame | None = None  # what one with no source is filled with, in place of zeros


@dataclass(frozen=True)
class Goal:
    name: str
    loop_number: int
    units: Mapping[str, UnitSpec] = field(default_factory=dict)
    streams: Mapping[str, StreamGoal] = field(default_factory=dict)
    settings: Settings = field(default_factory=Settings)
    starts_in_turn: bool = False  # `runstart` is configured, so units start one after another
    linkages: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # in force or not
    unanswered: Mapping[str, str] = field(default_factory=dict)  # why a unit's program did not tell its FPS
    unreadable_safe: Mapping[str, str] = field(default_factory=dict)  # by stream: why its frame is not had

    @property
    def linkable(self) -> set[str]:
        """The local names of every linkage, in force or not."""
        return {local for links in self.linkages.values() for local in links}


def configured_spec(
    config: Config, name: str, kind: ProgramKind, program: Program, signature: Signature | None
) -> UnitSpec:
    """The unit `name`, but for its values."""
    unit = config.compute_units[name]
    return UnitSpec(
        config.fps_name(name),
        kind,
        program,
        signature,
        switches=unit.switches,
        limits=dict(unit.limits),
        reads=unit.reads,
        writes=unit.writes,
        after=unit.after,
        ready=unit.ready,
        stop_timeout=unit.stop_timeout,
        respawn=unit.respawn,
    )


def with_configured_values(spec: UnitSpec, config: Config, name: str, modes: Sequence[str]) -> UnitSpec:
    """`spec`, with the values that `config` gives the unit `name` under the linkages `modes`."""
    values = config.fps_values(name, modes)
    trigger_key = ""
    if TRIGGER_NAME in spec.params and TRIGGER_NAME not in values:
        trigger_key = next((key for key, param in spec.params.items() if param.role == "trigger"), "")
    if trigger_key:
        values[TRIGGER_NAME] = values.get(trigger_key, spec.defaults.get(trigger_key, ""))
    given_by_mode: dict[str, str] = {}
    for mode in modes:
        given_by_mode |= dict.fromkeys(config.modes.get(mode, {}).get(name, {}), mode)
    return spec._replace(values=values, trigger_key=trigger_key, given_by_mode=given_by_mode)
