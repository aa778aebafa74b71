"""Starting conf and run processes, and knowing that they have started."""

import time
from collections.abc import Sequence

from milk_config import MilkPipesError
from milk_config.procinfo import ENDLESS
from milk_pipes.engine import header
from milk_pipes.operate import logs
from milk_pipes.operate.compare import Change
from milk_pipes.operate.launch import Launch, launch
from milk_pipes.operate.observe import LiveUnit
from milk_pipes.operate.programs import argv_of, environment_of
from milk_pipes.operate.session import Session
from milk_pipes.operate.states import require
from milk_pipes.operate.workers import Worker
from milk_pipes.system.secrets import fetch_secrets
from milk_pipes.system.waiting import patience, wait_for

# A C unit records its pid before it opens its streams, and a plain command says nothing at all.
# Each counts as started once it has lasted this long, and has gone to sleep or done real work.
_PROBATION = {"unit": 0.04, "command": 0.3}
_BUSY_TICKS = {"unit": 10, "command": 100}
_FIRST_FRAMES = 0.1  # seconds: a mistake in a step shows only once frames come


class _Starter:
    """Workers of one role, from waiting to started or failed."""

    def __init__(self, session: Session, role: str, names: Sequence[str], in_turn: bool = False) -> None:
        self.session, self.live, self.role, self.in_turn = session, session.live, role, in_turn
        self.launches = {name: self._launch(name) for name in names}
        self.flows = {name: self.live.units[name].flow for name in names if role == "run"}
        self.waiting, self.starting, self.up, self.launched = (
            list(names),
            list[str](),
            list[str](),
            set[str](),
        )
        self.alive_since: dict[str, float] = {}
        self.failures: dict[str, str] = {}

    def _launch(self, name: str) -> Launch:
        site, engine, program = self.session.site, self.live.engine, self.live.applied.units[name].program
        try:
            argv = (
                argv_of(program, site.rootdir, engine)
                + [f"{site.fps_name(name)}:{self.role}start"] * program.has_fps
            )
            return Launch(
                name, argv, environment_of(program, engine, site.name), fetch_secrets(program.secrets)
            )
        except MilkPipesError as error:
            raise MilkPipesError(f"{name}: {error}") from None

    def run(self) -> None:
        if any(getattr(self.live.units[name], self.role).launched for name in self.waiting):
            self.session.adopt_streams()  # a launch wipes the record of who made them
        self._settle_all()
        if self.role == "run" and self.up:
            wait_for(lambda: not all(self.live.look_at(name).run.process for name in self.up), _FIRST_FRAMES)
            self.starting, self.up = self.up, []
            self._settle_all()
        if self.failures:
            raise MilkPipesError("\n".join(f"{name} {why}" for name, why in self.failures.items()))

    def _settle_all(self) -> None:
        while self.waiting or self.starting:
            if not wait_for(self._advance, patience()):
                self._give_up()

    def _advance(self) -> bool:
        """Whether anything moved on. So the timeout is on progress, however many units there are."""
        before = len(self.waiting), len(self.starting)
        self.starting = [name for name in self.starting if not self._settled(name)]
        for name in list(self.waiting):
            missing = self._missing(name)
            blockers = [
                other for other in self.failures if self.in_turn or set(missing) & set(self._writes(other))
            ]
            if blockers:
                self.waiting.remove(name)
                lacking = f"{self._lacks(missing[0])}, and " if missing and not self.in_turn else ""
                self.failures[name] = f"was not started: {lacking}{blockers[0]} did not start"
        if due := self._due():
            self.waiting = [name for name in self.waiting if name not in due]
            self.starting += due
            if self.role == "run":
                applied = self.live.applied
                applied.started = [name for name in applied.started if name not in due] + due
                applied.unseen = [key for key in applied.unseen if key.partition(".")[0] not in due]
                self.session.save()
            launch(self.session.site, self.session.tmux, self.role, [self.launches[name] for name in due])
            self.launched.update(due)
        return before != (len(self.waiting), len(self.starting))

    def _writes(self, name: str) -> list[str]:
        written = self.flows[name].writes if name in self.flows else []
        return written + [local for local, remote in self.live.links.items() if remote in written]

    def _missing(self, name: str) -> list[str]:
        """The streams without which it must not start: its trigger, and each link that it names."""
        if name not in self.flows:
            return []
        flow = self.flows[name]
        needed = [flow.trigger] * bool(flow.trigger) + sorted(flow.named & self.live.links.keys())
        return [stream for stream in needed if not header.peek(self.live.engine.stream_path(stream))]

    def _lacks(self, stream: str) -> str:
        if stream in self.live.links:
            return f"its stream {stream} links to {self.live.links[stream]}, which does not exist"
        how = "is empty or cut short" if self.live.engine.stream_path(stream).exists() else "does not exist"
        if modes := [mode for mode, links in self.session.config.systemlinkage.items() if stream in links]:
            how += f"; to link it, `milk-pipes runstop`, then `milk-pipes up --link {'|'.join(modes)}`"
        return f"its trigger stream {stream} {how}"

    def _due(self) -> list[str]:
        if self.in_turn:
            return [] if self.starting else [name for name in self.waiting[:1] if not self._missing(name)]
        possible = [name for name in self.waiting if not self._missing(name)]
        if self.role == "conf":
            return possible
        # A writer goes before its readers: it may make its stream anew, which would strand them.
        writers: dict[str, list[str]] = {}
        for name in (*self.waiting, *self.starting):
            for stream in self._writes(name):
                writers.setdefault(stream, []).append(name)
        due = [
            n
            for n in possible
            if all(w == n for stream in self.flows[n].reads for w in writers.get(stream, ()))
        ]
        if due or self.starting:
            return due
        path = self.live.engine.stream_path  # they form a loop: enter it where the inputs exist
        return sorted(possible, key=lambda name: not all(path(s).exists() for s in self.flows[name].reads))[
            :1
        ]

    def _settled(self, name: str) -> bool:
        unit = self.live.look_at(name)
        worker: Worker = getattr(unit, self.role)
        if worker.process:
            self.up += [name] * (is_up := self._is_up(name, unit, worker))
            return is_up
        if not worker.launched:
            return False
        if (
            worker.status is None
            and time.monotonic() < self.alive_since.setdefault(f"{name} ended", time.monotonic()) + 1
        ):
            return False  # its status is about to be written
        if worker.status == 0 and self._may_end(name, unit):
            self.session.listener.warning(f"{name} ran, and has already ended")
        else:
            self._fail(name, f"ended as it started ({worker.ending})", ended=True)
        return True

    def _is_up(self, name: str, unit: LiveUnit, worker: Worker) -> bool:
        assert unit.spec and worker.process
        kind = "unit" if unit.spec.program.has_fps else "command"
        if kind == "unit" and not worker.announced:
            return False
        if self.role == "conf" or (unit.fps and unit.spec.signature and unit.spec.signature.native):
            return self.role == "conf" or bool(unit.fps and unit.fps.looping)
        lasted = time.monotonic() - self.alive_since.setdefault(name, time.monotonic())
        stat = worker.process.stat()
        settled = stat and (
            stat.state == "S" or stat.cpu_ticks >= _BUSY_TICKS[kind] or lasted > patience() / 2
        )
        return bool(settled and lasted >= _PROBATION[kind])

    def _may_end(self, name: str, unit: LiveUnit) -> bool:
        """Whether exit status 0 can mean finished: some milk executables give it for a failure too."""
        if self.role == "conf":
            return False
        if not unit.fps:
            return name not in self.live.applied.starts
        values = unit.fps.values
        endless = values.get("procinfo.enabled") and values.get("procinfo.loopcntMax") == ENDLESS
        return not endless or name not in self.live.applied.starts

    def _fail(self, name: str, why: str, ended: bool) -> None:
        log = logs.log_path(self.session.site.rootdir, name, self.role)
        wait_for(lambda: not ended or logs.last_run(log)[1], 1)
        role = "" if self.role == "run" else "has no conf process: it "
        self.failures[name] = f"{role}{why}{logs.quoted_output(logs.last_run(log)[0])}"

    def _give_up(self) -> None:
        for name in self.starting:
            advice = f"`milk-pipes logs {name}` shows it, and MILK_PIPES_TIMEOUT allows more time"
            self._fail(name, f"did not report itself running within {patience():g} s; {advice}", ended=False)
        if not self.starting:
            stuck = [name for name in self.waiting[: 1 if self.in_turn else None] if self._missing(name)]
            self.failures |= {
                name: f"was not started: {self._lacks(self._missing(name)[0])}" for name in stuck
            }
            self.waiting = [name for name in self.waiting if name not in stuck]
        self.starting = []


def confstart(session: Session, changes: Sequence[Change]) -> None:
    _Starter(session, "conf", [change.subject for change in changes]).run()


def start(session: Session, changes: Sequence[Change]) -> None:
    names = [change.subject for change in changes]
    starter = _Starter(session, "run", names, in_turn=session.goal.config.runstart is not None)
    linked = session.live.our_links
    try:
        starter.run()
    finally:
        applied = session.look().applied
        session.adopt_streams()
        if resumed := set(applied.resume) & {*starter.launched, *session.live.running}:
            applied.resume = [name for name in applied.resume if name not in resumed]
            session.save()
    if session.live.our_links != linked:  # a C unit makes its output anew, over a link, if that does not fit
        require(session.live, "consistent")
