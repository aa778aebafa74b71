"""Shared memory as the guard uses it: each FPS and stream stays mapped.

So a look costs microseconds, and a loop can still be opened after its files have been deleted.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from milk_config import MilkPipesError
from milk_pipes.engine.choice import chosen_engine
from milk_pipes.engine.direct import fps_class
from milk_pipes.engine.engines import Engine, TurnedOff, turn_off_each
from milk_pipes.engine.params import Fps, FpsError, FpsState, Value, read_state
from milk_pipes.engine.raw_stream import RawStream
from milk_pipes.operate.host.site import SharedMemory
from milk_pipes.operate.model.units import UnitSpec
from milk_pipes.system.files import inode_of


class HeldEngine(Engine):
    def __init__(self, name: str, shm_dir: Path) -> None:
        super().__init__(shm_dir)
        self.name = name
        self.held: dict[str, Fps] = {}
        self._inodes: dict[str, int] = {}
        self._open: list[Fps] = []

    def hold(self, spec: UnitSpec) -> None:
        """Take up the unit's FPS, if it is a new one and whole. One that it replaces stays usable."""
        inode = inode_of(self.fps_path(spec.fps_name))
        if not inode or inode == self._inodes.get(spec.fps_name):
            return
        with suppress(MilkPipesError, OSError):
            fps = fps_class(self.name)(str(self.shm_dir), spec.fps_name)
            self._open.append(fps)
            if fps.params.keys() >= spec.params.keys():
                self.held[spec.fps_name] = fps
                self._inodes[spec.fps_name] = inode

    def keep_only(self, needed: Collection[Fps]) -> None:
        self.held = {name: fps for name, fps in self.held.items() if fps in needed}
        self._inodes = {name: self._inodes[name] for name in self.held}
        for fps in self._open:
            if fps not in needed:
                fps.close()
        self._open = list(self.held.values())

    def _fps(self, fps_name: str) -> Fps:
        if fps_name not in self.held:
            raise FpsError("the guard cannot open it")
        return self.held[fps_name]

    def _read(self, folder: str, fps_name: str) -> FpsState:
        return read_state(self._fps(fps_name))

    def turn_off(self, switches: Mapping[str, Sequence[str]]) -> list[TurnedOff]:
        return turn_off_each(switches, lambda name: nullcontext(self._fps(name)))

    def write(self, fps_name: str, values: Mapping[str, Value]) -> None:
        raise FpsError("the guard only turns switches off")

    def stream_version(self) -> str:
        raise FpsError("the guard makes no stream")


class _HeldStream(NamedTuple):
    stream: RawStream
    inode: int
    remote: str


class HeldMemory(SharedMemory):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._held_engines: dict[str, HeldEngine] = {}
        self._streams: dict[str, _HeldStream] = {}

    def engine(self, claimed: str | None) -> HeldEngine:
        name = claimed or chosen_engine()
        if name not in self._held_engines:
            self._held_engines[name] = HeldEngine(name, self.folder)
        return self._held_engines[name]

    def hold(self, name: str, remote: str) -> RawStream | None:
        """Take up the file that now has this name. `remote` is where the records say that it links to.

        If there is no such file, the one that had the name stays, unless the link has been changed since.
        """
        inode = inode_of(self.stream_path(name))
        held = self._streams.pop(name, None)
        if held and held.remote != remote:
            held = None
        if inode and (not held or held.inode != inode):
            with suppress(MilkPipesError, OSError):
                held = _HeldStream(RawStream(self.stream_path(name)), inode, remote)
        if not held:
            return None
        self._streams[name] = held
        return held.stream

    def keep_only(self, blocks: Collection[Fps], streams: Collection[str]) -> None:
        """What is deleted takes up memory for as long as it is mapped."""
        for engine in self._held_engines.values():
            engine.keep_only(blocks)
        self._streams = {name: held for name, held in self._streams.items() if name in streams}

    def stream(self, name: str) -> RawStream | None:
        return self._streams[name].stream if name in self._streams else super().stream(name)
