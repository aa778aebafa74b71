"""Running the checks on a proposal. A new check is listed in `review`."""

from collections.abc import Collection, Iterator

from milk_config import ConfigError
from milk_pipes.operate.check import confdir, machine, streams, units
from milk_pipes.operate.check.findings import Finding, Proposal, Severity, placed
from milk_pipes.operate.model.changes import StartConf
from milk_pipes.operate.records.claim import all_claims
from milk_pipes.system.listener import Listener


def review(proposal: Proposal) -> Iterator[Finding]:
    others = all_claims(proposal.site.shm_dir, but=proposal.site.name)
    yield from units.programs_and_values(proposal, proposal.goal.units)
    yield from streams.inputs(proposal)
    yield from units.single_steps(proposal)
    yield from streams.outputs(proposal, others)
    yield from machine.cpus(proposal)
    yield from confdir.idle_overrides(proposal)
    yield from streams.data(proposal, others)
    yield from machine.room(proposal)
    yield from streams.links(proposal)
    yield from machine.engine(proposal)
    yield from machine.names(proposal)
    yield from machine.other_pipelines(proposal, others)
    yield from confdir.plans(proposal)


def require_sound(proposal: Proposal, listener: Listener) -> None:
    """Raise every error at once, or else pass the warnings on."""
    _require_no_error(proposal, list(review(proposal)), listener)


def require_sound_units(proposal: Proposal, names: Collection[str], listener: Listener) -> None:
    """The same for a start or a link, which need only these units and the new links to be sound."""
    found = [*units.programs_and_values(proposal, names), *streams.links(proposal)]
    _require_no_error(proposal, found, listener)


def _require_no_error(proposal: Proposal, found: list[Finding], listener: Listener) -> None:
    shown = {Severity.ERROR}
    if not all(isinstance(change, StartConf) for change in proposal.changes):
        shown.add(Severity.WARNING)  # with nothing new, they have all been heard before
    findings = placed(proposal.config, [finding for finding in found if finding.severity in shown])
    if findings.errors:
        raise ConfigError(findings.errors)
    for problem in findings.warnings:
        listener.warning(str(problem))
