"""One look at a live pipeline. It does not change afterwards: to know more, look again."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from milk_pipes.engine.header import Header, Layout
from milk_pipes.engine.ledger import Ledger
from milk_pipes.engine.params import FpsState, Value
from milk_pipes.operate.model.applied import Applied, Claim
from milk_pipes.operate.model.flow import Flow, flow_of
from milk_pipes.operate.model.units import Role, UnitSpec
from milk_pipes.system.processes import Process, describe_exit

_STOPPED_BY_HAND = 130  # the exit status after Ctrl-C in its window, as milk's own runstop types it


class WorkerStatus(StrEnum):
    RUNNING = "running"
    STOPPED = "stopped"
    FINISHED = "finished"
    DIED = "died"


class Worker(NamedTuple):
    """A unit's conf or run process."""

    announced: Process | None = None  # the live process that the FPS records, whoever started it
    launched: Process | None = None  # the process that we started, alive or not
    launched_lives: bool = False
    exit_status: int | None = None  # how that one ended
    ended_ns: int | None = None

    @property
    def process(self) -> Process | None:
        """None unless one is alive."""
        if self.announced:
            return self.announced
        return self.launched if self.launched_lives else None

    @property
    def status(self) -> WorkerStatus:
        if self.process:
            return WorkerStatus.RUNNING
        if not self.launched or self.exit_status == _STOPPED_BY_HAND:
            return WorkerStatus.STOPPED
        if self.exit_status == 0:
            return WorkerStatus.FINISHED
        return WorkerStatus.DIED

    @property
    def ending(self) -> str:
        if self.exit_status is None:
            return "lost with its tmux window"
        return describe_exit(self.exit_status)


@dataclass(frozen=True)
class LiveUnit:
    fps_name: str
    spec: UnitSpec | None = None  # as applied; None if no record tells
    fps: FpsState | None = None
    fps_damage: str = ""  # why its FPS cannot be read, if so
    conf: Worker = field(default_factory=Worker)
    run: Worker = field(default_factory=Worker)
    started_with: Mapping[str, Value] = field(default_factory=dict)  # its stream names, at its last start

    @property
    def fps_exists(self) -> bool:
        return bool(self.fps or self.fps_damage)

    @property
    def is_running(self) -> bool:
        return self.run.process is not None

    @property
    def has_process(self) -> bool:
        return bool(self.conf.process or self.run.process)

    @cached_property
    def flow(self) -> Flow:
        if not self.spec:
            return Flow()
        if not self.fps:
            return flow_of(self.spec)
        in_use = self.started_with if self.run.launched_lives else {}  # whatever has been written since
        return flow_of(self.spec, {**self.fps.values, **in_use})

    def worker(self, role: Role) -> Worker:
        return self.conf if role is Role.CONF else self.run


class LiveStream(NamedTuple):
    """A real file, not a link."""

    header: Header | None  # None if it is damaged
    ours: bool

    def fits(self, layout: Layout) -> bool:
        return self.header is not None and self.header.layout == layout


class Streams(NamedTuple):
    """The streams and links in shared memory, anyone's."""

    files: Mapping[str, LiveStream] = {}
    links: Mapping[str, str] = {}  # from local name to remote
    aside: Mapping[str, LiveStream] = {}  # ours, kept while a link has their name
    ledger: Ledger = Ledger()  # what is ours
    ledger_is_unsaved: bool = False  # this look found out more than the ledger's file holds

    def is_our_link(self, local: str) -> bool:
        return local in self.links and self.ledger.links.get(local) == self.links[local]

    def is_foreign_link(self, local: str) -> bool:
        return local in self.links and not self.is_our_link(local)

    @property
    def our_links(self) -> dict[str, str]:
        return {local: remote for local, remote in self.ledger.links.items() if self.is_our_link(local)}

    def foreign_links_to(self, stream: str) -> list[str]:
        return [local for local in self.links if self.links[local] == stream and not self.is_our_link(local)]

    def belongs_aside(self, stream: str) -> bool:
        """Whether a link of ours has this name, or should have and nothing else has it."""
        if stream in self.links:
            return self.is_our_link(stream)
        return stream in self.ledger.links and stream not in self.files

    def file_of(self, stream: str) -> LiveStream | None:
        """The real file of this name, whether in place or set aside."""
        return self.aside.get(stream) if self.belongs_aside(stream) else self.files.get(stream)


@dataclass(frozen=True)
class Live:
    name: str
    rootdir: Path
    engine: str
    claim: Claim | None = None  # None unless it is ours
    rival: Claim | None = None  # another rootdir's claim on our name; nothing under the name is then ours
    applied: Applied = field(default_factory=Applied)
    units: Mapping[str, LiveUnit] = field(default_factory=dict)
    streams: Streams = field(default_factory=Streams)
    rootdir_exists: bool = True
    unclaimed: tuple[str, ...] = ()  # with no claim: the units that have left any process, a daemon too

    @property
    def running(self) -> list[str]:
        return [name for name, unit in self.units.items() if unit.is_running]

    def is_loaded(self, stream: str, digest: str) -> bool:
        """Whether deploy gave the stream this content, and it is still there."""
        if self.applied.streams.get(stream) != digest:
            return False
        if file := self.streams.file_of(stream):
            return file.header is not None
        return self.streams.is_foreign_link(stream)  # which is not ours to mend
