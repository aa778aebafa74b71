"""Checks on a stream's `safe` and `limits`: that they are about a real stream, and agree with it."""

from collections.abc import Collection, Iterator

from milk_config.errors import suggest
from milk_config.terms import Limits
from milk_config.tree import KeyPath
from milk_pipes.engine import header
from milk_pipes.engine.params import Param, is_within
from milk_pipes.engine.safe_frame import SafeFrame
from milk_pipes.operate.check.findings import Finding, Proposal, Severity, error, warning
from milk_pipes.operate.check.streams import real_names_afterwards, source_file
from milk_pipes.operate.host.sources import read_source
from milk_pipes.operate.model.applied import Claim, StreamRule
from milk_pipes.operate.model.changes import FillStream
from milk_pipes.operate.model.flow import flow_of

_NO_LIMITS = Limits(-1.7e308, 1.7e308)  # but a safe frame is finite


def stream_rules(proposal: Proposal, pending: Collection[str]) -> Iterator[Finding]:
    goal = proposal.goal
    awaited = {
        name: spec.ready.stream for name, spec in goal.units.items() if spec.ready and spec.ready.stream
    }
    known = _known_streams(proposal) if proposal.config.streams or awaited else set()
    for name, stream in awaited.items():
        if stream not in known:
            why = f"no unit or link names {stream}{suggest(stream, known)}"
            yield warning(("compute_units", name, "ready", "stream"), why)
    for key, spec in proposal.config.streams.items():
        path = ("streams", key)
        if spec.name not in known:
            why = f"has no shape or source, and no unit or link names {spec.name}{suggest(spec.name, known)}"
            yield warning(path, why)
        if isinstance(spec.safe, str):
            unreadable = goal.unreadable_safe.get(spec.name, "")
            found = list(source_file(proposal, (*path, "safe"), spec.safe, unreadable, pending))
            yield from found
            if any(finding.severity is not Severity.WARNING for finding in found):
                continue
        rule = goal.settings.rules.get(spec.name)
        if rule and rule.safe:
            yield from _safe_frame(proposal, (*path, "safe"), spec.name, rule.safe, rule.limits or _NO_LIMITS)
        if rule and rule.limits:
            yield from _first_content(proposal, (*path, "limits"), spec.name, rule.limits, bool(rule.safe))


def safe_frames_fit(proposal: Proposal) -> Iterator[Finding]:
    """For a link, which may lead to a stream of another size."""
    for key, spec in proposal.config.streams.items():
        rule = proposal.goal.settings.rules.get(spec.name)
        if rule and rule.safe:
            yield from _safe_frame(proposal, ("streams", key, "safe"), spec.name, rule.safe, _NO_LIMITS)


def across_pipelines(proposal: Proposal, others: Collection[Claim]) -> Iterator[Finding]:
    """One pipeline's safe frame must be within the limits that another gives the same stream."""
    real = real_names_afterwards(proposal)
    theirs = [
        (claim.name, real.get(name, name), rule)
        for claim in others
        for name, rule in claim.applied.settings.rules.items()
    ]
    for key, spec in proposal.config.streams.items():
        ours = proposal.goal.settings.rules.get(spec.name, StreamRule())
        for pipeline, stream, rule in theirs:
            if stream != real.get(spec.name, spec.name):
                continue
            if ours.safe and rule.limits and _outside(ours.safe, rule.limits):
                yield error(
                    ("streams", key, "safe"),
                    f"is outside {rule.limits}, the limits of {stream} in {pipeline}",
                )
            if ours.limits and rule.safe and _outside(rule.safe, ours.limits):
                yield error(
                    ("streams", key, "limits"),
                    f"leave out {rule.safe}, the safe frame of {stream} in {pipeline}",
                )


def _known_streams(proposal: Proposal) -> set[str]:
    goal = proposal.goal
    known = {*goal.streams, *goal.linkable, *proposal.live.streams.files, *proposal.live.streams.links}
    known.update(stream for spec in goal.units.values() for stream in flow_of(spec).named)
    return known


def _safe_frame(
    proposal: Proposal, path: KeyPath, name: str, safe: SafeFrame, limits: Limits
) -> Iterator[Finding]:
    if outside := _outside(safe, limits):
        how = "not finite" if limits is _NO_LIMITS else f"outside its limits {limits}"
        yield error(path, f"holds {outside[0]:g}, which is {how}")
    elif layout := _layout_of(proposal, name):
        try:
            safe.as_bytes(layout)
        except header.StreamError as misfit:
            yield error(path, str(misfit))


def _outside(safe: SafeFrame, limits: Limits) -> list[float]:
    """A file may hold a limit as float32 rounds it."""
    precision = Param("FLOAT32" if safe.source and limits is not _NO_LIMITS else "FLOAT64")
    return [value for value in safe.values if not is_within(precision, value, limits)]


def _layout_of(proposal: Proposal, name: str) -> header.Layout | None:
    """That of the stream which will have this name, where it can be known."""
    goal = proposal.goal
    real = goal.settings.links.get(name, name)
    if real in goal.streams and goal.streams[real].layout:
        return goal.streams[real].layout
    is_made_by_a_unit = real == name and name not in goal.streams  # which may make it anew
    found = None if is_made_by_a_unit else header.peek(proposal.site.stream_path(real))
    return found.layout if found else None


def _first_content(
    proposal: Proposal, path: KeyPath, name: str, limits: Limits, has_safe: bool
) -> Iterator[Finding]:
    """What deploy is about to put in the stream."""
    for change in proposal.changes:
        if not isinstance(change, FillStream) or change.stream != name or not change.goal.layout:
            continue
        spec = change.goal.spec
        if spec.source:
            from milk_pipes.engine.stream import beyond  # numpy is slow to load

            if how := beyond(read_source(spec.source, spec.axes, proposal.place.folder), limits):
                yield error(path, f"{spec.source} holds {how}")
        elif not has_safe and not limits.admit(0):
            yield error(
                path, f"deploy fills the stream with 0, which is outside {limits}; give it a `safe` value"
            )
