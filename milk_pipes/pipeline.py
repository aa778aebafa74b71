"""`Pipeline`: one rootdir joined to the live system. Each method that changes either takes the lock."""

import os
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from milk_config import Config, ConfigError, MilkPipesError, confresolve
from milk_config.errors import unknown
from milk_config.layout import INCOMING, StrPath, is_rootdir, read_provenance
from milk_pipes.engine.ledger import Ledger
from milk_pipes.engine.params import Value
from milk_pipes.operate import logs, snapshots, tuning
from milk_pipes.operate.locating import locate
from milk_pipes.operate.session import Session
from milk_pipes.operate.site import Site
from milk_pipes.operate.states import require
from milk_pipes.system import files
from milk_pipes.system.listener import QUIET, Action, Listener
from milk_pipes.system.locks import locked

if TYPE_CHECKING:
    from milk_config.model import Plan
    from milk_pipes.engine.stream import Stream
    from milk_pipes.operate.graphs import Graph
    from milk_pipes.operate.report import State
    from milk_pipes.provision.resync import Resync


class Pipeline:
    """`where` is a rootdir, or a short name: `./<name>-rootdir`, else the deployed pipeline of that name.

    A method that acts returns what it did, and raises MilkPipesError for what it could not.
    """

    def __init__(self, where: StrPath = ".", *, listener: Listener = QUIET) -> None:
        self.name, self.rootdir = locate(where)
        self.listener = listener
        self._site = Site(self.name, self.rootdir)
        self._held = threading.local()  # a plan's Python task calls back in, under the plan's lock

    def __repr__(self) -> str:
        return f"Pipeline({str(self.rootdir)!r})"

    @classmethod
    def up_from(cls, confdir: StrPath, link: str | None = None, *, listener: Listener = QUIET) -> Self:
        """Init the rootdir beside a confdir if there is none, then `up`."""
        from milk_pipes.provision import confdir as confdirs
        from milk_pipes.provision.rootdir import init

        source = confdirs.as_confdir(confdir)
        config = confresolve(source)
        _require_linkage(config, link)
        rootdir = source.parent / f"{config.name}-rootdir"
        try:
            if is_new := not os.path.lexists(rootdir):
                listener.actions([Action("init", str(init(source, listener=listener)))])
        except MilkPipesError:
            if is_new := not is_rootdir(rootdir):  # or another `up` has just made it
                raise
        pipeline = cls(rootdir, listener=listener)
        if not is_new:
            pipeline._require_source(source)
        try:
            pipeline.up(link)
        except ConfigError:
            if is_new and not os.listdir(rootdir / "logs"):  # so that the mended confdir starts afresh
                listener.actions([Action("remove", str(rootdir), "it was refused as a whole")])
                files.discard(rootdir)
            raise
        return pipeline

    def _require_source(self, confdir: Path) -> None:
        from milk_pipes.provision.drift import drift

        recorded = read_provenance(self.rootdir)["confdir"]
        found = None
        with suppress(MilkPipesError):
            found = drift(self.rootdir)
        if not found or found.confdir != confdir:
            raise MilkPipesError(
                f"{self.rootdir} came from another confdir, {recorded}. `milk-pipes apply` follows that one, "
                "and a second pipeline needs a `name` and a `loop_number` of its own"
            )
        if changed := found.source_changes:
            raise MilkPipesError(
                f"{confdir.name} has changed since {self.rootdir.name} was made ({', '.join(changed)}); "
                f"run `milk-pipes apply -p {self.name}` first"
            )

    @property
    def config(self) -> Config:
        """The rootdir's configuration, read afresh."""
        return confresolve(self.rootdir)

    def _looking(self) -> Session:
        return Session(self._site, self.listener, "look", dry_run=True)

    @contextmanager
    def _changing(self, command: str, dry_run: bool = False) -> Iterator[Session]:
        with ExitStack() as stack:
            outer = getattr(self._held, "session", None)
            if not dry_run and not outer:
                folder = Ledger(self._site.shm_dir, self.name).make_folder()
                stack.enter_context(locked(folder, self.name, folder / "holder"))
                if (self.rootdir / INCOMING).exists():
                    from milk_pipes.provision.resync import finish

                    finish(self.rootdir)
            self._held.session = session = Session(self._site, self.listener, command, dry_run)
            stack.callback(setattr, self._held, "session", outer)
            if outer:
                session.ledger = session.live.ledger = outer.ledger
            yield session
            session.end()

    def _run(self, session: Session, plan: str, units: Collection[str] = ()) -> list[Action]:
        from milk_pipes.operate.running import run

        run(session, plan, list(units), self)
        return session.done

    def run_plan(self, name: str, *units: str) -> list[Action]:
        with self._changing(name) as session:
            return self._run(session, name, units)

    def plans(self) -> "dict[str, Plan]":
        """The plans that may run."""
        from milk_pipes.operate.plans import plans_of

        return plans_of(self.config)

    def deploy(self, *, dry_run: bool = False) -> list[Action]:
        """Check, claim, create each FPS, load the data and start the conf processes."""
        with self._changing("deploy", dry_run) as session:
            return self._run(session, "deploy")

    def runstart(self, *units: str) -> list[Action]:
        """Start these run processes, or those that start by default."""
        return self.run_plan("runstart", *units)

    def runstop(self, *units: str) -> list[Action]:
        """Stop these run processes, or all."""
        return self.run_plan("runstop", *units)

    def up(self, link: str | None = None) -> list[Action]:
        """Deploy, link and runstart."""
        from milk_pipes.operate import plans, tasks

        with self._changing("up") as session:
            _require_linkage(session.config, link)
            plans.find_plan(session.config, "runstart")
            self._run(session, "deploy")
            if link:
                tasks.link(session, link)
            return self._run(session, "runstart")

    def link(self, mode: str) -> list[Action]:
        """Apply a linkage, in place of any that shares a local name with it."""
        from milk_pipes.operate import tasks

        with self._changing("link") as session:
            _require_linkage(session.config, mode)
            require(session.live, "consistent", mends=["unlink all"])
            tasks.link(session, mode)
            return session.done

    def unlink(self, mode: str = "all") -> list[Action]:
        from milk_pipes.operate import tasks

        with self._changing("unlink") as session:
            tasks.unlink(session, mode)
            return session.done

    def linkages(self) -> dict[str, bool]:
        """Each linkage, and whether it is applied."""
        session = self._looking()
        return {mode: mode in session.live.applied.modes for mode in session.config.systemlinkage}

    def teardown(self, *, streams: bool = False) -> list[Action]:
        """Go back to cold, from any state. Tuned values go to a snapshot; our streams stay unless asked."""
        from milk_pipes.operate import tasks

        with self._changing("teardown") as session:
            self._run(session, "teardown")
            if streams:
                tasks.delete_streams(session)
            return session.done

    def nuke(self) -> list[Action]:
        """Tear down with the streams and the tmux sessions, then delete the rootdir."""
        from milk_pipes.operate import tasks

        with self._changing("nuke") as session:
            self._run(session, "teardown")
            if session.live.claim:
                raise MilkPipesError(f"the teardown plan left {self.name} deployed, so its rootdir is kept")
            tasks.kill_tmux(session, (), always=True)
            tasks.delete_streams(session)
            if is_rootdir(self.rootdir):
                session.tell([Action("remove", str(self.rootdir))])
                files.discard(self.rootdir)
            return session.done

    def apply(
        self, *, dry_run: bool = False, restart: bool = False, unset: Collection[str] = ()
    ) -> list[Action]:
        """Bring the confdir's edits in, and make the smallest change to the live pipeline."""
        from milk_pipes.operate.applying import apply

        with self._changing("apply", dry_run) as session:
            apply(session, restart, unset)
            return session.done

    def resync(
        self,
        *,
        artifacts: Collection[str] = (),
        overrides: Mapping[str, Any] | None = None,
        unset: Collection[str] = (),
        overwrite_local: bool = False,
    ) -> "Resync":
        """Bring the confdir's edits into the rootdir alone, while nothing runs."""
        from milk_pipes.provision.resync import Resync, staged

        with self._changing("resync") as session:
            if running := session.live.running:
                raise MilkPipesError(
                    f"{', '.join(running)} of {self.name} is running; `milk-pipes apply` changes a running "
                    "pipeline, and `milk-pipes runstop` stops it"
                )
            with staged(self.rootdir, self.listener, artifacts, overrides, unset, overwrite_local) as stage:
                stage.commit()
                self.listener.actions(stage.actions)
                return Resync(stage.actions, stage.changes)

    def state(self, *, rates: bool = True) -> "State":
        """Measuring the frame rates takes half a second."""
        from milk_pipes.operate.report import report

        return report(self._looking(), rates)

    def get(self, key: str) -> Any:
        """The live value of CU.PARAM; for a bare CU, all its values."""
        return tuning.get(self._looking().live, key)

    def set(self, values: Mapping[str, Value]) -> list[Action]:
        """Write live values by CU.PARAM: all of them or, if one is wrong, none."""
        with self._changing("set") as session:
            tuning.set_values(session, values)
            return session.done

    def diff(self) -> list[snapshots.Difference]:
        """The live values that differ from the configuration."""
        session = self._looking()
        tuning.require_deployed(session.live)
        return list(snapshots.differences(session.live, session.specs(as_configured=True)))

    def snapshot(self, name: str | None = None, *, keep: bool = False) -> snapshots.Snapshot:
        """Save the tuned values. `keep` also records them as overrides, for every later deploy."""
        with self._changing("snapshot") as session:
            return tuning.snapshot(session, name, keep)

    def snapshots(self) -> list[snapshots.Snapshot]:
        """Oldest first."""
        return snapshots.all_snapshots(self.rootdir / "snapshots")

    def restore(self, name: str) -> list[Action]:
        """Write a snapshot's values back. `last` names the newest."""
        with self._changing("restore") as session:
            tuning.restore(session, name)
            return session.done

    def stream(self, name: str) -> "Stream":
        """Open a stream, to read, write or wait on."""
        from milk_pipes.engine.stream import Stream

        return Stream(self._looking().live.engine.stream_path(name))

    def graph(self) -> "Graph":
        from milk_pipes.operate.graphs import graph_of

        return graph_of(self._looking())

    def logs(self, unit: str, *, conf: bool = False, follow: bool = False) -> Iterator[str]:
        """The lines that a unit's run process, or its conf process, has printed."""
        path = logs.log_path(self.rootdir, unit, "conf" if conf else "run")
        if not path.exists():
            if unit not in (units := self.config.compute_units):
                raise MilkPipesError(unknown("unit", unit, units))
            self.listener.warning(f"{unit} has no {'conf' if conf else 'run'} log yet")
        return logs.read_lines(path, follow)

    def attach_command(self, unit: str) -> list[str]:
        """The command that shows a unit's tmux session on this terminal."""
        from milk_pipes.operate.stopping import our_sessions

        session = self._looking()
        if unit not in our_sessions(session):
            units = session.config.compute_units
            lacks = f"{unit} has no tmux session; `milk-pipes up` makes it"
            raise MilkPipesError(lacks if unit in units else unknown("unit", unit, units))
        return session.tmux.attach_command(self._site.fps_name(unit))


def _require_linkage(config: Config, mode: str | None) -> None:
    if mode is not None and mode not in config.systemlinkage:
        raise MilkPipesError(unknown("linkage", mode, config.systemlinkage))


def run_plan(pipeline: Pipeline | StrPath, name: str) -> list[Action]:
    """Run a built-in plan, or one of the pipeline's own."""
    return (pipeline if isinstance(pipeline, Pipeline) else Pipeline(pipeline)).run_plan(name)


def resync(rootdir: StrPath, *, listener: Listener = QUIET, **options: Any) -> "Resync":
    """`Pipeline.resync`, for a rootdir."""
    return Pipeline(rootdir, listener=listener).resync(**options)
