"""Checks on streams: who provides each, who else writes it, whose it is, and whether its data loads."""

import os
from collections.abc import Collection, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from milk_config.errors import suggest
from milk_config.layout import is_confdir
from milk_config.procinfo import TRIGGER_NAME
from milk_config.tree import KeyPath
from milk_pipes.engine.ledger import file_id, read_ledger
from milk_pipes.operate.check.findings import Finding, Proposal, error, unchecked, warning
from milk_pipes.operate.decide.ownership import why_not_fill, why_not_link
from milk_pipes.operate.decide.paths import real_names
from milk_pipes.operate.decide.starts import writers_by_stream
from milk_pipes.operate.model.applied import Claim, ClaimFlaw, Settings
from milk_pipes.operate.model.changes import FillStream, Link, StartRun
from milk_pipes.operate.model.flow import Flow, flow_of
from milk_pipes.operate.model.units import UnitSpec
from milk_pipes.operate.programs.kinds import DRIVERS
from milk_pipes.provision.hooks import Hooks
from milk_pipes.provision.rootdir import data_path


def _key_that_names(name: str, spec: UnitSpec, stream: str) -> KeyPath:
    for declared in ("reads", "writes"):
        if stream in (getattr(spec, declared) or ()):
            return "compute_units", name, declared
    key = next((key for key, value in spec.values.items() if value == stream), TRIGGER_NAME)
    return "compute_units", name, "fps", key


def inputs(proposal: Proposal) -> Iterator[Finding]:
    """A stream that nothing provides may yet come, so it is an error only for a unit about to start."""
    goal = proposal.goal
    flows = {name: flow_of(spec) for name, spec in goal.units.items()}
    starting = {change.unit for change in proposal.changes if isinstance(change, StartRun)}
    provided = _provided(proposal, flows)
    linkable = goal.linkable

    for name, flow in flows.items():
        spec = goal.units[name]
        needed = list(DRIVERS[spec.kind].needed_streams(flow))
        if name in starting:
            needed += sorted(flow.named & goal.settings.links.keys())
        for stream in dict.fromkeys(needed):
            path = _key_that_names(name, spec, stream)
            real = goal.settings.links.get(stream, stream)
            what = f"the trigger stream {stream}" if stream == flow.trigger else f"the stream {stream}"
            if (
                name in starting
                and real not in provided
                and not _could_appear(proposal, flows, starting, real)
            ):
                if real != stream:
                    what = f"{real}, which {stream} links to"
                yield error(path, f"nothing provides {what}, so the unit could not start")
            elif stream not in provided and stream not in linkable:
                yield warning(path, f"nothing provides {what}")


def forgotten_linkage(proposal: Proposal, starting: Collection[str]) -> Iterator[Finding]:
    """A unit would wait in vain for a stream that only a linkage gives, and none is in force."""
    goal = proposal.goal
    flows = {name: flow_of(spec) for name, spec in goal.units.items()}
    flows |= {
        name: unit.flow
        for name, unit in proposal.live.units.items()
        if unit.fps and unit.spec == goal.units.get(name)
    }
    provided = _provided(proposal, flows) | goal.settings.links.keys()
    for name in starting:
        spec = goal.units[name]
        for stream in DRIVERS[spec.kind].needed_streams(flows[name]):
            modes = "|".join(mode for mode, links in goal.linkages.items() if stream in links)
            if modes and stream not in provided and not _could_appear(proposal, flows, starting, stream):
                advice = f"`milk-pipes up --link {modes}`"
                if proposal.live.running:
                    advice = f"`milk-pipes runstop`, then {advice}"
                why = f"the stream {stream} does not exist, and comes with a linkage; run {advice}"
                yield error(_key_that_names(name, spec, stream), why)


def _could_appear(
    proposal: Proposal, flows: Mapping[str, Flow], starting: Collection[str], stream: str
) -> bool:
    return any(DRIVERS[proposal.goal.units[name].kind].may_create(flows[name], stream) for name in starting)


def _provided(proposal: Proposal, flows: Mapping[str, Flow]) -> set[str]:
    streams = proposal.live.streams
    provided = {*proposal.goal.streams, *streams.files}
    provided.update(local for local in streams.links if streams.is_foreign_link(local))
    for name, spec in proposal.goal.units.items():
        provided.update(flows[name].writes)
        provided.update(spec.program.words)  # a camera server is usually told its stream
    return provided


def outputs(proposal: Proposal, others: Collection[Claim]) -> Iterator[Finding]:
    """Two writers of one stream. A C unit would replace the other pipeline's, if it did not fit."""
    site = proposal.site
    theirs = _outputs_of(others)
    ours: dict[str, str] = {}
    for name, spec in proposal.goal.units.items():
        for stream in flow_of(spec).writes:
            path = _key_that_names(name, spec, stream)
            if stream in theirs:
                pipeline, unit = theirs[stream]
                ledger = read_ledger(site.shm_dir, pipeline)
                is_theirs = ledger and ledger.owns(stream, file_id(site.stream_path(stream)))
                why = f"stream {stream} is the output of {unit} in pipeline {pipeline}"
                yield error(path, why) if is_theirs else warning(path, why)
            elif stream in ours:
                yield warning(path, f"{ours[stream]} writes stream {stream} too")
            else:
                ours[stream] = name


