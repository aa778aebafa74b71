"""The state of a pipeline, computed from one look at it."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from milk_config import MilkPipesError
from milk_pipes.operate.observe import Live

COLD, DEPLOYED, CONFIGURED, RUNNING = "cold", "deployed", "configured", "running"
MIXED, INCONSISTENT = "mixed", "inconsistent"


class Flaw(NamedTuple):
    why: str
    mend: str  # the command that does
    stop_first: bool = False

    def __str__(self) -> str:
        return f"{self.why}; run {'`milk-pipes runstop`, then ' * self.stop_first}`milk-pipes {self.mend}`"


def flaws(live: Live) -> Iterator[Flaw]:
    """Why the pipeline is inconsistent, if it is."""
    claim = live.claim
    if not claim:
        left = [name for name, unit in live.units.items() if unit.has_block]
        if left or live.our_links:
            what = f"the FPS of {', '.join(left)}" if left else f"the link {', '.join(live.our_links)}"
            yield Flaw(f"there is no claim for {what}", "teardown")
        return
    if claim.flaw:
        yield Flaw(f"its claim {claim.flaw}", "teardown")
        return
    if claim.rootdir != live.site.rootdir or not live.site.rootdir.is_dir():
        yield Flaw(f"its rootdir, {claim.rootdir}, was moved or deleted", "teardown")
    for name, unit in live.units.items():
        if not unit.spec or not unit.spec.program.has_fps:
            continue
        if unit.damage:
            yield Flaw(f"the FPS of {name} is damaged: {unit.damage}", "teardown")
        elif not unit.fps and (unit.conf.process or unit.run.process):
            yield Flaw(f"the FPS of {name} was deleted under its processes", "teardown")
        elif not unit.fps or name not in live.applied.ready:
            yield Flaw(f"the FPS of {name} is {'unfinished' if unit.fps else 'missing'}", "deploy")
    for stream, digest in live.applied.streams.items():
        if not digest:
            yield Flaw(f"stream {stream} has not been loaded", "deploy")
    for local in {**live.applied.links, **live.our_links}:
        if local not in live.applied.links:
            yield Flaw(f"the link {local} is left from another linkage", "unlink all", bool(live.running))
        elif live.our_links.get(local) != live.applied.links[local]:
            how = (
                "was replaced by a real stream"
                if local in live.streams
                else "is missing, or points elsewhere"
            )
            yield Flaw(f"the link {local} {how}", "unlink all", bool(live.running))


def state_of(live: Live) -> str:
    if any(flaws(live)):
        return INCONSISTENT
    if not live.claim:
        return COLD
    confs = [bool(unit.conf.process) for unit in live.units.values() if unit.fps]
    running = live.running
    if running:
        return RUNNING if all(confs) and set(live.applied.starts) <= set(running) else MIXED
    return CONFIGURED if all(confs) else MIXED if any(confs) else DEPLOYED


def require(live: Live, accepts: str, mends: Collection[str] = ()) -> None:
    """Refuse a state that a plan does not accept, but for the flaws that it `mends`."""
    name = live.site.name
    if accepts == "any":
        return
    if found := [flaw for flaw in flaws(live) if flaw.mend not in mends]:
        raise MilkPipesError("\n  ".join([f"{name} is inconsistent:", *map(str, found)]))
    if live.rival:
        raise MilkPipesError(
            f"the name {name} is taken by a pipeline deployed from {live.rival.rootdir}; "
            "`milk-pipes teardown` there frees it"
        )
    if accepts == "consistent" and not live.claim:
        raise MilkPipesError(f"{name} is cold; run `milk-pipes deploy` first")
