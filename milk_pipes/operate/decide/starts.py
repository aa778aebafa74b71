"""Starts: which run processes to start, and in what order."""

from collections.abc import Collection, Iterable, Mapping

from milk_pipes.operate.model.changes import Change, StartRun
from milk_pipes.operate.model.flow import Flow, flow_of
from milk_pipes.operate.model.goal import Goal
from milk_pipes.operate.model.live import Live
from milk_pipes.operate.model.units import UnitSpec


def starts(goal: Goal, live: Live, names: Iterable[str], stopping: Collection[str] = ()) -> list[Change]:
    """Start those of `names` that are not running or are `stopping`."""
    staying = set(live.running) - set(stopping)
    due = [name for name in dict.fromkeys(names) if name not in staying]
    if not goal.starts_in_turn:
        due = writers_first({name: flow_of(goal.units[name]) for name in due}, goal.settings.links)
    return [StartRun(name, goal.starts_in_turn, goal.linkages) for name in obeying_after(due, goal.units)]


def obeying_after(names: Collection[str], specs: Mapping[str, UnitSpec]) -> list[str]:
    """The same order, but that each unit is put off until those that it starts `after` have come."""
    waiting = dict.fromkeys(names)

    def is_free(name: str) -> bool:
        return name not in specs or waiting.keys().isdisjoint(specs[name].after)

    order = []
    while waiting:
        order.append(next(filter(is_free, waiting), next(iter(waiting))))
        del waiting[order[-1]]
    return order


def writers_by_stream(flows: Mapping[str, Flow], links: Mapping[str, str]) -> dict[str, list[str]]:
    """The units that write each stream, under its own name or under that of a link to it."""
    writers: dict[str, list[str]] = {}
    for name, flow in flows.items():
        for stream in flow.writes:
            writers.setdefault(stream, []).append(name)
    for local, remote in links.items():
        if remote in writers:
            writers[local] = writers.get(local, []) + writers[remote]
    return writers


def feeders(flows: Mapping[str, Flow], links: Mapping[str, str]) -> dict[str, set[str]]:
    """For each unit, the others that write a stream which it reads."""
    writers = writers_by_stream(flows, links)
    found: dict[str, set[str]] = {name: set() for name in flows}
    for name, flow in flows.items():
        for stream in flow.reads:
            found[name].update(writer for writer in writers.get(stream, ()) if writer != name)
    return found


def writers_first(flows: Mapping[str, Flow], links: Mapping[str, str]) -> list[str]:
    """A writer goes before its readers: it may make its stream anew, which would strand them."""
    waiting = feeders(flows, links)
    order: list[str] = []
    while waiting:
        free = [name for name, fed_by in waiting.items() if waiting.keys().isdisjoint(fed_by)]
        if not free:  # they form a ring, which has to be entered somewhere
            free = [next(iter(waiting))]
        order += free
        for name in free:
            del waiting[name]
    return order
