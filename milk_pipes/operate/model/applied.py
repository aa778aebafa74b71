"""What we hold to be deployed: the claim, and what was last applied under it."""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from milk_config.terms import Guard, Limits
from milk_pipes.engine.params import Value
from milk_pipes.engine.safe_frame import SafeFrame
from milk_pipes.operate.model.units import ParamRef, UnitSpec


class StreamRule(NamedTuple):
    """What keeps one stream safe, whoever makes it."""

    safe: SafeFrame | None = None
    limits: Limits | None = None


class Settings(NamedTuple):
    """What holds for a pipeline as a whole."""

    modes: tuple[str, ...] = ()  # the linkages in force
    links: Mapping[str, str] = {}  # what those ask for, from local name to remote
    default_starts: tuple[str, ...] = ()  # the units that start when none is named
    kill_tmux: bool = False
    rules: Mapping[str, StreamRule] = {}  # by the stream's local name
    guard: Guard = Guard()


class Applied(NamedTuple):
    """What was last applied to a deployed pipeline. It is how an edit is told from a tuned value."""

    rootdir: str = ""
    settings: Settings = Settings()
    units: Mapping[str, UnitSpec] = {}
    streams: Mapping[str, str] = {}  # a digest of what was loaded into each; empty until it is whole
    initialised: frozenset[str] = frozenset()  # the units whose FPS has had all its values
    start_order: tuple[str, ...] = ()  # the units that were ever started, the latest last
    set_by_hand: frozenset[ParamRef] = frozenset()  # what `set` or `restore` was given
    awaiting_start: frozenset[ParamRef] = frozenset()  # written, and read by the unit only as it starts
    started_with: Mapping[str, Mapping[str, Value]] = {}  # each unit's stream names, at its last start

    # The rest lets a command that failed or was killed be run again.
    to_start: tuple[str, ...] = ()  # the units that `apply` has yet to start
    in_snapshot: Mapping[ParamRef, Value] = {}  # the tuned values that the command has saved
    carried_over: Mapping[ParamRef, Value] = {}  # those of a destroyed FPS, for the one that replaces it

    @property
    def needs_guard(self) -> bool:
        if not self.settings.guard.enabled:
            return False
        if any(rule.limits for rule in self.settings.rules.values()):
            return True
        return any(spec.closes_a_loop or spec.limits_in_force or spec.respawn for spec in self.units.values())


class ClaimFlaw(StrEnum):
    """Why a claim cannot be trusted."""

    EARLIER_BOOT = "is from an earlier boot"
    DAMAGED = "is damaged, or is another tool's"
    NEWER_FORMAT = "was made by a later milk-pipes than this"


class Claim(NamedTuple):
    """A rootdir's hold on a name and a loop number. A field that a damaged claim has lost is None."""

    name: str
    loop_number: int | None = None
    rootdir: Path | None = None
    engine: str | None = None
    tmux_socket: str | None = None
    user: str | None = None
    deployed: datetime | None = None
    applied: Applied = Applied()
    flaw: ClaimFlaw | None = None

    @property
    def fps_names(self) -> set[str]:
        return {spec.fps_name for spec in self.applied.units.values()}
