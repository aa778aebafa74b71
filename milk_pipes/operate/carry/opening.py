"""Opening loops: switches off, then safe frames. It takes no lock, and reports only when it has written.

`open`, the guard, and the precaution before a stop or a start all do it through an `Opening`.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from milk_config import MilkPipesError
from milk_config.tree import toml_text
from milk_pipes.engine import header
from milk_pipes.engine.engines import TurnedOff
from milk_pipes.engine.params import FpsError, FpsState, Value, off_value
from milk_pipes.operate import host
from milk_pipes.operate.carry.report import Report
from milk_pipes.operate.decide import paths, switches
from milk_pipes.operate.host.site import Site
from milk_pipes.operate.model.applied import Claim
from milk_pipes.operate.model.units import ParamRef
from milk_pipes.operate.model.wiring import RuledStream, UnitRef, Wiring
from milk_pipes.system.interruptions import interrupt
from milk_pipes.system.listener import QUIET, Action, Failure, Outcome
from milk_pipes.system.locks import is_locked
from milk_pipes.system.processes import Process, is_frozen, process_of
from milk_pipes.system.waiting import wait_for

if TYPE_CHECKING:
    from milk_pipes.engine.raw_stream import RawStream

# A frame that was on its way as the switch went off may land on the safe frame.
_SETTLING_SECONDS = 0.25  # the longest that a command waits for it; then the guard takes over
_UNSEEN_SECONDS = 0.05  # the wait for a unit that holds no semaphore, and so does not show when it is idle


class _Step(NamedTuple):
    pipeline: str
    action: Action  # as that pipeline words it
    value: Value | None = None
    error: Exception | None = None


class _Carrier(NamedTuple):
    """A unit that may yet write."""

    unit: UnitRef
    process: Process | None  # None if its FPS may not be read
    trigger: str


class Opening:
    def __init__(self, site: Site, claims: Mapping[str, Claim], report: Report) -> None:
        self.opened: list[UnitRef] = []  # the units that had a switch on
        self.without_fps: list[UnitRef] = []  # those whose FPS is missing or damaged
        self.errors: list[str] = []
        self._site = site
        self._claims = claims
        self._report = report
        self._tried: set[UnitRef] = set()
        self._untold: list[_Step] = []
        self._missing: list[str] = []
        self._frames: list[tuple[RawStream, bytes]] = []
        self._carriers: list[_Carrier] = []
        self._written_at = 0.0

    def turn_off(self, units: Iterable[UnitRef], why: str = "") -> None:
        """One that fails does not keep the next from a try."""
        by_pipeline = defaultdict(list)
        for ref in units:
            if ref not in self._tried:
                self._tried.add(ref)
                by_pipeline[ref.pipeline].append(ref)
        for pipeline, refs in by_pipeline.items():
            for ref, outcome in zip(refs, self._turn_off(self._claims[pipeline], refs), strict=True):
                if isinstance(outcome, FileNotFoundError | FpsError):
                    self.without_fps.append(ref)
                elif isinstance(outcome, Exception):
                    self._untold.append(_Step(pipeline, Action("open", ref.unit), error=outcome))
                else:
                    self._note_opened(ref, outcome, why)

    def _turn_off(self, claim: Claim, refs: list[UnitRef]) -> list[TurnedOff]:
        if self._report.dry_run:
            return [self._switches_on(ref) for ref in refs]
        specs = [claim.applied.units[ref.unit] for ref in refs]
        try:
            return self._site.engine(claim).turn_off({spec.fps_name: spec.switches for spec in specs})
        except (MilkPipesError, OSError) as error:  # there is no engine to do it
            return [error for _ in refs]

    def _note_opened(self, ref: UnitRef, were_on: Mapping[str, Value], why: str) -> None:
        if were_on:
            self.opened.append(ref)
        for key, on in were_on.items():
            param = ParamRef(ref.unit, key)
            detail = ", ".join(filter(None, [f"{toml_text(on)} -> {toml_text(off_value(on))}", why]))
            self._untold.append(_Step(ref.pipeline, Action("set", str(param), detail), off_value(on)))
            if ref.pipeline == self._site.name:
                self._report.opened[param] = on

    def interrupt_plan(self, pipeline: str) -> None:
        """It is not waited for. When it has cleaned up, it makes safe again by itself."""
        theirs = self._site.neighbour(self._claims[pipeline])
        step = _Step(pipeline, Action("interrupt", "plan"))
        if step in self._untold:
            return
        try:
            if interrupt(theirs.plan_door, "`milk-pipes open`"):
                self._untold.append(step)
        except PermissionError as error:
            if is_locked(theirs.state_folder):
                self._untold.append(step._replace(error=error))

    def _read(self, ref: UnitRef) -> FpsState | None:
        claim = self._claims[ref.pipeline]
        with suppress(MilkPipesError, OSError):
            return self._site.engine(claim).read(claim.applied.units[ref.unit].fps_name)
        return None

    def _switches_on(self, ref: UnitRef) -> dict[str, Value]:
        fps = self._read(ref)
        values = fps.values if fps else {}
        spec = self._claims[ref.pipeline].applied.units[ref.unit]
        return {key: values[key] for key in switches.switches_on(spec, values)}

    def leave_safe(self, wiring: Wiring, pipelines: Collection[str], loops: Collection[UnitRef]) -> None:
        """Write the safe frames of these pipelines and loops, but none that a closed loop still drives."""
        written = []
        for stream in paths.safe_streams(wiring, pipelines, loops):
            others = [ref for ref in paths.loops_driving(wiring, stream.real) if ref not in self._tried]
            if not any(map(self._switches_on, others)) and self._write_safe(stream):
                written.append(stream.real)
        self._written_at = time.monotonic()
        for ref in paths.carriers(wiring, self.opened, written):
            fps = self._read(ref)
            process = process_of(fps.run_pid) if fps else None
            if process or not fps:
                self._carriers.append(_Carrier(ref, process, wiring.flows[ref].trigger))

    def _write_safe(self, ruled: RuledStream) -> bool:
        """A stream that does not exist drives nothing, and is passed over."""
        assert ruled.rule.safe
        step = _Step(ruled.pipeline, Action("safe", ruled.name, str(ruled.rule.safe)))
        try:
            stream = self._site.shm.stream(ruled.name)
            if not stream:
                self._missing.append(ruled.name)
                return False
            frame = ruled.rule.safe.as_bytes(stream.layout)
        except (MilkPipesError, OSError) as error:
            self._untold.append(step._replace(error=error))
            return False
        if not self._report.dry_run:
            stream.write_bytes(frame)
            self._frames.append((stream, frame))
        self._untold.append(step)
        return True

    def has_settled(self) -> bool:
        """Whether every frame that was on its way has landed, as far as can be told. It does not wait."""
        waited = time.monotonic() - self._written_at
        while self._carriers and self._is_idle(self._carriers[0], waited):
            self._carriers.pop(0)
        return not self._carriers

    def _is_idle(self, carrier: _Carrier, waited: float) -> bool:
        _, process, trigger = carrier
        if process and not process.is_alive():
            return True
        if process and is_frozen(process):
            return False
        semaphore = None
        if process and trigger:
            with suppress(OSError):
                semaphore = header.semaphore_of(self._site.stream_path(trigger), process.pid)
        if not semaphore:
            return waited > _UNSEEN_SECONDS
        return semaphore.waiters > 0 and not semaphore.backlog

    def mend(self) -> None:
        """Write each safe frame again, if something has landed on it."""
        for stream, frame in self._frames:
            if bytes(stream.memory) != frame:
                stream.write_bytes(frame)

    def conclude(self) -> None:
        self.tell()
        if self._frames:
            has_settled = wait_for(self.has_settled, _SETTLING_SECONDS)
            self.mend()
            if not has_settled:
                self._hand_over()

    def _hand_over(self) -> None:
        busy = self._carriers[0].unit.seen_from(self._site.name)
        self._report.warn(
            f"{busy} is still busy, and may yet write; the guard makes safe again once it is idle"
        )
        for ref in self.opened:
            theirs = self._site.neighbour(self._claims[ref.pipeline])
            host.guard_line.nudge(theirs, just_opened=[ref.unit])

    def tell(self) -> None:
        """What was done to another pipeline goes into its journal too."""
        for step in self._untold:
            action = step.action
            if step.pipeline != self._site.name:
                rootdir = self._site.neighbour(self._claims[step.pipeline]).rootdir
                _add(Report(rootdir, QUIET, self._report.command, self._report.dry_run), action, step)
                action = action._replace(subject=f"{step.pipeline}/{action.subject}")
            _add(self._report, action, step)
            if step.error:
                self.errors.append(f"{action.verb} {action.subject} failed: {step.error}")
        self._untold = []
        self._report.tell()
        while self.opened and self._missing:
            self._report.warn(
                f"stream {self._missing.pop()} does not exist, so it did not get its safe frame"
            )

    def raise_errors(self) -> None:
        if self.errors:
            raise MilkPipesError("\n".join(self.errors))


def _add(report: Report, action: Action, step: _Step) -> None:
    if step.error:
        report.add_failure(Failure(action, Outcome.FAILED, str(step.error)))
    else:
        report.add(action, step.value)
