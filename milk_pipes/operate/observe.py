"""Observe: the live system as plain data. Looking takes no lock and no semaphore."""

import os
import time
from collections.abc import Callable, Collection
from functools import cached_property
from typing import NamedTuple

from milk_pipes.engine import header
from milk_pipes.engine.choice import EMBEDDED, FPS_SUFFIXES, MILK
from milk_pipes.engine.engines import Engine
from milk_pipes.engine.header import Layout
from milk_pipes.engine.ledger import Ledger, links_in
from milk_pipes.engine.params import FpsError, FpsState
from milk_pipes.operate.applied import Applied, UnitSpec
from milk_pipes.operate.claim import Claim, all_claims
from milk_pipes.operate.flow import Flow, flow_of
from milk_pipes.operate.site import Site
from milk_pipes.operate.workers import ROLES, Worker, read_worker, record_path, recorded_units
from milk_pipes.system.processes import all_processes, with_descendants

_SLACK_NS = 20_000_000  # start times and file times move in kernel ticks


class LiveUnit(NamedTuple):
    spec: UnitSpec | None  # as applied
    fps: FpsState | None
    damage: str  # why its FPS cannot be read, if so
    conf: Worker
    run: Worker

    @property
    def has_block(self) -> bool:
        return bool(self.fps or self.damage)

    @property
    def flow(self) -> Flow:
        return flow_of(self.spec, self.fps and self.fps.values) if self.spec else Flow([], [], "", set())


class LiveStream(NamedTuple):
    """A real file, not a link."""

    header: header.Header | None  # None if it is damaged
    ours: bool

    def fits(self, layout: Layout) -> bool:
        return bool(self.header and self.header.layout == layout)


class Live:
    """One look at a pipeline. The streams are looked at when first asked for."""

    def __init__(
        self, site: Site, configured: Callable[[], Collection[str]], ledger: Ledger | None = None
    ) -> None:
        self.site, self.ledger = site, ledger or Ledger(site.shm_dir, site.name)
        found = site.claim()
        #: The claim of another rootdir on our name. Nothing under that name is then ours.
        self.rival = found if found and found.held_by_other_than(site.rootdir) else None
        self.claim: Claim | None = None if self.rival else found
        self.engine: Engine = site.engine(self.claim)
        self.applied = (self.claim and self.claim.applied) or Applied()
        self._configured = configured

    @cached_property
    def units(self) -> dict[str, LiveUnit]:
        names = list(self.applied.units)
        if not self.rival and (not self.claim or self.claim.flaw):
            # With no record to go by, whatever has our units' names is ours, unless another claim lists it.
            taken = {
                name for other in all_claims(self.site.shm_dir, self.site.name) for name in other.fps_names()
            }
            others = (*self._configured(), *recorded_units(self.site.rundir))
            names += [name for name in others if self.site.fps_name(name) not in taken]
        return {name: self.look_at(name) for name in dict.fromkeys(names)}

    def look_at(self, unit: str) -> LiveUnit:
        """A unit as it is now."""
        fps_name, spec = self.site.fps_name(unit), self.applied.units.get(unit)
        fps, damage = None, ""
        try:
            fps = self.engine.read(fps_name) if not spec or spec.program.has_fps else None
        except FpsError as error:
            damage = str(error)
        pids = (fps.conf_pid, fps.run_pid) if fps else (0, 0)
        conf, run = (
            read_worker(record_path(self.site.rundir, unit, role), fps_name, pid)
            for role, pid in zip(ROLES, pids, strict=True)
        )
        return LiveUnit(spec, fps, damage, conf, run)

    @property
    def running(self) -> list[str]:
        return [name for name, unit in self.units.items() if unit.run.process]

    @cached_property
    def links(self) -> dict[str, str]:
        """Every link in shared memory, anyone's."""
        return links_in(self.site.shm_dir)

    @cached_property
    def our_links(self) -> dict[str, str]:
        declared = {} if self.rival else self.ledger.links
        return {local: remote for local, remote in declared.items() if self.links.get(local) == remote}

    def linked_by_others(self, stream: str) -> list[str]:
        return [
            local for local, remote in self.links.items() if remote == stream and local not in self.our_links
        ]

    @cached_property
    def streams(self) -> dict[str, LiveStream]:
        """Every stream in shared memory, anyone's."""
        found = {}
        for file in os.listdir(self.site.shm_dir):
            name = file.removesuffix(header.SUFFIX)
            if name != file and name not in self.links:
                held = header.peek(path := self.site.shm_dir / file)
                ours = not self.rival and (self.ledger.owns(name, path) or self._made_by_a_unit(held))
                found[name] = LiveStream(held, ours)
        return found

    def set_aside(self, stream: str) -> LiveStream | None:
        path = self.ledger.aside_path(stream)
        return LiveStream(header.peek(path), True) if path.exists() else None

    def is_covered(self, stream: str) -> bool:
        """Whether our stream of this name belongs aside: a link of ours has the name, or should have."""
        is_vacant = stream not in self.links and stream not in self.streams
        return stream in self.our_links or (is_vacant and not self.rival and stream in self.ledger.links)

    def stream_behind(self, stream: str) -> LiveStream | None:
        """The real file of this name, whether in place or set aside."""
        return self.set_aside(stream) if self.is_covered(stream) else self.streams.get(stream)

    def _made_by_a_unit(self, stream: header.Header | None) -> bool:
        """A header names its creator's pid, which meant our worker only while that lived."""
        if not stream:
            return False
        began, ended = self._lifetimes.get(stream.creator, (0, -1))
        # Some milk builds stamp a stream by the TAI clock and some by UTC, which lags it.
        tai_lead = time.clock_gettime_ns(time.CLOCK_TAI) - time.time_ns()
        return began - _SLACK_NS <= stream.created_ns <= ended + tai_lead + _SLACK_NS

    @cached_property
    def _lifetimes(self) -> dict[int, tuple[int, int]]:
        now = time.time_ns()
        booted, tick = now - time.clock_gettime_ns(time.CLOCK_BOOTTIME), 10**9 // os.sysconf("SC_CLK_TCK")
        workers = [worker for unit in self.units.values() for worker in (unit.conf, unit.run)]
        table = all_processes() if any(worker.process for worker in workers) else []
        spans = {}
        for worker in workers:
            family = with_descendants(worker.process, table) if worker.process else []
            for process, ended in (
                (worker.launched, worker.ended_ns),
                *((member, None) for member in family),
            ):
                if process:
                    spans[process.pid] = booted + process.start_ticks * tick, ended or now + 10**9
        return spans

    def milk_blocks(self) -> list[str]:
        """The FPS files of real milk, which the embedded engine must not sit among."""
        if self.engine.name != EMBEDDED:
            return []
        return sorted(name for name in os.listdir(self.site.shm_dir) if name.endswith(FPS_SUFFIXES[MILK]))
