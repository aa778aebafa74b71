"""teardown and nuke."""

from milk_config import MilkPipesError
from milk_config.layout import is_rootdir
from milk_pipes.operate.commands.job import Job
from milk_pipes.operate.commands.plans import run_plan
from milk_pipes.operate.commands.tasks import session_closings
from milk_pipes.operate.decide.ownership import deletions, spared_streams
from milk_pipes.system import files
from milk_pipes.system.listener import Action


def teardown(job: Job, streams: bool, pipeline: object) -> None:
    run_plan(job, "teardown", (), pipeline)
    if streams:
        _delete_streams(job)


def nuke(job: Job, pipeline: object) -> None:
    run_plan(job, "teardown", (), pipeline)
    live = job.look()
    if live.claim or live.unclaimed:
        raise MilkPipesError(f"the teardown plan left {live.name} deployed, so its rootdir is kept")
    job.carry_out(live, session_closings(job, live), urgent=True)
    _delete_streams(job)
    if is_rootdir(live.rootdir):
        with job.report.attempt([Action("remove", str(live.rootdir))]):
            files.discard(live.rootdir)


def _delete_streams(job: Job) -> None:
    live = job.look()
    for name, links in spared_streams(live.streams).items():
        job.listener.warning(f"stream {name} is kept, since {', '.join(links)} links to it")
    job.carry_out(live, deletions(live.streams), urgent=True)
