"""Before a unit stops or starts, or a stream is filled or deleted, each loop through it is opened.

`set` takes no lock, so the two keep out of each other's way by flags. Each first raises its own, and then
looks at the other's: a `set` that sees a change in hand refuses, and a change that sees a `set` lets it end.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce

from milk_config import MilkPipesError
from milk_pipes.engine.ledger import links_in
from milk_pipes.operate.carry.opening import Opening
from milk_pipes.operate.carry.report import Report
from milk_pipes.operate.decide import bookkeeping, paths, switches
from milk_pipes.operate.host.site import Site
from milk_pipes.operate.model.applied import Claim
from milk_pipes.operate.model.changes import Change, Disturbance, actions_of
from milk_pipes.operate.model.wiring import UnitRef, Wiring
from milk_pipes.operate.observe.machine import every_unit
from milk_pipes.operate.records.claim import claims_of_this_boot
from milk_pipes.system import flags
from milk_pipes.system.waiting import wait_for

_CLOSING = "closing"
_CLOSING_SECONDS = 2  # a `set` that takes longer looks at the flags again before it writes


def _unit_flag(ref: UnitRef) -> str:
    return f"unit {ref.pipeline} {ref.unit}"


def _stream_flag(stream: str) -> str:
    return f"stream {stream}"


def is_in_hand(site: Site, ref: UnitRef) -> bool:
    """Whether some command is stopping or starting this unit."""
    return flags.is_flying(site.shm_dir, _unit_flag(ref))


@contextmanager
def loops_held_open(site: Site, report: Report, disturbance: Disturbance) -> Iterator[Callable[[str], None]]:
    """A stop goes ahead even if a loop cannot be opened, since it is the way to make that one safe.

    The block is given a function to call with each unit that it is done with.
    """
    raised = [_unit_flag(UnitRef(site.name, unit)) for unit in disturbance.units]
    with flags.flying(site.shm_dir, [*raised, *map(_stream_flag, disturbance.streams)]) as lower:
        wait_for(lambda: not flags.is_flying(site.shm_dir, _CLOSING), _CLOSING_SECONDS)
        claims = claims_of_this_boot(site.shm_dir)
        opening = Opening(site, claims, report)
        open_disturbed(site, claims, opening, disturbance)
        if disturbance.verb != "stops":
            opening.raise_errors()
        for error in opening.errors:
            report.warn(error)
        yield lambda unit: lower(_unit_flag(UnitRef(site.name, unit)))
        if disturbance.verb == "stops":
            opening.mend()


def open_ahead_of_stop(site: Site, report: Report, units: Sequence[str]) -> Opening:
    """With no unit, the whole pipeline stops, and with it whatever serves the streams that it provides."""
    claims = claims_of_this_boot(site.shm_dir)
    opening = Opening(site, claims, report)
    if site.name in claims:
        disturbance = Disturbance(units) if units else _stop_of_all(site, claims)
        open_disturbed(site, claims, opening, disturbance)
    return opening


def _stop_of_all(site: Site, claims: Mapping[str, Claim]) -> Disturbance:
    wiring = paths.wiring_of(claims, links_in(site.shm_dir), {})
    return Disturbance(list(claims[site.name].applied.units), sorted(paths.streams_of(wiring, site.name)))


def foretell(site: Site, report: Report, batches: Sequence[Sequence[Change]]) -> None:
    """For a dry run: report the changes, and before each the loops that it would open."""
    claims = claims_of_this_boot(site.shm_dir)
    opening = Opening(site, claims, report)
    for batch in batches:
        if disturbance := Disturbance.of(batch):
            open_disturbed(site, claims, opening, disturbance)
        report.tell_done(actions_of(batch))
        if ours := claims.get(site.name):
            claims[site.name] = ours._replace(applied=reduce(bookkeeping.after, batch, ours.applied))


def open_disturbed(
    site: Site, claims: Mapping[str, Claim], opening: Opening, disturbance: Disturbance
) -> None:
    if not _any_may_be_closed(site, claims):
        return
    wiring = live_wiring(site, claims)
    opened_before = len(opening.opened)
    for unit in disturbance.units:
        loops = paths.loops_through(wiring, [UnitRef(site.name, unit)])
        opening.turn_off(loops, f"before {unit} {disturbance.verb}")
    for stream in disturbance.streams:
        loops = paths.loops_through(wiring, (), [stream])
        opening.turn_off(loops, f"before {stream} {disturbance.verb}")
    if opened := opening.opened[opened_before:]:
        opening.leave_safe(wiring, {ref.pipeline for ref in opened}, opened)
    opening.conclude()


def _any_may_be_closed(site: Site, claims: Mapping[str, Claim]) -> bool:
    for claim in claims.values():
        for spec in claim.applied.units.values():
            try:
                fps = site.engine(claim).read(spec.fps_name) if spec.closes_a_loop else None
            except (MilkPipesError, OSError):
                continue  # another account's, whose guard sees to it
            if fps and switches.switches_on(spec, fps.values):
                return True
    return False


def live_wiring(site: Site, claims: Mapping[str, Claim]) -> Wiring:
    flows = {ref: unit.flow for ref, unit in every_unit(site, claims)}
    return paths.wiring_of(claims, links_in(site.shm_dir), flows)


@contextmanager
def closing(site: Site) -> Iterator[None]:
    """For `set`, from before it judges a loop until it has closed it."""
    with flags.flying(site.shm_dir, [_CLOSING]):
        yield


def changes_in_hand(site: Site, wiring: Wiring, units: Collection[str]) -> list[str]:
    """What other commands are doing now to the paths of these units' loops."""
    found = []
    for loop in wiring.loops:
        if loop.unit.pipeline != site.name or loop.unit.unit not in units:
            continue
        for ref in sorted(loop.path):
            if is_in_hand(site, ref):
                found.append(f"{ref.seen_from(site.name)} is being stopped or started")
        for stream in sorted(loop.streams):
            if flags.is_flying(site.shm_dir, _stream_flag(stream)):
                found.append(f"stream {stream} is being changed")
    return found
