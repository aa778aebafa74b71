"""Starting conf and run processes, and knowing that they have started."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from pathlib import Path

from milk_config import MilkPipesError
from milk_config.terms import Ready
from milk_pipes.engine import header
from milk_pipes.engine.ledger import links_in
from milk_pipes.engine.params import Value
from milk_pipes.operate import carry
from milk_pipes.operate.carry.work import Result, Work
from milk_pipes.operate.decide import bookkeeping
from milk_pipes.operate.decide.starts import feeders, writers_by_stream
from milk_pipes.operate.decide.state import link_flaws
from milk_pipes.operate.host import logs
from milk_pipes.operate.host.marks import mark_of, marked_pids
from milk_pipes.operate.host.scripts import Launch
from milk_pipes.operate.host.tmux import server_of
from milk_pipes.operate.host.windows import launch
from milk_pipes.operate.model.changes import ClearAway, StartConf, StartRun, StopRun, UnitChange
from milk_pipes.operate.model.flow import Flow, stream_names
from milk_pipes.operate.model.live import Live, LiveUnit
from milk_pipes.operate.model.units import Role
from milk_pipes.operate.observe.live import look
from milk_pipes.operate.programs.conditions import Condition, condition_of
from milk_pipes.operate.programs.kinds import DRIVERS
from milk_pipes.operate.programs.protocol import Driver
from milk_pipes.operate.records.workers import EXIT_STATUS_SECONDS
from milk_pipes.system.listener import Outcome
from milk_pipes.system.secrets import fetch_secrets
from milk_pipes.system.waiting import patience, wait_for

_FIRST_FRAMES_SECONDS = 0.1  # a mistake in a step shows only once frames come


class Stage(Enum):
    WAITING = auto()  # for its streams, or for the units that feed it or that it starts after
    LAUNCHED = auto()  # and not yet ready
    UP = auto()
    FINISHED = auto()  # it ran and has ended well, as it may
    FAILED = auto()
    GIVEN_UP = auto()  # and never launched


_OUTCOMES = {
    Stage.UP: Outcome.DONE,
    Stage.FINISHED: Outcome.DONE,
    Stage.FAILED: Outcome.FAILED,
    Stage.GIVEN_UP: Outcome.SKIPPED,
}


@dataclass
class _Start:
    """One worker on its way up."""

    change: UnitChange
    driver: Driver
    launch: Launch
    flow: Flow  # empty for a conf process, which needs no stream
    after: tuple[str, ...] = ()
    ready: Ready | None = None
    stream_names: Mapping[str, Value] = field(default_factory=dict)
    condition: Condition | None = None  # that of `ready`, from its launch until it has held
    ready_by: float = 0.0
    stage: Stage = Stage.WAITING
    why: str = ""  # it failed, or was given up
    alive_since: float | None = None
    gone_since: float | None = None

    @property
    def name(self) -> str:
        return self.change.unit

    def end_as(self, stage: Stage, why: str) -> None:
        self.stage = stage
        self.why = why


def start_conf(work: Work, changes: Sequence[StartConf]) -> Iterator[Result]:
    return _Starter(work, Role.CONF, in_turn=False, linkages={}).start(changes)


def start_run(work: Work, changes: Sequence[StartRun]) -> Iterator[Result]:
    return _Starter(work, Role.RUN, changes[0].in_turn, changes[0].linkages).start(changes)


class _Starter:
    """Takes workers of one role from stage to stage, until none is waiting or launched."""

    def __init__(
        self, work: Work, role: Role, in_turn: bool, linkages: Mapping[str, Mapping[str, str]]
    ) -> None:
        self.work = work
        self.role = role
        self.in_turn = in_turn
        self.linkages = linkages
        self.links = links_in(work.site.shm_dir)
        self.starts: list[_Start] = []

    def start(self, changes: Sequence[UnitChange]) -> Iterator[Result]:
        for change in changes:
            try:
                self.starts.append(self._prepared(change))
            except MilkPipesError as error:  # then none is launched
                yield Result(change, Outcome.FAILED, MilkPipesError(f"{change.unit}: {error}"))
                return
        try:
            self._settle()
            if self.role is Role.RUN:
                self._watch_first_frames()
                self._look_at_streams()
        except (Exception, KeyboardInterrupt):
            for start in self._at(Stage.WAITING):
                start.end_as(Stage.GIVEN_UP, "was not started")
            yield from self._results()  # those that are up, are up
            raise
        yield from self._results()

    def _prepared(self, change: UnitChange) -> _Start:
        work = self.work
        spec = work.applied.units[change.unit]
        driver = DRIVERS[spec.kind]
        place = work.place()
        argv = driver.start_argv(spec.program, spec.fps_name, self.role, place)
        private = fetch_secrets(dict(spec.program.secrets)) | mark_of(work.site, change.unit, self.role)
        worker = Launch(change.unit, spec.fps_name, argv, place.environment(spec.program), private)
        if self.role is Role.CONF:
            return _Start(change, driver, worker, Flow())
        unit = work.look_at(change.unit)
        if unit.run.launched and (change.unit, self.role) in marked_pids(work.site):  # it left a daemon
            for result in carry.stop.clear_away(work, [ClearAway(change.unit, self.role)]):
                if result.error:
                    raise result.error
        names = stream_names(spec, unit.fps.values) if unit.fps else {}
        return _Start(change, driver, worker, unit.flow, spec.after, spec.ready, names)

    def _results(self) -> Iterator[Result]:
        for start in self._at(*_OUTCOMES):
            error = MilkPipesError(f"{start.name} {start.why}") if start.why else None
            yield Result(start.change, _OUTCOMES[start.stage], error)

    def _at(self, *stages: Stage) -> list[_Start]:
        return [start for start in self.starts if start.stage in stages]

    def _settle(self) -> None:
        """The timeout is on progress, however many units there are."""
        while self._at(Stage.WAITING, Stage.LAUNCHED):
            if not wait_for(self._advance, patience()):
                self._time_out()

    def _advance(self) -> bool:
        """Whether any worker has reached another stage."""
        before = [start.stage for start in self.starts]
        for start in self._at(Stage.LAUNCHED):
            self._judge(start)
        while self._give_up_on_blocked():
            pass
        if due := self._due():
            self._launch(due)
        return before != [start.stage for start in self.starts]

    def _launch(self, due: list[_Start]) -> None:
        work = self.work
        for start in due:
            start.stage = Stage.LAUNCHED
            if start.ready:
                self._set_condition(start, start.ready)
        due = [start for start in due if start.stage is Stage.LAUNCHED]
        if self.role is Role.RUN:
            launched = {start.name: start.stream_names for start in due}
            work.record(partial(bookkeeping.before_launch, launched=launched))
        launch(work.site, server_of(work.claim), self.role, [start.launch for start in due])

    def _set_condition(self, start: _Start, ready: Ready) -> None:
        try:
            start.condition = condition_of(ready, self.work.site, self._log(start))
        except MilkPipesError as error:
            self._fail(start, f"was not started: {error}")
        start.ready_by = time.monotonic() + (ready.timeout or patience())

    def _log(self, start: _Start) -> Path:
        return logs.log_path(self.work.site.rootdir, start.name, self.role)

    # Before the launch

    def _missing(self, start: _Start) -> list[str]:
        """The streams without which it must not start: its trigger, and each link that it names."""
        needed = sorted(start.flow.named & self.links.keys())
        if start.flow.trigger:
            needed.insert(0, start.flow.trigger)
        return [stream for stream in needed if not header.peek(self.work.site.stream_path(stream))]

    def _due(self) -> list[_Start]:
        waiting = self._at(Stage.WAITING)
        launched = self._at(Stage.LAUNCHED)
        if self.in_turn:
            waiting = [] if launched else waiting[:1]
        unready = {start.name for start in self._at(Stage.WAITING, Stage.LAUNCHED)}
        possible = [
            start for start in waiting if unready.isdisjoint(start.after) and not self._missing(start)
        ]
        if self.in_turn or not possible:
            return possible
        fed_by = feeders({start.name: start.flow for start in (*waiting, *launched)}, self.links)
        due = [start for start in possible if not fed_by[start.name]]
        if due or launched:
            return due
        # They form a ring. Enter it, if possible, where all the inputs exist.
        complete = [start for start in possible if self._has_all_inputs(start)]
        return (complete or possible)[:1]

    def _has_all_inputs(self, start: _Start) -> bool:
        return all(self.work.site.stream_path(stream).exists() for stream in start.flow.reads)

    def _give_up_on_blocked(self) -> bool:
        """No use waiting for a unit that has failed, or for its stream. Returns whether any gave up."""
        lost = self._at(Stage.FAILED, Stage.GIVEN_UP)
        if not lost:
            return False
        writers = writers_by_stream({start.name: start.flow for start in lost}, self.links)
        for start in self._at(Stage.WAITING):
            if self.in_turn:
                start.end_as(Stage.GIVEN_UP, f"was not started: {lost[0].name} did not start")
            elif earlier := [each.name for each in lost if each.name in start.after]:
                start.end_as(Stage.GIVEN_UP, f"was not started: {earlier[0]} did not start")
            elif never := [stream for stream in self._missing(start) if stream in writers]:
                why = f"{self._lack(never[0])}, and {writers[never[0]][0]} did not start"
                start.end_as(Stage.GIVEN_UP, f"was not started: {why}")
        return len(self._at(Stage.FAILED, Stage.GIVEN_UP)) > len(lost)

    def _lack(self, stream: str) -> str:
        if stream in self.links:
            return f"its stream {stream} links to {self.links[stream]}, which does not exist"
        how = "is empty or cut short" if self.work.site.stream_path(stream).exists() else "does not exist"
        if modes := [mode for mode, links in self.linkages.items() if stream in links]:
            how += f"; to link it, `milk-pipes runstop`, then `milk-pipes up --link {'|'.join(modes)}`"
        return f"its trigger stream {stream} {how}"

    # After the launch

    def _judge(self, start: _Start) -> None:
        unit = self.work.look_at(start.name)
        worker = unit.worker(self.role)
        now = time.monotonic()
        if worker.process:
            start.alive_since = start.alive_since or now
            if start.condition and start.condition.holds():
                start.condition = None
            if start.condition and now > start.ready_by:
                self._fail_unready(start, start.condition)
            elif not start.condition and start.driver.is_ready(unit, self.role, now - start.alive_since):
                start.stage = Stage.UP
                if self.role is Role.RUN:
                    self.work.has_started(start.name)
        elif worker.launched:
            start.gone_since = start.gone_since or now
            if worker.exit_status is not None or now > start.gone_since + EXIT_STATUS_SECONDS:
                self._judge_ending(start, unit)

    def _judge_ending(self, start: _Start, unit: LiveUnit) -> None:
        """Some milk executables exit with 0 on a failure, so that is believed only if an end is expected."""
        worker = unit.worker(self.role)
        must_last = start.driver.is_endless(unit) and start.name in self.work.applied.settings.default_starts
        if worker.exit_status == 0 and self.role is Role.RUN and not must_last:
            start.stage = Stage.FINISHED
            self.work.report.warn(f"{start.name} ran, and has already ended")
        else:
            self._fail(start, f"ended as it started ({worker.ending}){logs.last_words(self._log(start))}")

    def _fail_unready(self, start: _Start, condition: Condition) -> None:
        """It is stopped, or the next command would take it for ready."""
        assert start.ready
        output = logs.quoted_output(logs.last_run(self._log(start)).output)
        self._record_streams()  # while it can still be told which it made
        (stop,) = carry.stop.stop_run(self.work, [StopRun(start.name)])
        if isinstance(stop.error, KeyboardInterrupt):
            raise stop.error
        waited = f"{condition.unmet} within {start.ready.timeout or patience():g} s"
        self._fail(start, f"was not ready: {waited}; {stop.error or 'it is stopped again'}{output}")

    def _fail(self, start: _Start, why: str) -> None:
        # It has had its start, so a later `apply` does not try again unasked.
        self.work.record(lambda applied: bookkeeping.after(applied, start.change))
        start.end_as(Stage.FAILED, why if self.role is Role.RUN else f"has no conf process: it {why}")

    def _time_out(self) -> None:
        launched = self._at(Stage.LAUNCHED)
        for start in launched:
            if start.condition and start.alive_since:
                continue  # it has a time of its own
            advice = f"`milk-pipes logs {start.name}` shows it, and MILK_PIPES_TIMEOUT allows more time"
            output = logs.quoted_output(logs.last_run(self._log(start)).output)
            self._fail(start, f"did not report itself running within {patience():g} s; {advice}{output}")
        if launched:
            return  # those that waited for them get their turn
        waiting = self._at(Stage.WAITING)
        for start in waiting[:1] if self.in_turn else waiting:
            if missing := self._missing(start):
                start.end_as(Stage.GIVEN_UP, f"was not started: {self._lack(missing[0])}")

    def _watch_first_frames(self) -> None:
        up = self._at(Stage.UP)

        def ended() -> list[_Start]:
            return [start for start in up if not self.work.look_at(start.name).is_running]

        if up and wait_for(ended, _FIRST_FRAMES_SECONDS):
            for start in ended():
                start.stage = Stage.LAUNCHED
            self._settle()

    def _record_streams(self) -> Live:
        """Those that the units have made."""
        live = look(self.work.site)
        if live.streams.ledger_is_unsaved:
            self.work.save_ledger(live.streams.ledger)
        return live

    def _look_at_streams(self) -> None:
        """A C unit makes its output anew even over a link."""
        live = self._record_streams()
        broken = {local: flaw for local, flaw in link_flaws(live).items() if local in self.links}
        for start in self._at(Stage.UP, Stage.FINISHED):
            for local in sorted(start.flow.named & broken.keys()):
                self._fail(start, f"has lost a link: {broken[local]}")
