"""up: init if need be, deploy, link and start."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from milk_config import ConfigError, MilkPipesError, confresolve
from milk_config.layout import StrPath, is_rootdir, read_provenance
from milk_pipes.operate.check.review import require_sound_linkage
from milk_pipes.operate.commands.check import proposal_of
from milk_pipes.operate.commands.job import Job
from milk_pipes.operate.commands.link import link, require_linkage
from milk_pipes.operate.commands.plans import run_plan
from milk_pipes.operate.commands.tasks import goal_for_deploy
from milk_pipes.operate.decide.compare import compare
from milk_pipes.operate.decide.linkages import modes_with
from milk_pipes.operate.decide.plans import find_plan
from milk_pipes.operate.decide.state import flaws
from milk_pipes.provision.confdir import as_confdir
from milk_pipes.provision.drift import drift
from milk_pipes.provision.rootdir import init
from milk_pipes.system import files
from milk_pipes.system.listener import Action, Listener


def up(job: Job, mode: str | None, pipeline: object) -> None:
    if mode is not None:
        require_linkage(job.config, mode)
    find_plan(job.config, "runstart")  # if that is not allowed, nothing is deployed
    if job.config.systemlinkage and "deploy" not in job.config.plans:  # its own could make any stream
        _check_linkage(job, mode)
    run_plan(job, "deploy", (), pipeline)
    if mode is not None:
        link(job, mode)
    run_plan(job, "runstart", (), pipeline)


def _check_linkage(job: Job, mode: str | None) -> None:
    live = job.look()
    if live.rival or flaws(live):
        return  # which deploy refuses, or mends
    goal = goal_for_deploy(job, live)
    if mode is not None:
        goal = job.goal(live, modes_with(mode, goal))
    require_sound_linkage(proposal_of(job, goal, live, compare(goal, live)), job.listener)


@contextmanager
def rootdir_beside(confdir: StrPath, mode: str | None, listener: Listener) -> Iterator[Path]:
    """The confdir's rootdir, made if there is none. If the block refuses a new one whole, it goes again."""
    source = as_confdir(confdir)
    config = confresolve(source)
    if mode is not None:
        require_linkage(config, mode)
    rootdir = source.parent / f"{config.name}-rootdir"
    is_new = _init_if_absent(source, rootdir, listener)
    if not is_new:
        _require_made_from(source, rootdir, config.name)
    try:
        yield rootdir
    except ConfigError:
        if is_new and not os.listdir(rootdir / "logs"):  # so that the mended confdir starts afresh
            files.discard(rootdir)
            listener.actions([Action("remove", str(rootdir), "it was refused as a whole")])
        raise


def _init_if_absent(confdir: Path, rootdir: Path, listener: Listener) -> bool:
    if os.path.lexists(rootdir):
        return False
    try:
        init(confdir, listener=listener)
    except MilkPipesError:
        if is_rootdir(rootdir):  # another `up` has just made it
            return False
        raise
    listener.actions([Action("init", str(rootdir))])
    return True


def _require_made_from(confdir: Path, rootdir: Path, name: str) -> None:
    recorded = read_provenance(rootdir)["confdir"]
    found = None
    with suppress(MilkPipesError):
        found = drift(rootdir)
    if not found or found.confdir != confdir:
        raise MilkPipesError(
            f"{rootdir} came from another confdir, {recorded}. `milk-pipes apply` follows that one, "
            "and a second pipeline needs a `name` and a `loop_number` of its own"
        )
    if changed := found.source_changes:
        raise MilkPipesError(
            f"{confdir.name} has changed since {rootdir.name} was made ({', '.join(changed)}); "
            f"run `milk-pipes apply -p {name}` first"
        )
