"""Looking at a pipeline: its claim, its units and the streams."""

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, NamedTuple

from milk_config.layout import is_rootdir
from milk_config.terms import default_fps_name
from milk_pipes.engine.engines import Engine, Reading
from milk_pipes.engine.params import FpsError, FpsState
from milk_pipes.operate.host.marks import marked_pids, marked_sites
from milk_pipes.operate.host.site import Site
from milk_pipes.operate.model.applied import Applied, Claim
from milk_pipes.operate.model.live import Live, LiveUnit, Streams, Worker
from milk_pipes.operate.model.units import Role
from milk_pipes.operate.observe.streams import read_streams
from milk_pipes.operate.records.claim import all_claims, read_claim
from milk_pipes.operate.records.whereabouts import read_whereabouts, spare_folder
from milk_pipes.operate.records.workers import read_worker, recorded_units
from milk_pipes.system.processes import worker_of

if TYPE_CHECKING:
    from milk_config import Config

#: Called only if our records do not tell which units there are. Gives None for a broken configuration.
ReadConfig = Callable[[], "Config | None"]


class FewUnits(NamedTuple):
    """A look that leaves out the streams, and may leave out the units that were not asked for."""

    claim: Claim | None
    units: dict[str, LiveUnit]


def look(site: Site, read_config: ReadConfig = lambda: None) -> Live:
    found = read_claim(site.shm_dir, site.name)
    holder = found or _holder_by_marks(site)
    if holder and _is_rival(holder, site):
        streams = read_streams(site, None, {})
        return Live(site.name, site.rootdir, site.engine(None).name, rival=holder, streams=streams)
    marked = [name for name, _ in marked_pids(site)] if holder and not found else []
    applied = found.applied if found else Applied()
    units = _all_units(site, found, read_config, marked)
    streams = read_streams(site, applied, units)
    if not applied.units and streams.our_links and (config := read_config()):
        # The record is lost, but the links still tell which linkages are in force.
        applied = applied._replace(settings=applied.settings._replace(modes=_modes_linked(config, streams)))
    return Live(
        name=site.name,
        rootdir=site.rootdir,
        engine=site.engine(found).name,
        claim=found,
        applied=applied,
        units=units,
        streams=streams,
        rootdir_exists=site.rootdir.is_dir(),
        unclaimed=() if found else _unclaimed(units, marked),
    )


def look_at_few(site: Site, names: Collection[str], read_config: ReadConfig) -> FewUnits:
    """Quick however large the pipeline is. If a name is not on record, it looks at every unit."""
    claim = our_claim(site)
    if not claim:
        return FewUnits(None, {})
    specs = claim.applied.units
    if not specs.keys() >= set(names):
        return FewUnits(claim, _all_units(site, claim, read_config))
    fps_names = {name: specs[name].fps_name for name in names}
    return FewUnits(claim, look_at_units(site, site.engine(claim), fps_names, claim.applied))


def look_at_unit(site: Site, engine: Engine, name: str, fps_name: str, applied: Applied) -> LiveUnit:
    return look_at_units(site, engine, {name: fps_name}, applied)[name]


def look_at_units(
    site: Site, engine: Engine, fps_names: Mapping[str, str], applied: Applied
) -> dict[str, LiveUnit]:
    """`fps_names` has each unit with the name of its FPS."""
    with_fps = [name for name in fps_names if name not in applied.units or applied.units[name].signature]
    readings = dict(zip(with_fps, engine.read_each([fps_names[name] for name in with_fps]), strict=True))
    return {name: _unit(site, name, fps_names[name], readings.get(name), applied) for name in fps_names}


def _unit(site: Site, name: str, fps_name: str, reading: Reading, applied: Applied) -> LiveUnit:
    fps = reading if isinstance(reading, FpsState) else None
    return LiveUnit(
        fps_name=fps_name,
        spec=applied.units.get(name),
        fps=fps,
        fps_damage=str(reading) if isinstance(reading, FpsError) else "",
        conf=_worker(site, name, Role.CONF, fps_name, fps.conf_pid if fps else 0),
        run=_worker(site, name, Role.RUN, fps_name, fps.run_pid if fps else 0),
        started_with=applied.started_with.get(name, {}),
    )


def _worker(site: Site, unit: str, role: Role, fps_name: str, fps_pid: int) -> Worker:
    announced = worker_of(fps_pid, fps_name)
    worker = read_worker(site.rundir, unit, role, announced, fps_pid)
    if worker.launched or site.rundir.exists() or not _was_deployed_here(site):
        return worker
    spare = read_worker(spare_folder(site.rootdir), unit, role, announced, fps_pid)
    return spare if spare.process else worker


def _was_deployed_here(site: Site) -> bool:
    """Whether the rootdir says so. If there is no claim, shared memory has been emptied since."""
    whereabouts = read_whereabouts(site.rootdir)
    return whereabouts is not None and whereabouts.shm_dir == site.shm_dir


def has_unclaimed_process(site: Site) -> bool:
    """For a pipeline whose claim has gone, perhaps with the folder that held it."""
    return bool(_unclaimed(_all_units(site, None, lambda: None), [name for name, _ in marked_pids(site)]))


def _holder_by_marks(site: Site) -> Claim | None:
    """With no claim, the name is still held by the rootdir whose workers live under it."""
    theirs = marked_sites(site.shm).get(site.name)
    return Claim(site.name, rootdir=theirs.rootdir) if theirs else None


def _unclaimed(units: Mapping[str, LiveUnit], marked: Collection[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*(name for name, unit in units.items() if unit.has_process), *marked]))


def our_claim(site: Site) -> Claim | None:
    claim = read_claim(site.shm_dir, site.name)
    return None if claim and _is_rival(claim, site) else claim


def _is_rival(claim: Claim, site: Site) -> bool:
    """A rootdir that was moved or deleted holds nothing: whoever has the name may tear it down."""
    return claim.rootdir is not None and claim.rootdir != site.rootdir and is_rootdir(claim.rootdir)


def _all_units(
    site: Site, claim: Claim | None, read_config: ReadConfig, marked: Collection[str] = ()
) -> dict[str, LiveUnit]:
    applied = claim.applied if claim else Applied()
    fps_names = {name: spec.fps_name for name, spec in applied.units.items()}
    if not claim or claim.flaw:
        fps_names = _unrecorded_units(site, read_config(), marked) | fps_names
    return look_at_units(site, site.engine(claim), fps_names, applied)


def _unrecorded_units(site: Site, config: "Config | None", marked: Collection[str]) -> dict[str, str]:
    """With no record to go by, whatever has our units' FPS names is ours, unless another claim lists it."""
    fps_names = {name: config.fps_name(name) for name in config.compute_units} if config else {}
    for name in (*recorded_units(site.rundir), *recorded_units(spare_folder(site.rootdir)), *marked):
        fps_names.setdefault(name, default_fps_name(site.name, name))
    taken: set[str] = set()
    for other in all_claims(site.shm_dir, but=site.name):
        taken |= other.fps_names
    return {name: fps_name for name, fps_name in fps_names.items() if fps_name not in taken}


def _modes_linked(config: "Config", streams: Streams) -> tuple[str, ...]:
    ours = streams.our_links.items()
    return tuple(mode for mode, links in config.systemlinkage.items() if links and links.items() <= ours)
