"""A Python unit's run process: open its streams, then step as procinfo says."""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from milk_config import MilkPipesError, procinfo
from milk_pipes.engine import header
from milk_pipes.engine.params import NO_STREAM, Fps
from milk_pipes.engine.stream import Stream
from milk_pipes.unit.declare import Input, Output, UnitBase
from milk_pipes.unit.outputs import OutputStream

_DEFAULT_TIMEOUT = 2.0
_CNT2_POLL = 0.001  # nobody posts a semaphore when cnt2 moves


def run(unit_class: type[UnitBase], fps: Fps, engine: str, folder: str) -> None:
    fps.announce("run", False)
    _schedule(fps)
    unit = unit_class()
    unit._fps = fps
    preferred = _open_streams(unit, engine, Path(folder))
    loop = _Loop(unit, Path(folder), fps.get("procinfo.triggersname") or preferred)
    try:
        with suppress(KeyboardInterrupt):
            loop.heed_signals()
            fps.announce("run", True)
            loop.run()
        loop.finish()
    finally:
        fps.announce("run", False)


def _schedule(fps: Fps) -> None:
    """Apply `taskset` and `RTprio`. numpy has started its threads by now, so they are pinned too."""
    taskset = fps.get("procinfo.taskset")
    if cpus := procinfo.cpus_of(taskset):
        try:
            for thread in os.listdir("/proc/self/task"):
                os.sched_setaffinity(int(thread), cpus)
        except OSError as error:
            raise MilkPipesError(f"cannot run on CPUs {taskset}: {error.strerror}") from None
    priority = fps.get("procinfo.RTprio")
    if priority > 0:
        try:
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(priority))
        except PermissionError:
            print(f"Warning: not allowed RTprio {priority}; running at normal priority", file=sys.stderr)


def _open_streams(unit: UnitBase, engine: str, folder: Path) -> str:
    """Open the inputs, run `setup`, create the outputs. Returns the name of the Trigger input."""
    inputs: list[Stream] = []
    outputs: list[OutputStream] = []
    trigger = ""
    for key, item in unit._declared.items():
        if not isinstance(item, Input | Output):
            continue
        name = unit._fps.get(key)
        stream: Stream | None
        if name in NO_STREAM:
            stream = None
        elif isinstance(item, Output):
            stream = OutputStream(engine, folder, name)
            outputs.append(stream)
        else:
            stream = Stream(folder / f"{name}{header.SUFFIX}")
            inputs.append(stream)
            if not trigger and item.param.role == "trigger":
                trigger = name
        setattr(unit, item.attribute, stream)
    unit.setup()
    _create_remaining(outputs, inputs)
    return trigger


def _create_remaining(outputs: list[OutputStream], inputs: list[Stream]) -> None:
    """An output that `setup` did not create is made like the first input."""
    for output in outputs:
        if output.created:
            continue
        if not inputs:
            raise MilkPipesError(f"setup must create the output {output.name}: there is no input to copy")
        output.create(inputs[0].shape, inputs[0].dtype)


class _Loop:
    def __init__(self, unit: UnitBase, folder: Path, trigger_name: str) -> None:
        self.unit = unit
        self.fps = unit._fps
        self.folder = folder
        self.trigger_name = trigger_name
        self.trigger: Stream | None = None
        self.seen = (0, 0, 0)
        self.stepping = False
        self.stopping = False
        self.looped: bool = self.fps.get("procinfo.enabled")
        if self.looped and self.fps.get("procinfo.triggermode") not in (procinfo.IMMEDIATE, procinfo.DELAY):
            self._subscribe()

    def heed_signals(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._stop)

    def _subscribe(self) -> Stream:
        if self.trigger_name in NO_STREAM:
            raise MilkPipesError("procinfo.triggermode waits on a stream, and procinfo.triggersname is empty")
        self.trigger = Stream(self.folder / f"{self.trigger_name}{header.SUFFIX}")
        self.trigger.subscribe(self.fps.get("procinfo.semindexrequested"))
        self.seen = self.trigger.counters()
        return self.trigger

    def _stop(self, *_: object) -> None:
        """A step in hand is finished first, so that no frame is half written. A second signal ends it."""
        if self.stopping or not self.stepping:
            raise KeyboardInterrupt
        self.stopping = True

    def run(self) -> None:
        get = self.fps.get
        step = self.unit.step
        if not self.looped:
            step()
            return
        turns = 0  # as in milk, a wait that times out is a turn too
        while not self.stopping:
            limit = get("procinfo.loopcntMax")  # negative for endless
            if 0 <= limit <= turns:
                break
            if self._triggered(get("procinfo.triggermode")):
                self.stepping = True
                step()
                self.stepping = False
            turns += 1

    def finish(self) -> None:
        """Being asked again does not cut it short. SIGTERM, which says that its time is up, does."""
        self.stepping = False
        signal.signal(signal.SIGINT, lambda *_: None)
        try:
            self.unit.finish()
        except KeyboardInterrupt:
            raise MilkPipesError("`finish` was cut short; `stop_timeout` gives it longer") from None

    def _triggered(self, mode: int) -> bool:
        if mode == procinfo.DELAY:
            time.sleep(self.fps.get("procinfo.triggerdelay"))
        if mode in (procinfo.IMMEDIATE, procinfo.DELAY):
            return True
        trigger = self.trigger or self._subscribe()
        timeout = self.fps.get("procinfo.triggertimeout") or _DEFAULT_TIMEOUT
        if mode in (procinfo.SEMAPHORE, procinfo.SEMAPHORE_OR_TIMEOUT):
            return trigger.wait(timeout) or mode == procinfo.SEMAPHORE_OR_TIMEOUT
        return self._wait_for_counter(trigger, mode, timeout)

    def _wait_for_counter(self, trigger: Stream, mode: int, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while True:
            counters = trigger.counters()
            if _counters_trigger(mode, self.seen, counters):
                self.seen = counters
                return True
            left = deadline - time.monotonic()
            if left <= 0:
                return False
            trigger.wait(min(left, _CNT2_POLL) if mode == procinfo.CNT2 else left)


def _counters_trigger(mode: int, seen: tuple[int, int, int], now: tuple[int, int, int]) -> bool:
    """Whether a stream's counters call for a step, given those that were `seen` at the last one."""
    seen_cnt0, seen_cnt1, _ = seen
    cnt0, cnt1, cnt2 = now
    if mode == procinfo.CNT2:
        return cnt0 < cnt2
    if mode == procinfo.CNT1:
        return cnt1 != seen_cnt1
    return cnt0 != seen_cnt0
