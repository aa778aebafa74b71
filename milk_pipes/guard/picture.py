"""What the guard knows: the machine's wiring, and what it must watch for this pipeline's loops."""

import os
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from typing import NamedTuple

from milk_pipes.engine import header
from milk_pipes.engine.ledger import links_in
from milk_pipes.engine.params import Fps
from milk_pipes.engine.raw_stream import RawStream
from milk_pipes.guard.held import HeldMemory
from milk_pipes.operate.decide import paths
from milk_pipes.operate.host.site import Site
from milk_pipes.operate.model.applied import Claim
from milk_pipes.operate.model.live import LiveUnit
from milk_pipes.operate.model.units import UnitSpec
from milk_pipes.operate.model.wiring import RuledStream, UnitRef
from milk_pipes.operate.observe.machine import every_unit
from milk_pipes.system.files import inode_of

Loops = frozenset[UnitRef]  # by their switches' units; only this pipeline's


class LimitedValue(NamedTuple):
    unit: UnitRef
    key: str
    spec: UnitSpec
    fps: Fps
    loops: Loops


class LimitedStream(NamedTuple):
    ruled: RuledStream
    stream: RawStream
    loops: Loops


class Pace(NamedTuple):
    """A stream that a loop lives on: its unit's trigger or, for a clocked unit, each input that is fed."""

    loop: UnitRef
    name: str
    stream: RawStream
    is_trigger: bool
    driven_by: Loops  # those that may leave it silent while they are open


def records_stamp(site: Site) -> Hashable:
    """It changes when any pipeline's records do."""
    stamps = []
    with suppress(OSError), os.scandir(site.rundir.parent) as rundirs:
        stamps += [(rundir.name, rundir.stat().st_mtime_ns) for rundir in rundirs]
    return tuple(stamps)


class Picture:
    def __init__(self, site: Site, claims: dict[str, Claim], meanwhile: Callable[[], None]) -> None:
        """`meanwhile` is called after each unit, since looking at them all takes longer than a trip may."""
        assert isinstance(site.shm, HeldMemory)
        self.site = site
        self.shm = site.shm
        self.claim = claims[site.name]
        self._files: dict[str, Hashable] = {}  # each FPS and stream that matters, as it was
        self._stream_names: set[str] = set()
        self._workers: list[tuple[Fps, tuple[int, int]]] = []
        self.fps: dict[UnitRef, Fps] = {}
        for claim in claims.values():
            for name in claim.applied.initialised & claim.applied.units.keys():
                self._hold_fps(claim, name)
                meanwhile()
        self.units: dict[UnitRef, LiveUnit] = {}
        for ref, unit in every_unit(site, claims):
            self.units[ref] = unit
            meanwhile()
        self.wiring = paths.wiring_of(
            claims, links_in(site.shm_dir), {ref: unit.flow for ref, unit in self.units.items()}
        )
        self.loops = [loop for loop in self.wiring.loops if loop.unit.pipeline == site.name]
        self.running = frozenset(loop.unit for loop in self.loops if self.units[loop.unit].is_running)
        self.switches = self._switches()
        self.paces = self._paces()
        self.values = self._limited_values()
        self.streams = self._limited_streams()

    @property
    def own_units(self) -> dict[str, LiveUnit]:
        return {ref.unit: unit for ref, unit in self.units.items() if ref.pipeline == self.site.name}

    def closed(self) -> set[UnitRef]:
        """Now."""
        return {ref for ref, fps, key in self.switches if fps.get(key)}

    def loops_through(self, unit: UnitRef) -> Loops:
        return frozenset(loop.unit for loop in self.loops if unit in loop.path)

    def is_out_of_date(self) -> bool:
        """Whether a file was replaced, or another tool has started a process. This leaves out the records."""
        if any(fps.workers()[:2] != pids for fps, pids in self._workers):
            return True
        return any(_identity(path) != was for path, was in self._files.items())

    def let_go_of_the_rest(self) -> None:
        """Once nothing uses an earlier picture."""
        self.shm.keep_only(set(self.fps.values()), self._stream_names)

    def _hold_fps(self, claim: Claim, name: str) -> None:
        spec = claim.applied.units[name]
        engine = self.shm.engine(claim.engine)
        self._note(engine.fps_path(spec.fps_name))
        engine.hold(spec)
        if fps := engine.held.get(spec.fps_name):
            self.fps[UnitRef(claim.name, name)] = fps
            self._workers.append((fps, fps.workers()[:2]))

    def _hold_stream(self, name: str) -> RawStream | None:
        self._note(self.shm.stream_path(name))
        self._stream_names.add(name)
        links = [claim.applied.settings.links for claim in self.wiring.claims.values()]
        return self.shm.hold(name, remote=next((each[name] for each in links if name in each), ""))

    def _note(self, path: os.PathLike[str]) -> None:
        self._files[os.fspath(path)] = _identity(os.fspath(path))

    def _ours(self, loops: Iterable[UnitRef]) -> Loops:
        return self.running.intersection(loops)

    def _switches(self) -> list[tuple[UnitRef, Fps, str]]:
        found = []
        for loop in self.loops:
            if fps := self.fps.get(loop.unit):
                found += [
                    (loop.unit, fps, key)
                    for key in self.wiring.spec(loop.unit).switches
                    if _is_readable(fps, key)
                ]
        return found

    def _paces(self) -> list[Pace]:
        fed = {*self.wiring.links, *(stream for flow in self.wiring.flows.values() for stream in flow.writes)}
        found = []
        for loop in self.loops:
            flow = self.units[loop.unit].flow
            for name in [flow.trigger] if flow.trigger else [name for name in flow.reads if name in fed]:
                driven_by = frozenset(paths.loops_driving(self.wiring, self.wiring.real(name)))
                if stream := self._hold_stream(name):
                    found.append(Pace(loop.unit, name, stream, bool(flow.trigger), driven_by))
        return found

    def _limited_values(self) -> list[LimitedValue]:
        found = []
        for ref, fps in self.fps.items():
            spec = self.wiring.spec(ref)
            keys = [key for key in spec.limits_in_force if _is_readable(fps, key)]
            if keys and (loops := self._ours(paths.loops_limited_by_unit(self.wiring, ref))):
                found += [LimitedValue(ref, key, spec, fps, loops) for key in keys]
        return found

    def _limited_streams(self) -> list[LimitedStream]:
        """It takes hold of those with a safe frame too."""
        found = []
        for ruled in self.wiring.ruled:
            stream = self._hold_stream(ruled.name)
            loops = self._ours(paths.loops_limited_by_stream(self.wiring, ruled))
            if stream and loops and ruled.rule.limits:
                found.append(LimitedStream(ruled, stream, loops))
        return found


def _is_readable(fps: Fps, key: str) -> bool:
    return key in fps.params and not fps.params[key].blocked


def _identity(path: str) -> Hashable:
    """A stream gets its header a moment after its file."""
    is_whole = not path.endswith(header.SUFFIX) or header.peek(path) is not None
    return inode_of(path), is_whole