def linked_outputs(proposal: Proposal, others: Collection[Claim]) -> Iterator[Finding]:
    """Two pipelines whose loops would write one stream, which one of them at least reaches by a link."""
    goal = proposal.goal
    real = real_names_afterwards(proposal)
    theirs = {}
    for claim in _of_this_boot(others):
        for unit, stream in _loop_writes(claim.applied.units, claim.applied.settings):
            theirs[real.get(stream, stream)] = (claim.name, unit, stream)
    for name, stream in _loop_writes(goal.units, goal.settings):
        target = real.get(stream, stream)
        if target not in theirs:
            continue
        pipeline, unit, their_name = theirs[target]
        if stream != target or their_name != target:
            why = (
                f"{unit} of pipeline {pipeline} writes {target} too, and two loops must not drive one stream"
            )
            yield error(_key_that_names(name, goal.units[name], stream), why)


def real_names_afterwards(proposal: Proposal) -> dict[str, str]:
    """Where each link of the machine leads, once ours are those of the goal."""
    streams = proposal.live.streams
    others = {local: remote for local, remote in streams.links.items() if streams.is_foreign_link(local)}
    return real_names({**others, **proposal.goal.settings.links})


def waits_in_a_circle(proposal: Proposal) -> Iterator[Finding]:
    """A unit is to start `after` one whose trigger stream would exist only once the first had started."""
    goal = proposal.goal
    if not any(spec.after for spec in goal.units.values()):
        return
    flows = {name: flow_of(spec) for name, spec in goal.units.items()}
    writers = writers_by_stream(flows, {})
    there = {*goal.streams, *proposal.live.streams.files, *goal.linkable}
    waits_for = {name: list(spec.after) for name, spec in goal.units.items()}
    for name, flow in flows.items():
        if flow.trigger not in there and len(writers.get(flow.trigger, ())) == 1:
            waits_for[name] += writers[flow.trigger]
    try:
        TopologicalSorter(waits_for).prepare()
    except CycleError as cycle:
        ring = cycle.args[1][::-1]
        for name, other in pairwise(ring):
            if other in goal.units[name].after:
                circle = " waits for ".join(ring)
                why = f"{other} cannot start before {name} has made a trigger stream: {circle}"
                yield error(("compute_units", name, "after"), why)


def _loop_writes(specs: Mapping[str, UnitSpec], settings: Settings) -> list[tuple[str, str]]:
    """Each unit that starts by default or has a switch, with each stream that it writes."""
    names = [name for name, spec in specs.items() if name in settings.default_starts or spec.closes_a_loop]
    return [(name, stream) for name in names for stream in flow_of(specs[name]).writes]


def _outputs_of(claims: Collection[Claim]) -> dict[str, tuple[str, str]]:
    """The pipeline and the unit that write each stream."""
    writers: dict[str, tuple[str, str]] = {}
    for claim in _of_this_boot(claims):
        for name, spec in claim.applied.units.items():
            writers |= dict.fromkeys(flow_of(spec).writes, (claim.name, name))
    return writers


def _of_this_boot(claims: Collection[Claim]) -> list[Claim]:
    return [claim for claim in claims if claim.flaw is not ClaimFlaw.EARLIER_BOOT]


def data(proposal: Proposal, others: Collection[Claim], pending: Collection[str]) -> Iterator[Finding]:
    due = {change.stream: change.goal for change in proposal.changes if isinstance(change, FillStream)}
    claimed = {name for claim in _of_this_boot(others) for name in claim.applied.streams}
    for path, spec in proposal.config.created_streams().items():
        if "{" in spec.name:
            why = "dataloads are never substituted; use a [streams.<id>] table with a `name`"
            yield error((*path, "target"), why)
        if spec.name not in due:
            continue
        if spec.source:
            yield from source_file(
                proposal, (*path, "source"), spec.source, due[spec.name].unreadable, pending
            )
        obstacle = why_not_fill(proposal.live.streams, spec.name, due[spec.name].layout)
        if obstacle and spec.name not in claimed:  # or the clash with its pipeline says it better
            yield error(path, obstacle)


def pending_hooks(proposal: Proposal) -> Collection[str]:
    folder = proposal.place.folder
    return Hooks(folder, proposal.config).pending() if is_confdir(folder) else ()


def source_file(
    proposal: Proposal, path: KeyPath, source: str, unreadable: str, pending: Collection[str]
) -> Iterator[Finding]:
    folder = proposal.place.folder
    hooks = {hook.product: hook.id for hook in proposal.config.hooks}
    product = os.path.normpath(source).partition("/")[0]
    if hooks.get(product) in pending:
        yield unchecked(path, f"hook {hooks[product]} has yet to make {source}")
        return
    if not data_path(folder, source).is_file():
        why = f"{source} is missing" if product in hooks else f"no hook produces {source}"
        if (folder / source).exists():
            yield error(path, f"{why}; a fetch hook would bring it into data/")
        else:
            yield error(path, why + suggest(product, hooks.keys() - {product}))
        return
    if product not in hooks:
        yield warning(path, f"no hook produces {source}, so a clone of the confdir will lack it")
    if unreadable:
        yield error(path, unreadable)


def links(proposal: Proposal) -> Iterator[Finding]:
    goal = proposal.goal
    for change in proposal.changes:
        if isinstance(change, Link) and (obstacle := why_not_link(proposal.live.streams, change.stream)):
            modes = [mode for mode in goal.settings.modes if change.stream in goal.linkages[mode]]
            yield error(("systemlinkage", modes[-1], change.stream), obstacle)
