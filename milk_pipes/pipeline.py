"""`Pipeline`: one rootdir joined to the live system. Each method that changes either takes the lock."""

import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

from milk_config import Config, confresolve
from milk_config.layout import INCOMING, StrPath
from milk_pipes.engine.ledger import make_state_folder
from milk_pipes.engine.params import Value
from milk_pipes.operate import commands
from milk_pipes.operate.commands.view import View
from milk_pipes.operate.decide.plans import plans_of
from milk_pipes.operate.model.units import Role
from milk_pipes.operate.observe.locate import locate
from milk_pipes.system.listener import QUIET, Action, Listener
from milk_pipes.system.locks import locked

if TYPE_CHECKING:
    from milk_config.model import Plan
    from milk_pipes.engine.stream import Stream
    from milk_pipes.operate.commands.graph import Graph
    from milk_pipes.operate.commands.job import Job
    from milk_pipes.operate.commands.status import State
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
    def config(self) -> Config:
        """The rootdir's configuration, read afresh."""
        return confresolve(self.rootdir)

    def _looking(self) -> View:
        return View(self._site, self.listener)

    @contextmanager
    def _changing(self, command: str, dry_run: bool = False) -> "Iterator[Job]":
        job = commands.job.Job(self._site, self.listener, command, dry_run)
        thread = threading.get_ident()
        if dry_run or thread in self._threads_with_lock:  # a plan's Python task calls back in
            yield job
            return
        folder = make_state_folder(self._site.shm_dir, self.name)
        with locked(folder, self.name, folder / "holder"):
            self._threads_with_lock.add(thread)
            try:
                if (self.rootdir / INCOMING).exists():
                    commands.apply.finish_killed_resync(job)
                yield job
                job.end()
            finally:
                self._threads_with_lock.remove(thread)

    # Up and down

    def run_plan(self, name: str, *units: str) -> list[Action]:
        with self._changing(name) as job:
            commands.plans.run_plan(job, name, units, self)
        return job.report.done

    def plans(self) -> "dict[str, Plan]":
        """The plans that may run."""
        return plans_of(self.config)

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

    def up(self, link: str | None = None) -> list[Action]:
        """Deploy, link and runstart."""
        with self._changing("up") as job:
            commands.up.up(job, link, self)
        return job.report.done

    def teardown(self, *, streams: bool = False) -> list[Action]:
        """Go back to cold, from any state. Tuned values go to a snapshot; our streams stay unless asked."""
        with self._changing("teardown") as job:
            commands.teardown.teardown(job, streams, self)
        return job.report.done

    def nuke(self) -> list[Action]:
        """Tear down with the streams and the tmux sessions, then delete the rootdir."""
        with self._changing("nuke") as job:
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
        with self._changing("set") as job:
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
        """Open a stream, to read, write or wait on."""
        from milk_pipes.engine.stream import Stream  # numpy is slow to load

        return Stream(self._site.stream_path(name))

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
