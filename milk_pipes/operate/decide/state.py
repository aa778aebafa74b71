"""The state of a pipeline, and whether a command accepts it."""

from collections.abc import Collection, Iterator
from enum import StrEnum
from typing import NamedTuple

from milk_config import MilkPipesError
from milk_pipes.operate.model.live import Live


class PipelineState(StrEnum):
    COLD = "cold"
    DEPLOYED = "deployed"
    CONFIGURED = "configured"
    RUNNING = "running"
    MIXED = "mixed"
    INCONSISTENT = "inconsistent"
    UNKNOWN = "unknown"  # only in `list`, for a pipeline that cannot be looked at from here


class Accepts(StrEnum):
    """The states that a plan may start from."""

    ANY = "any"
    COLD_OR_CONSISTENT = "cold_or_consistent"
    CONSISTENT = "consistent"


class Remedy(StrEnum):
    """The command that mends a flaw."""

    DEPLOY = "deploy"
    TEARDOWN = "teardown"
    UNLINK = "unlink all"


class Flaw(NamedTuple):
    """One reason why a pipeline is inconsistent."""

    why: str
    remedy: Remedy
    stop_first: bool = False

    def __str__(self) -> str:
        if self.stop_first:
            return f"{self.why}; run `milk-pipes runstop`, then `milk-pipes {self.remedy}`"
        return f"{self.why}; run `milk-pipes {self.remedy}`"


def state_of(live: Live) -> PipelineState:
    if flaws(live):
        return PipelineState.INCONSISTENT
    if not live.claim:
        return PipelineState.COLD
    confs_run = [unit.conf.process is not None for unit in live.units.values() if unit.fps]
    running = set(live.running)
    if running and all(confs_run) and running.issuperset(live.applied.settings.default_starts):
        return PipelineState.RUNNING
    if not running and all(confs_run):
        return PipelineState.CONFIGURED
    if not running and not any(confs_run):
        return PipelineState.DEPLOYED
    return PipelineState.MIXED


def flaws(live: Live) -> list[Flaw]:
    if not live.claim:
        return _leftovers(live)
    if live.claim.flaw:
        return [Flaw(f"its claim {live.claim.flaw}", Remedy.TEARDOWN)]
    found = []
    if live.claim.rootdir != live.rootdir or not live.rootdir_exists:
        found.append(Flaw(f"its rootdir, {live.claim.rootdir}, was moved or deleted", Remedy.TEARDOWN))
    found += _fps_flaws(live)
    for stream, digest in live.applied.streams.items():
        if not digest:
            found.append(Flaw(f"stream {stream} has not been loaded", Remedy.DEPLOY))
    return [*found, *link_flaws(live).values()]


def _leftovers(live: Live) -> list[Flaw]:
    if units := [name for name, unit in live.units.items() if unit.fps_exists]:
        return [Flaw(f"there is no claim for the FPS of {', '.join(units)}", Remedy.TEARDOWN)]
    if live.unclaimed:
        lost = "its shared memory was emptied"
        return [
            Flaw(f"{lost}, and processes of {', '.join(live.unclaimed)} are still alive", Remedy.TEARDOWN)
        ]
    if links := live.streams.our_links:
        return [Flaw(f"there is no claim for the link {', '.join(links)}", Remedy.TEARDOWN)]
    return []


def _fps_flaws(live: Live) -> Iterator[Flaw]:
    for name, unit in live.units.items():
        if not unit.spec or not unit.spec.signature:
            continue
        if unit.fps_damage:
            yield Flaw(f"the FPS of {name} is damaged: {unit.fps_damage}", Remedy.TEARDOWN)
        elif not unit.fps and unit.has_process:
            yield Flaw(f"the FPS of {name} was deleted under its processes", Remedy.TEARDOWN)
        elif not unit.fps:
            yield Flaw(f"the FPS of {name} is missing", Remedy.DEPLOY)
        elif name not in live.applied.initialised:
            yield Flaw(f"the FPS of {name} is unfinished", Remedy.DEPLOY)


def link_flaws(live: Live) -> dict[str, Flaw]:
    """By local name."""
    wanted = live.applied.settings.links
    ours = live.streams.our_links
    found = {}
    for local in {**wanted, **ours}:
        if ours.get(local) == wanted.get(local):
            continue
        if local not in wanted:
            what = "is left from another linkage"
        elif local in live.streams.files:
            what = "was replaced by a real stream"
        else:
            what = "is missing, or points elsewhere"
        found[local] = Flaw(f"the link {local} {what}", Remedy.UNLINK, stop_first=bool(live.running))
    return found


def require(live: Live, accepts: Accepts, mends: Collection[Remedy] = ()) -> None:
    """Refuse a state that is not accepted, but for the flaws that the command itself `mends`."""
    if accepts is Accepts.ANY:
        return
    if found := [str(flaw) for flaw in flaws(live) if flaw.remedy not in mends]:
        raise MilkPipesError("\n  ".join([f"{live.name} is inconsistent:", *found]))
    if live.rival:
        raise MilkPipesError(
            f"the name {live.name} is taken by a pipeline deployed from {live.rival.rootdir}; "
            "`milk-pipes teardown` there frees it"
        )
    if accepts is Accepts.CONSISTENT and not live.claim:
        raise MilkPipesError(f"{live.name} is cold; run `milk-pipes deploy` first")


def require_claim(live: Live, advice: str) -> None:
    """A plan that accepts any state may get far without one that can be trusted."""
    if not live.claim and not flaws(live):
        raise MilkPipesError(f"{live.name} is cold; {advice}")
    if not live.claim or live.claim.flaw:
        require(live, Accepts.CONSISTENT)
