"""What commands ask of the guard: that it is there, and whether a loop may be closed."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from milk_config import MilkPipesError
from milk_config.layout import is_rootdir
from milk_pipes.operate import carry, host
from milk_pipes.operate.commands.job import Job
from milk_pipes.operate.decide.state import Accepts, require
from milk_pipes.operate.model.applied import Claim
from milk_pipes.operate.model.units import ParamRef
from milk_pipes.operate.observe.live import our_claim
from milk_pipes.operate.records.claim import claims_of_this_boot
from milk_pipes.operate.records.whereabouts import read_whereabouts, write_whereabouts
from milk_pipes.system.interruptions import why_interrupted


def keep_guarded(job: Job) -> None:
    """At the end of a command, however it ends. The guard leaves by itself when it is no longer needed."""
    site = job.site
    if site.guard_pid():
        host.guard_line.nudge(site)
    else:
        bring_guard_back(job, our_claim(site))
    if not read_whereabouts(site.rootdir) and is_rootdir(site.rootdir) and our_claim(site):
        with suppress(OSError):
            write_whereabouts(site.rootdir, site.shm_dir)  # an earlier release deployed it


def bring_guard_back(job: Job, claim: Claim | None) -> None:
    if not claim or claim.flaw or not claim.applied.needs_guard or job.site.guard_pid():
        return
    try:
        if any(unit.has_process for unit in job.look_at_few(claim.applied.units).units.values()):
            host.guard_line.start_guard(job.site)
    except (MilkPipesError, OSError) as error:
        job.listener.warning(str(error))


@contextmanager
def safe_to_close(
    job: Job, claim: Claim, closing: Collection[ParamRef], written: Collection[ParamRef]
) -> Iterator[None]:
    """The block may turn these switches on. Raises MilkPipesError if their loops would trip at once."""
    site = job.site
    units = list(dict.fromkeys(ref.unit for ref in closing))
    if claim.flaw:
        require(job.look(), Accepts.CONSISTENT)
    with carry.precaution.closing(site):
        wiring = carry.precaution.live_wiring(site, claims_of_this_boot(site.shm_dir))
        reasons = carry.precaution.changes_in_hand(site, wiring, units)
        is_running = any(unit.is_running for unit in job.look_at_few(units).units.values())
        if not reasons and claim.applied.needs_guard and (is_running or site.guard_pid()):
            reasons = host.guard_line.ask(site, host.guard_line.Question(units, list(map(str, written))))
            reasons += carry.precaution.changes_in_hand(site, wiring, units)  # in case the answer took long
        if why := why_interrupted():
            reasons.append(f"this work was interrupted by {why}")
        if reasons:
            names = ", ".join(map(str, closing))
            raise MilkPipesError(
                "\n  ".join([f"{names} is not turned on, and nothing was written:", *dict.fromkeys(reasons)])
            )
        yield
