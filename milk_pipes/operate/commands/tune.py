"""set: writing live values by hand."""

from collections.abc import Mapping
from typing import Any

from milk_config import ConfigError, MilkPipesError, Problem
from milk_pipes.operate.commands.job import Job
from milk_pipes.operate.decide import gate, switches
from milk_pipes.operate.decide.assignments import assignment, changes_by_hand
from milk_pipes.operate.decide.gate import Admitted
from milk_pipes.operate.decide.switches import Authority
from milk_pipes.operate.model.applied import Applied
from milk_pipes.operate.model.changes import SetValue
from milk_pipes.operate.model.units import ParamRef


def set_values(job: Job, given: Mapping[str, Any]) -> None:
    """Every name and value is checked before any is written."""
    claim, units = job.look_at_few({ParamRef.parse(dotted).unit for dotted in given})
    applied = job.require_deployed(claim).applied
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
