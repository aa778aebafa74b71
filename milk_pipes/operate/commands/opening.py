"""open: make safe. It waits for no lock, hook, plan or tmux, and needs no configuration and no rootdir."""

from collections.abc import Collection, Mapping

from milk_pipes.engine.ledger import links_in
from milk_pipes.operate import commands
from milk_pipes.operate.carry.opening import Opening
from milk_pipes.operate.carry.report import Report
from milk_pipes.operate.decide import paths
from milk_pipes.operate.host.marks import marked_rootdirs, marked_sites
from milk_pipes.operate.host.site import NO_ROOTDIR, Site
from milk_pipes.operate.model.applied import Claim, ClaimFlaw
from milk_pipes.operate.model.wiring import UnitRef
from milk_pipes.operate.records.claim import claims_of_this_boot
from milk_pipes.system.listener import QUIET, Action, Listener


def open_all(*, listener: Listener = QUIET) -> list[Action]:
    """`Pipeline.open`, for every pipeline in this MILK_SHM_DIR."""
    site = Site("", NO_ROOTDIR)
    report = Report(site.rootdir, listener, "open", dry_run=False)
    claims = claims_of_this_boot(site.shm_dir)
    unclaimed = [each for name, each in marked_sites(site.shm).items() if name not in claims]
    for each in unclaimed:  # its shared memory was emptied
        claims[each.name] = Claim(each.name, rootdir=each.rootdir, flaw=ClaimFlaw.DAMAGED)
    _open(site, report, claims, list(claims), interrupting=True)
    if claims:
        return report.done
    listener.warning(f"no pipeline is deployed in {site.shm_dir}")
    for rootdir in marked_rootdirs():
        listener.warning(
            f"{rootdir} runs in another MILK_SHM_DIR; `milk-pipes open -p` with that folder opens it"
        )
    return report.done


def open_pipeline(site: Site, listener: Listener) -> list[Action]:
    report = Report(site.rootdir, listener, "open", dry_run=False)
    make_safe(site, report, interrupting=True)
    return report.done


def make_safe(site: Site, report: Report, interrupting: bool = False) -> None:
    """Open the loops that have this site's name, and leave its safe frames."""
    _open(site, report, claims_of_this_boot(site.shm_dir), [site.name], interrupting)


def _open(
    site: Site, report: Report, claims: dict[str, Claim], names: Collection[str], interrupting: bool
) -> None:
    unrecorded = [name for name in names if name not in claims or claims[name].flaw]
    opening = Opening(site, claims, report)
    opening.turn_off(_switched_units(claims, names))
    for name in unrecorded:
        theirs = site.neighbour(claims[name]) if name != site.name else site
        commands.unrecorded.open_by_configuration(theirs, claims, opening)
    if interrupting:
        for name in claims.keys() & names:
            opening.interrupt_plan(name)
    if any(rule.safe for claim in claims.values() for rule in claim.applied.settings.rules.values()):
        _leave_safe(site, opening, claims, names)
    opening.conclude()
    if opening.without_fps and interrupting:
        commands.unrecorded.stop_out_of_reach(site, report, claims, opening)
    opening.raise_errors()


def _switched_units(claims: Mapping[str, Claim], names: Collection[str]) -> list[UnitRef]:
    found = []
    for name in names:
        units = claims[name].applied.units if name in claims else {}
        found += [UnitRef(name, unit) for unit, spec in units.items() if spec.closes_a_loop]
    return found


def _leave_safe(site: Site, opening: Opening, claims: Mapping[str, Claim], names: Collection[str]) -> None:
    """Another pipeline's loop that drives one of our safe streams would overwrite it, so that opens too.

    So would a plan of one that links to it.
    """
    wiring = paths.wiring_of(claims, links_in(site.shm_dir), {})
    for stream in paths.safe_streams(wiring, names, opened=()):
        opening.turn_off(paths.loops_driving(wiring, stream.real), f"as it drives {stream.real}")
        for name in claims.keys() - names:
            if stream.real in map(wiring.real, claims[name].applied.settings.links):
                opening.interrupt_plan(name)
    opening.leave_safe(wiring, names, {*_switched_units(claims, names), *opening.opened})
