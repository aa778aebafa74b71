"""`Pipeline`: one rootdir joined to the live system. All changes take the lock, but `open` and `set`."""

import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

import milk_config
from milk_config.layout import StrPath
from milk_pipes.engine.params import Value
from milk_pipes.operate import commands
from milk_pipes.operate.host.site import Site
from milk_pipes.operate.model.units import Role
from milk_pipes.operate.observe.locate import is_this_shells, locate, site_of
from milk_pipes.system.listener import QUIET, Action, Listener

if TYPE_CHECKING:
    from milk_config import Config
    from milk_config.model import Plan
    from milk_pipes.engine.stream import Stream
    from milk_pipes.operate.commands.graph import Graph
    from milk_pipes.operate.commands.job import Job
    from milk_pipes.operate.commands.status import State
    from milk_pipes.operate.commands.view import View
    from milk_pipes.operate.decide.tuning import Difference
    from milk_pipes.operate.records.snapshots import Snapshot
    from milk_pipes.provision.resync import Resync


class Pipeline:
    """`where` is a rootdir, or a short name: `./<name>-rootdir`, else the deployed pipeline of that name.

    A method that acts returns what it did, and raises MilkPipesError for what it could not.
    """

    def __init__(self, where: StrPath = ".", *, listener: Listener = QUIET) -> None:
        self._site = locate(where)
        self.name = self._site.name
        self.rootdir = self._site.rootdir
        self.listener = listener
        self._threads_with_lock: set[int] = set()

    def __repr__(self) -> str:
        return f"Pipeline({str(self.rootdir)!r})"

    @classmethod
    def up_from(cls, confdir: StrPath, link: str | None = None, *, listener: Listener = QUIET) -> Self:
        """Init the rootdir beside a confdir if there is none, then `up`."""
        with commands.up.rootdir_beside(confdir, link, listener) as rootdir:
            pipeline = cls(rootdir, listener=listener)
            pipeline.up(link)
        return pipeline

    @property
    def config(self) -> "Config":
        """The rootdir's configuration, read afresh."""
        return milk_config.confresolve(self.rootdir)

    def _found(self) -> Site:
        """Its site as it is now: another shell may have deployed it elsewhere since."""
        site = self._site = site_of(self.name, self.rootdir, self._site)
        if not is_this_shells(site):
            self.listener.warning(
                f"{self.name} is deployed in {site.shm_dir}, which is not this MILK_SHM_DIR"
            )
        return site

    def _looking(self) -> "View":
        return commands.view.View(self._found(), self.listener)

    def _job(self, command: str, dry_run: bool = False) -> "Job":
        return commands.job.Job(self._found(), self.listener, command, dry_run)

    @contextmanager
    def _changing(self, command: str, dry_run: bool = False) -> "Iterator[Job]":
        job = self._job(command, dry_run)
        with self._locked(job):
            yield job

    @contextmanager
    def _stopping(self, command: str, plan: str, units: Sequence[str] = ()) -> "Iterator[Job]":
        job = self._job(command)
        commands.plans.open_ahead_of(job, plan, units)
        with self._locked(job, stops=True):
            yield job

    @contextmanager
    def _locked(self, job: "Job", stops: bool = False) -> Iterator[None]:
        thread = threading.get_ident()
        if job.report.dry_run or thread in self._threads_with_lock:  # a plan's Python task calls back in
            yield
            return
        try:
            self._threads_with_lock.add(thread)
            with commands.locking.holding_lock(job, stops):
                yield
        finally:
            self._threads_with_lock.discard(thread)

    # Making safe

    def open(self) -> list[Action]:
        """Turn every switch off, interrupt a running plan, and write each safe frame. It never waits."""
        return commands.opening.open_pipeline(self._found(), self.listener)

    # Up and down

    def run_plan(self, name: str, *units: str) -> list[Action]:
        stops = commands.plans.is_stopping(name)
        with self._stopping(name, name, units) if stops else self._changing(name) as job:
            commands.plans.run_plan(job, name, units, self)
        return job.report.done

    def plans(self) -> "dict[str, Plan]":
        """The plans that may run."""
        return commands.plans.allowed_plans(self._looking())

    def deploy(self, *, dry_run: bool = False) -> list[Action]:
        """Check, claim, create each FPS, load the data and start the conf processes."""
        with self._changing("deploy", dry_run) as job:
            commands.plans.run_plan(job, "deploy", (), self)
        return job.report.done

    def runstart(self, *units: str) -> list[Action]:
        """Start these run processes, or those that start by default."""
        return self.run_plan("runstart", *units)

    def runstop(self, *units: str) -> list[Action]:
        """Stop these run processes, or all."""
        return self.run_plan("runstop", *units)

    def restart(self, *units: str) -> list[Action]:
        """Stop and start these run processes, and any reader that this strands."""
        with self._changing("restart") as job:
            commands.starting.restart(job, units)
        return job.report.done

    def respawn(self, unit: str) -> list[Action]:
        """Start a unit if it has died, and not if it was stopped. It is what the guard calls."""
        with self._changing("respawn") as job:
            commands.starting.respawn(job, unit)
        return job.report.done

    def up(self, link: str | None = None) -> list[Action]:
        """Deploy, link and runstart."""
        with self._changing("up") as job:
            commands.up.up(job, link, self)
        return job.report.done

    def teardown(self, *, streams: bool = False) -> list[Action]:
        """Go back to cold, from any state. Tuned values go to a snapshot; our streams stay unless asked."""
        with self._stopping("teardown", "teardown") as job:
            commands.teardown.teardown(job, streams, self)
        return job.report.done

    def nuke(self) -> list[Action]:
        """Tear down with the streams and the tmux sessions, then delete the rootdir."""
        with self._stopping("nuke", "teardown") as job:
            commands.teardown.nuke(job, self)
        return job.report.done

    # Links

    def link(self, mode: str) -> list[Action]:
        """Apply a linkage, in place of any that shares a local name with it."""
        with self._changing("link") as job:
            commands.link.link(job, mode)
        return job.report.done

    def unlink(self, mode: str = "all") -> list[Action]:
        with self._changing("unlink") as job:
            commands.link.unlink(job, mode)
        return job.report.done

    def linkages(self) -> dict[str, bool]:
        """Each linkage, and whether it is applied."""
        view = self._looking()
        applied = view.look().applied.settings.modes
        return {mode: mode in applied for mode in view.config.systemlinkage}

    # Edits

    def apply(
        self, *, dry_run: bool = False, restart: bool = False, unset: Collection[str] = ()
    ) -> list[Action]:
        """Bring the confdir's edits in, and make the smallest change to the live pipeline."""
        with self._changing("apply", dry_run) as job:
            commands.apply.apply(job, restart, unset)
        return job.report.done

    def resync(
        self,
        *,
        artifacts: Collection[str] = (),
        overrides: Mapping[str, Any] | None = None,
        unset: Collection[str] = (),
        overwrite_local: bool = False,
    ) -> "Resync":
        """Bring the confdir's edits into the rootdir alone, while nothing runs."""
        with self._changing("resync") as job:
            return commands.apply.resync(job, artifacts, overrides, unset, overwrite_local)

    # Tuning

    def get(self, key: str) -> Any:
        """The live value of CU.PARAM; for a bare CU, all its values."""
        return commands.values.get(self._looking(), key)

    def set(self, values: Mapping[str, Value]) -> list[Action]:
        """Write live values by CU.PARAM: all of them or, if one is wrong, none."""
        job = self._job("set")
        commands.tune.set_values(job, values)
        return job.report.done

    def diff(self) -> "list[Difference]":
        """The live values that differ from the configuration."""
        return commands.values.diff(self._looking())

    def snapshot(self, name: str | None = None, *, keep: bool = False) -> "Snapshot":
        """Save the tuned values. `keep` also records them as overrides, for every later deploy."""
        with self._changing("snapshot") as job:
            return commands.snapshot.snapshot(job, name, keep)

    def snapshots(self) -> "list[Snapshot]":
        """Oldest first."""
        return commands.snapshot.snapshots(self._looking())

    def restore(self, name: str) -> list[Action]:
        """Write a snapshot's values back. `last` names the newest."""
        with self._changing("restore") as job:
            commands.snapshot.restore(job, name)
        return job.report.done

    # Looking

    def state(self, *, rates: bool = True) -> "State":
        """Measuring the frame rates takes half a second."""
        return commands.status.state(self._looking(), rates)

    def stream(self, name: str) -> "Stream":
        """Open a stream, to read, write or wait on. Its `write` keeps to the stream's limits."""
        return commands.values.stream(self._looking(), name)

    def graph(self) -> "Graph":
        return commands.graph.live_graph(self._looking())

    def logs(self, unit: str, *, conf: bool = False, follow: bool = False) -> Iterator[str]:
        """The lines that a unit's run process, or its conf process, has printed."""
        return commands.attach.logs(self._looking(), unit, Role.CONF if conf else Role.RUN, follow)

    def attach_command(self, unit: str) -> list[str]:
        """The command that shows a unit's tmux session on this terminal."""
        return commands.attach.attach_command(self._looking(), unit)


def run_plan(pipeline: Pipeline | StrPath, name: str) -> list[Action]:
    """Run a built-in plan, or one of the pipeline's own."""
    if not isinstance(pipeline, Pipeline):
        pipeline = Pipeline(pipeline)
    return pipeline.run_plan(name)


def resync(rootdir: StrPath, *, listener: Listener = QUIET, **options: Any) -> "Resync":
    """`Pipeline.resync`, for a rootdir."""
    return Pipeline(rootdir, listener=listener).resync(**options)
