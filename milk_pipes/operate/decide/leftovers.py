"""What is left of workers that have ended: daemons that they started, and deaths that are on record."""

from collections.abc import Collection

from milk_pipes.operate.model.changes import ClearAway
from milk_pipes.operate.model.live import Live, WorkerStatus
from milk_pipes.operate.model.units import Role


def leftovers(live: Live, marked: Collection[tuple[str, Role]], role: Role) -> list[ClearAway]:
    """`marked` are the units and roles that have any process. A live worker's go when it is stopped."""
    names = [name for name, its_role in marked if its_role is role]
    ended = [name for name in names if name not in live.units or not live.units[name].worker(role).process]
    return [ClearAway(name, role) for name in ended]


def deaths_to_accept(live: Live, named: Collection[str]) -> list[ClearAway]:
    """After `runstop`, a dead unit is not respawned. One that was `named` no longer keeps a loop open."""
    found: list[ClearAway] = []
    for name, unit in live.units.items():
        if unit.run.status is WorkerStatus.DIED and (name in named or (unit.spec and unit.spec.respawn)):
            found.append(ClearAway(name, Role.RUN, "it had died"))
    return found
