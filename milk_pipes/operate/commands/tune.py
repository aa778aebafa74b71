"""get, set and diff."""

from collections.abc import Mapping
from typing import Any

from milk_config import ConfigError, MilkPipesError, Problem
from milk_pipes.engine.params import Value
from milk_pipes.operate.commands.job import Job
from milk_pipes.operate.decide import gate, switches
from milk_pipes.operate.decide.assignments import assignment, changes_by_hand, find_parameter, fps_of
from milk_pipes.operate.decide.gate import Admitted
from milk_pipes.operate.decide.switches import Authority
from milk_pipes.operate.decide.tuning import Difference, differences
from milk_pipes.operate.model.applied import Applied, Claim
from milk_pipes.operate.model.changes import SetValue
from milk_pipes.operate.model.goal import with_configured_values
from milk_pipes.operate.model.units import ParamRef


def require_deployed(job: Job, claim: Claim | None) -> Claim:
    if not claim:
        raise MilkPipesError(
            f"{job.site.name} is cold, so it has no live values; run `milk-pipes deploy` first"
        )
    return claim


def get(job: Job, dotted: str) -> Value | dict[str, Value]:
    """One value, or for a bare unit all of them."""
    ref = ParamRef.parse(dotted)
    claim, units = job.look_at_few([ref.unit])
    require_deployed(job, claim)
    values = fps_of(units, ref.unit).values
    if dotted == ref.unit:
        return dict(values)
    return values[find_parameter(units, ref).key]


def set_values(job: Job, given: Mapping[str, Any]) -> None:
    """Every name and value is checked before any is written."""
    claim, units = job.look_at_few({ParamRef.parse(dotted).unit for dotted in given})
    applied = require_deployed(job, claim).applied
    values = {}
    problems = []
    for dotted, typed in given.items():
        try:
            ref, value = assignment(units, ParamRef.parse(dotted), typed)
            values[ref] = value
        except MilkPipesError as error:
            problems.append(Problem(dotted, str(error)))
    if problems:
        raise ConfigError(problems)
    # No snapshot comes first: these values are what the operator wants in place of the old.
    admitted = gate.admit(changes_by_hand(units, values), units, Authority.OPERATOR)
    job.carry(admitted, urgent=True)
    warn_if_without_effect(job, admitted, applied)


def warn_if_without_effect(job: Job, admitted: Admitted, applied: Applied) -> None:
    for change in admitted.changes:
        if not isinstance(change, SetValue) or change.old == change.new:
            continue
        if change.awaits_start:
            job.listener.warning(f"{change.ref} takes effect only at the next start of {change.unit}")
        elif switches.is_undone_by_start(change, admitted.units[change.unit], applied):
            job.listener.warning(
                f"{change.unit} is stopped, and starting it puts {change.key} back as configured"
            )


def diff(job: Job) -> list[Difference]:
    """Against what the rootdir now says, which a resync may have changed since it was applied."""
    live = job.look()
    require_deployed(job, live.claim)
    specs = dict(job.specs(live))
    for name, spec in live.applied.units.items():
        if name in job.config.compute_units:
            specs[name] = with_configured_values(spec, job.config, name, live.applied.settings.modes)
    return differences(live, specs)
