"""A loop's path: the units whose stop, start or death must not find the loop closed.

It is the switch's unit, all that feed that unit, and all between it and a stream that is linked or has a
safe frame. It goes through links into other pipelines. A logger, which only reads, is not on it.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from milk_pipes.operate.model.applied import Claim
from milk_pipes.operate.model.flow import Flow, flow_of
from milk_pipes.operate.model.wiring import Loop, RuledStream, UnitRef, Wiring


def real_names(links: Mapping[str, str]) -> dict[str, str]:
    """Where each link leads in the end."""
    real = {}
    for local, remote in links.items():
        passed = {local}
        while remote in links and remote not in passed:
            passed.add(remote)
            remote = links[remote]
        real[local] = remote
    return real


def wiring_of(claims: Mapping[str, Claim], links: Mapping[str, str], live: Mapping[UnitRef, Flow]) -> Wiring:
    """A unit has the streams that are applied, and those that it uses: `live`, or else as it was started."""
    real = real_names(links)

    def by_real_names(*names: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(real.get(name, name) for name in names))

    flows = {}
    ruled = []
    switched = []
    for pipeline, claim in claims.items():
        for name, spec in claim.applied.units.items():
            ref = UnitRef(pipeline, name)
            applied = flow_of(spec)
            now = live.get(ref, applied)
            started_with = claim.applied.started_with.get(name, {})
            if ref not in live and any(spec.configured(key) != value for key, value in started_with.items()):
                now = flow_of(spec, {**spec.defaults, **spec.values, **started_with})
            reads = by_real_names(*applied.reads, *now.reads)
            flows[ref] = now._replace(reads=reads, writes=by_real_names(*applied.writes, *now.writes))
            if spec.closes_a_loop:
                switched.append(ref)
        for name, rule in claim.applied.settings.rules.items():
            ruled.append(RuledStream(pipeline, name, real.get(name, name), rule))
    graph = _Graph(flows)
    ends = {*real.values(), *(stream.real for stream in ruled if stream.rule.safe)}
    leading_to_an_end = _reach(graph.writing(ends), graph.feeders)
    loops = tuple(graph.loop(unit, leading_to_an_end, set(switched)) for unit in switched)
    return Wiring(claims, flows, real, tuple(ruled), loops)


def _reach(start: Iterable[UnitRef], step: Callable[[UnitRef], Iterable[UnitRef]]) -> dict[UnitRef, None]:
    """`start`, and all that steps lead to from there, the nearest first."""
    order = list(dict.fromkeys(start))
    found = dict.fromkeys(order)
    for unit in order:  # the list grows as it is walked
        for other in step(unit):
            if other not in found:
                found[other] = None
                order.append(other)
    return found


class _Graph:
    def __init__(self, flows: Mapping[UnitRef, Flow]) -> None:
        self.flows = flows
        self._readers: dict[str, list[UnitRef]] = defaultdict(list)
        self._writers: dict[str, list[UnitRef]] = defaultdict(list)
        for unit, flow in flows.items():
            for stream in flow.reads:
                self._readers[stream].append(unit)
            for stream in flow.writes:
                self._writers[stream].append(unit)
        self._feeders = {unit: self.writing(flow.reads) for unit, flow in flows.items()}
        self._fed = {unit: self.reading(flow.writes) for unit, flow in flows.items()}

    def writing(self, streams: Iterable[str]) -> list[UnitRef]:
        return [unit for stream in streams for unit in self._writers[stream]]

    def reading(self, streams: Iterable[str]) -> list[UnitRef]:
        return [unit for stream in streams for unit in self._readers[stream]]

    def feeders(self, unit: UnitRef) -> list[UnitRef]:
        return self._feeders[unit]

    def fed(self, unit: UnitRef) -> list[UnitRef]:
        return self._fed[unit]

    def loop(
        self, unit: UnitRef, leading_to_an_end: Collection[UnitRef], switched: Collection[UnitRef]
    ) -> Loop:
        between = [other for other in _reach([unit], self.fed) if other in leading_to_an_end]
        path = frozenset([*_reach([unit], self.feeders), *between])
        streams = [stream for each in path for stream in (*self.flows[each].reads, *self.flows[each].writes)]
        drivers = _reach([unit], lambda each: [other for other in self.fed(each) if other not in switched])
        return Loop(
            unit=unit,
            path=path,
            streams=frozenset(streams),
            driven=frozenset(stream for each in drivers for stream in self.flows[each].writes),
        )


def loops_through(wiring: Wiring, units: Collection[UnitRef], streams: Collection[str] = ()) -> list[UnitRef]:
    """The switches' units of the loops that have any of these units, or real streams, on their path."""
    return [
        loop.unit
        for loop in wiring.loops
        if not loop.path.isdisjoint(units) or not loop.streams.isdisjoint(streams)
    ]


def streams_of(wiring: Wiring, pipeline: str) -> set[str]:
    """Those that it provides itself, and not through a link."""
    applied = wiring.claims[pipeline].applied
    written = {
        stream for ref, flow in wiring.flows.items() if ref.pipeline == pipeline for stream in flow.writes
    }
    linked = {wiring.real(local) for local in applied.settings.links}
    return (written - linked) | {name for name in applied.streams if name not in wiring.links}


# Safe frames


def safe_streams(
    wiring: Wiring, pipelines: Collection[str], opened: Collection[UnitRef]
) -> list[RuledStream]:
    """Those of these pipelines, which take precedence, and anyone's that the `opened` loops drive."""
    driven = {stream for loop in wiring.loops if loop.unit in opened for stream in loop.driven}
    found: dict[str, RuledStream] = {}
    for stream in wiring.ruled:
        if stream.rule.safe and stream.pipeline in pipelines:
            found[stream.real] = stream
        elif stream.rule.safe and stream.real in driven:
            found.setdefault(stream.real, stream)
    return list(found.values())


def loops_driving(wiring: Wiring, stream: str) -> list[UnitRef]:
    return [loop.unit for loop in wiring.loops if stream in loop.driven]


def carriers(wiring: Wiring, opened: Collection[UnitRef], streams: Collection[str]) -> list[UnitRef]:
    """The units that may still hold a frame on its way from these loops to these streams, in its order."""
    graph = _Graph(wiring.flows)
    downstream = _reach(opened, lambda unit: graph.reading(set(wiring.flows[unit].writes) - set(streams)))
    upstream = _reach(graph.writing(streams), lambda unit: [] if unit in opened else graph.feeders(unit))
    return [unit for unit in downstream if unit in upstream]


# Limits. One that is joined to no loop counts for every loop of its pipeline.


def loops_limited_by_unit(wiring: Wiring, unit: UnitRef) -> list[UnitRef]:
    return loops_through(wiring, [unit]) or _loops_in(wiring, unit.pipeline)


def loops_limited_by_stream(wiring: Wiring, stream: RuledStream) -> list[UnitRef]:
    joined = [*loops_through(wiring, (), [stream.real]), *loops_driving(wiring, stream.real)]
    return joined or _loops_in(wiring, stream.pipeline)


def _loops_in(wiring: Wiring, pipeline: str) -> list[UnitRef]:
    return [loop.unit for loop in wiring.loops if loop.unit.pipeline == pipeline]
