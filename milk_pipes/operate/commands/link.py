"""link and unlink."""

from collections.abc import Sequence

from milk_config import Config, MilkPipesError
from milk_config.errors import unknown
from milk_pipes.operate.check.review import require_sound_units
from milk_pipes.operate.commands.check import proposal_of
from milk_pipes.operate.commands.job import Job
from milk_pipes.operate.decide import linkages
from milk_pipes.operate.decide.state import Accepts, Remedy, require
from milk_pipes.operate.model.changes import SetValue
from milk_pipes.operate.model.live import Live

ALL = "all"


def require_linkage(config: Config, mode: str) -> None:
    if mode not in config.systemlinkage:
        raise MilkPipesError(unknown("linkage", mode, config.systemlinkage))


def link(job: Job, mode: str) -> None:
    require_linkage(job.config, mode)
    live = job.look()
    require(live, Accepts.CONSISTENT, mends=[Remedy.UNLINK])
    _relink(job, live, linkages.modes_with(mode, job.goal(live)))


def unlink(job: Job, mode: str) -> None:
    live = job.look()
    modes = live.applied.settings.modes
    if mode == ALL:
        _unlink_all(job, live)
    elif mode in modes:
        linkages.refuse_while_running(live)
        _relink(job, live, [kept for kept in modes if kept != mode])
    elif mode not in job.config.systemlinkage:
        raise MilkPipesError(unknown("linkage", mode, [*job.config.systemlinkage, ALL]))


def _unlink_all(job: Job, live: Live) -> None:
    """Links go from any state. The base values go back too, where each FPS is there to take them."""
    changes = linkages.drop_links(live)
    if not changes:
        return
    linkages.refuse_while_running(live)
    if linkages.can_take_base_values(live):
        _relink(job, live, [])
    else:
        job.carry_out(live, changes)


def _relink(job: Job, live: Live, modes: Sequence[str]) -> None:
    goal = job.goal(live, modes)
    changes = linkages.relink(goal, live)
    written_to = {change.unit for change in changes if isinstance(change, SetValue)}
    require_sound_units(proposal_of(job, goal, live, changes), written_to, job.listener)
    job.carry_out(live, changes)
