"""Running the checks on a proposal. A new check is listed in `review`."""

from collections.abc import Collection, Iterator

from milk_config import ConfigError
from milk_pipes.operate.check import confdir, machine, rules, streams, units
from milk_pipes.operate.check.findings import Finding, Proposal, Severity, placed
from milk_pipes.operate.model.applied import Claim
from milk_pipes.operate.model.changes import Link, StartConf, StartRun
from milk_pipes.operate.records.claim import all_claims
from milk_pipes.system.listener import Listener


def review(proposal: Proposal) -> Iterator[Finding]:
    others = all_claims(proposal.site.shm_dir, but=proposal.site.name)
    yield from units.programs_and_values(proposal, proposal.goal.units)
    yield from streams.inputs(proposal)
    yield from units.single_steps(proposal)
    yield from units.start_order(proposal)
    yield from streams.outputs(proposal, others)
    yield from streams.waits_in_a_circle(proposal)
    yield from _between_pipelines(proposal, others)
    yield from machine.cpus(proposal)
    yield from confdir.idle_overrides(proposal)
    pending = streams.pending_hooks(proposal)
    yield from streams.data(proposal, others, pending)
    yield from rules.stream_rules(proposal, pending)
    yield from machine.room(proposal)
    yield from streams.links(proposal)
    yield from machine.engine(proposal)
    yield from machine.names(proposal)
    yield from machine.other_pipelines(proposal, others)
    yield from confdir.plans(proposal)


def _between_pipelines(proposal: Proposal, others: Collection[Claim]) -> Iterator[Finding]:
    if others:
        yield from streams.linked_outputs(proposal, others)
        yield from rules.across_pipelines(proposal, others)


def require_sound(proposal: Proposal, listener: Listener) -> None:
    """Raise every error at once, or else pass the warnings on."""
    _require_no_error(proposal, list(review(proposal)), listener)


def require_sound_units(proposal: Proposal, names: Collection[str], listener: Listener) -> None:
    """The same for a start or a link, which need only these units and the new links to be sound."""
    found = [*units.programs_and_values(proposal, names), *streams.links(proposal)]
    if starting := [change.unit for change in proposal.changes if isinstance(change, StartRun)]:
        found += [*units.start_order(proposal), *streams.forgotten_linkage(proposal, starting)]
    if any(isinstance(change, Link | StartRun) for change in proposal.changes):
        others = all_claims(proposal.site.shm_dir, but=proposal.site.name)
        found += [*_between_pipelines(proposal, others), *rules.safe_frames_fit(proposal)]
    _require_no_error(proposal, found, listener)


def require_sound_linkage(proposal: Proposal, listener: Listener) -> None:
    """For `up`, before it deploys: what its link or its start would go on to refuse."""
    found = [
        *streams.forgotten_linkage(
            proposal,
            [name for name in proposal.goal.settings.default_starts if name not in proposal.live.running],
        ),
        *_between_pipelines(proposal, all_claims(proposal.site.shm_dir, but=proposal.site.name)),
        *rules.safe_frames_fit(proposal),
    ]
    if found:  # then with all else that is wrong
        _require_no_error(proposal, list(dict.fromkeys([*review(proposal), *found])), listener)


def _require_no_error(proposal: Proposal, found: list[Finding], listener: Listener) -> None:
    shown = {Severity.ERROR}
    if not all(isinstance(change, StartConf) for change in proposal.changes):
        shown.add(Severity.WARNING)  # with nothing new, they have all been heard before
    findings = placed(proposal.config, [finding for finding in found if finding.severity in shown])
    if findings.errors:
        raise ConfigError(findings.errors)
    for problem in findings.warnings:
        listener.warning(str(problem))
