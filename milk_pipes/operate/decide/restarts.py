"""Restarts: the stops and starts that `apply` adds to the changes that an edit calls for."""

from collections.abc import Mapping, Sequence

from milk_pipes.operate.decide.starts import starts, writers_by_stream
from milk_pipes.operate.model.changes import (
    Change,
    FillStream,
    Link,
    RecordUnit,
    StartRun,
    StopRun,
)
from milk_pipes.operate.model.flow import flow_of
from milk_pipes.operate.model.goal import Goal
from milk_pipes.operate.model.live import Live, WorkerStatus

Stranded = Mapping[str, Sequence[str]]  # running units, each with the replaced streams that it still maps


def restarts(
    goal: Goal, live: Live, changes: Sequence[Change], stranded: Stranded, revive: bool
) -> list[Change]:
    """Stop the stranded units, and start all that should then run. `revive` includes the edited dead."""
    stopping = {change.unit for change in changes if isinstance(change, StopRun)}
    stops = [stop for stop in stops_of(stranded) if stop.unit not in stopping]
    stopping.update(stranded)
    due = {*stopping, *live.applied.to_start, *_new_to_a_running_pipeline(goal, live)}
    if revive:
        due.update(_dead_and_edited(goal, live, changes))
    in_configured_order = [name for name in (*goal.settings.default_starts, *goal.units) if name in due]
    return [*stops, *starts(goal, live, in_configured_order, stopping)]


def stops_of(stranded: Stranded) -> list[StopRun]:
    return [
        StopRun(name, f"it still maps the old {', '.join(streams)}") for name, streams in stranded.items()
    ]


def _new_to_a_running_pipeline(goal: Goal, live: Live) -> list[str]:
    before = set(live.applied.settings.default_starts)
    is_running = bool(before.intersection(live.running) or live.applied.to_start)
    if not is_running:
        return []
    return [name for name in goal.settings.default_starts if name not in before]


def _dead_and_edited(goal: Goal, live: Live, changes: Sequence[Change]) -> list[str]:
    """The edit may well be the cure for what killed them."""
    edited_units = {change.unit for change in changes if isinstance(change, RecordUnit)}
    edited_streams = {change.stream for change in changes if isinstance(change, FillStream | Link)}
    found = []
    for name, unit in live.units.items():
        is_dead = unit.run.status is WorkerStatus.DIED and name in goal.settings.default_starts
        if is_dead and (name in edited_units or edited_streams & unit.flow.named):
            found.append(name)
    return found


def possibly_stranded(goal: Goal, live: Live, changes: Sequence[Change]) -> dict[str, str]:
    """The running units downstream of those that start, each with the stream that could strand it.

    Whether a unit makes its output anew shows only once it has started.
    """
    starting = {change.unit for change in changes if isinstance(change, StartRun)}
    flows = {name: flow_of(spec) for name, spec in goal.units.items()}
    writers = writers_by_stream(flows, goal.settings.links)
    others = [name for name in live.running if name in flows and name not in starting]
    found: dict[str, str] = {}
    upstream = starting
    while upstream:
        reached = {}
        for name in others:
            streams = [
                stream for stream in flows[name].reads if upstream.intersection(writers.get(stream, ()))
            ]
            if streams and name not in found:
                reached[name] = streams[0]
        found |= reached
        upstream = set(reached)
    return found
