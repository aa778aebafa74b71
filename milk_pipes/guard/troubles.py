"""The reasons to open a closed loop. Each is also a reason not to close an open one."""

import time
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import NamedTuple

from milk_pipes.engine.header import StreamError
from milk_pipes.engine.params import as_written
from milk_pipes.engine.raw_stream import RawStream
from milk_pipes.guard.picture import LimitedStream, Loops, Pace, Picture
from milk_pipes.guard.pulse import Pulse, stall_limit
from milk_pipes.operate.decide import paths
from milk_pipes.operate.decide.limits import broken_limits
from milk_pipes.operate.model.live import WorkerStatus
from milk_pipes.operate.model.wiring import UnitRef
from milk_pipes.operate.observe.stranded import stale_streams
from milk_pipes.system.processes import Process, is_frozen

_SMALL_BYTES = 2**20


class Trouble(NamedTuple):
    loops: Loops
    why: str


class Troubles:
    """What it has seen so far is kept from one picture to the next."""

    def __init__(self, picture: Picture) -> None:
        self._pulses: dict[RawStream, Pulse] = {}
        self._frozen_since: dict[Process, float] = {}
        self.renew(picture)

    def renew(self, picture: Picture) -> None:
        self._picture = picture
        self._name = picture.site.name
        self._stall = picture.claim.applied.settings.guard.stall
        now = time.monotonic()
        self._pulses = {
            pace.stream: self._pulses.get(pace.stream) or Pulse(pace.stream.count, now, _age(pace.stream))
            for pace in picture.paces
        }
        self._sound_values: list[object] = []
        self._sound_counts: dict[int, int] = {}  # by place in the picture
        self._judges = [_judge_of(each) for each in picture.streams]

    def feel_pulses(self, closed: Collection[UnitRef]) -> None:
        now = time.monotonic()
        for pace in self._picture.paces:
            pulse = self._pulses[pace.stream]
            count = pace.stream.count
            if count == pulse.count:
                pulse.see_no_frame(now)
            else:
                pulse.see_frames(count, now, _age(pace.stream), pace.loop in closed)

    def expect_frames_from(self, just_closed: Collection[UnitRef]) -> None:
        """A silent stream that these loops drive gets its full time to begin."""
        for pace in self._picture.paces:
            pulse = self._pulses[pace.stream]
            if not pace.driven_by.isdisjoint(just_closed):
                pulse.watched_since = pulse.last_seen

    # What is looked at often, while a loop is closed

    def quick(self, closed: Collection[UnitRef]) -> list[Trouble]:
        now = time.monotonic()
        stalled = [
            (pace, limit) for pace, pulse, limit in self._paced(closed) if now >= pulse.deadline(limit)
        ]
        found = [
            Trouble(frozenset([pace.loop]), f"{pace.name} has stalled: no frame for {limit:g} s")
            for pace, limit in stalled
        ]
        return [*found, *self._values(), *self.streams()]

    def next_deadline(self, closed: Collection[UnitRef]) -> float:
        return min((pulse.deadline(limit) for _, pulse, limit in self._paced(closed)), default=float("inf"))

    def _paced(self, loops: Collection[UnitRef]) -> Iterator[tuple[Pace, Pulse, float]]:
        for pace in self._picture.paces:
            if pace.loop in loops and pace.loop in self._picture.running:
                pulse = self._pulses[pace.stream]
                if limit := pulse.limit(self._stall, pace.is_trigger):
                    yield pace, pulse, limit

    def _values(self, but: Collection[str] = ()) -> list[Trouble]:
        held = [each.fps.get(each.key) for each in self._picture.values]
        if held == self._sound_values:
            return []
        found = []
        for each, value in zip(self._picture.values, held, strict=True):
            name = f"{each.unit.seen_from(self._name)}.{each.key}"
            param = each.fps.params[each.key]
            if name not in but and (limits := broken_limits(each.spec, each.key, param, value)):
                found.append(
                    Trouble(each.loops, f"{name} is {as_written(param, value)}, outside its limits {limits}")
                )
        if not found and not but:
            self._sound_values = held
        return found

    def streams(self) -> list[Trouble]:
        """Each is looked at only if it has a new frame."""
        found = []
        for place, each in enumerate(self._picture.streams):
            count = each.stream.count
            if count == self._sound_counts.get(place):
                continue
            if how := self._judges[place]():
                found.append(Trouble(each.loops, f"stream {each.ruled.name} holds {how}"))
            else:
                self._sound_counts[place] = count
        return found

    # What is looked at now and then

    def doubt_streams(self) -> None:
        """Have the small ones looked at again, in case one was changed in place and not posted."""
        for place, each in enumerate(self._picture.streams):
            if len(each.stream.memory) <= _SMALL_BYTES:
                self._sound_counts.pop(place, None)

    def frozen(self, closed: Collection[UnitRef], at_once: bool = False) -> list[Trouble]:
        """A frozen unit is a stall, and has as long."""
        limit = stall_limit(self._stall)
        picture = self._picture
        now = time.monotonic()
        since = {}
        found = []
        for ref in self._on_paths(closed) if limit else ():
            process = picture.units[ref].run.process
            if limit and process and is_frozen(process):
                since[process] = self._frozen_since.get(process, now)
                if at_once or now - since[process] >= limit:
                    why = f"{ref.seen_from(self._name)} is frozen, as by SIGSTOP"
                    found.append(Trouble(picture.loops_through(ref) & picture.running, why))
        if not at_once:
            self._frozen_since = since
        return found

    def standing(self, loops: Collection[UnitRef]) -> list[Trouble]:
        """What the picture itself shows."""
        picture = self._picture
        found = []
        for ref in self._on_paths(loops):
            unit = picture.units[ref]
            name = ref.seen_from(self._name)
            if unit.run.status is WorkerStatus.DIED:
                found.append(Trouble(picture.loops_through(ref), f"{name} has died ({unit.run.ending})"))
            elif ref in loops and unit.is_running and not unit.fps_exists:
                found.append(Trouble(frozenset([ref]), f"the FPS of {name} was deleted"))
            elif (
                ref in loops
                and stall_limit(self._stall)
                and unit.flow.trigger in stale_streams(picture.site, unit, picture.wiring.links)
            ):
                found.append(
                    Trouble(
                        frozenset([ref]), f"{name} waits on an old {unit.flow.trigger}, which was replaced"
                    )
                )
        return found

    def _on_paths(self, loops: Collection[UnitRef]) -> list[UnitRef]:
        return sorted({ref for loop in self._picture.loops if loop.unit in loops for ref in loop.path})

    # Before a loop is closed

    def against_closing(self, loops: Collection[UnitRef], written: Collection[str]) -> list[str]:
        """`written` are the values that are replaced first."""
        self._sound_counts = {}
        found = [
            *self.standing(loops),
            *self.frozen(loops, at_once=True),
            *self._values(but=written),
            *self.streams(),
        ]
        reasons = [trouble.why for trouble in found if not trouble.loops.isdisjoint(loops)]
        for pace, pulse, limit in self._paced(loops):
            if pulse.is_silent(limit) and pace.driven_by.isdisjoint(loops):
                reasons.append(f"{pace.name} has stalled: it gives no frames")
        return [*reasons, *self._unfit_safe_frames(loops)]

    def _unfit_safe_frames(self, loops: Collection[UnitRef]) -> Iterator[str]:
        for ruled in paths.safe_streams(self._picture.wiring, [self._name], loops):
            try:
                stream = self._picture.shm.stream(ruled.name)
                if stream and ruled.rule.safe:
                    ruled.rule.safe.as_bytes(stream.layout)
            except (StreamError, OSError) as error:
                yield f"{ruled.name} could not be made safe: {error}"


def _age(stream: RawStream) -> float:
    """Some builds of milk stamp a frame by UTC, which lags the TAI of the others."""
    age = stream.age
    tai_lead = round(time.clock_gettime(time.CLOCK_TAI) - time.time())
    return age - tai_lead if age >= tai_lead else age


def _judge_of(limited: LimitedStream) -> Callable[[], str]:
    """A function that says how the present frame leaves its limits, if it does."""
    import numpy as np  # only a guard that watches a stream's limits pays for it

    from milk_pipes.engine.stream import beyond

    _, dtype = limited.stream.layout
    assert limited.ruled.rule.limits
    return partial(beyond, np.frombuffer(limited.stream.memory, dtype), limited.ruled.rule.limits)
