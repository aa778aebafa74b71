"""Looking at the units of every pipeline in one shared memory, since a loop may run through several."""

from collections.abc import Iterator, Mapping

from milk_config import MilkPipesError
from milk_pipes.operate.host.site import Site
from milk_pipes.operate.model.applied import Claim
from milk_pipes.operate.model.live import LiveUnit
from milk_pipes.operate.model.units import Role
from milk_pipes.operate.model.wiring import UnitRef
from milk_pipes.operate.observe.live import look_at_unit
from milk_pipes.operate.records.workers import read_worker


def every_unit(site: Site, claims: Mapping[str, Claim]) -> Iterator[tuple[UnitRef, LiveUnit]]:
    """One whose FPS we may not open, or have no engine for, is given without it."""
    for claim in claims.values():
        theirs = site.neighbour(claim)
        for name, spec in claim.applied.units.items():
            try:
                unit = look_at_unit(theirs, site.engine(claim), name, spec.fps_name, claim.applied)
            except (MilkPipesError, OSError):
                unit = LiveUnit(spec.fps_name, spec, run=read_worker(theirs.rundir, name, Role.RUN))
            yield UnitRef(claim.name, name), unit
