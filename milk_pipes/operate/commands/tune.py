"""set: writing live values by hand."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from milk_config import ConfigError, MilkPipesError, Problem
from milk_pipes.operate import commands
from milk_pipes.operate.commands.job import Job
from milk_pipes.operate.decide import gate, switches
from milk_pipes.operate.decide.assignments import assignment, changes_by_hand
from milk_pipes.operate.decide.gate import Admitted
from milk_pipes.operate.decide.switches import Authority
from milk_pipes.operate.model.applied import Claim
from milk_pipes.operate.model.changes import SetValue
from milk_pipes.operate.model.units import ParamRef


def set_values(job: Job, given: Mapping[str, Any]) -> None:
    """Every name and value is checked before any is written. It does not take the pipeline's lock."""
    claim, units = job.look_at_few({ParamRef.parse(dotted).unit for dotted in given})
    claim = job.require_deployed(claim)
    if not all(unit.spec for unit in units.values()):
        units = commands.unrecorded.with_specs(job, units, [ParamRef.parse(dotted) for dotted in given])
    values = {}
    problems = []
    for dotted, typed in given.items():
        try:
            ref, value = assignment(units, ParamRef.parse(dotted), typed)
            values[ref] = value
        except MilkPipesError as error:
            problems.append(Problem(dotted, str(error)))
    if problems:
        for ref, value in values.items():
            if switches.turns_off(units[ref.unit].spec, ref.key, value):
                job.listener.warning(
                    f"nothing is written, so {ref} is not turned off; `milk-pipes open` does that"
                )
        raise ConfigError(problems)
    # No snapshot comes first: these values are what the operator wants in place of the old.
    admitted = gate.admit(changes_by_hand(units, values), units, Authority.OPERATOR)
    not_off = [
        ref for ref, value in values.items() if not switches.turns_off(units[ref.unit].spec, ref.key, value)
    ]
    closing = [
        ref
        for ref in not_off
        if not switches.may_write(units[ref.unit].spec, ref.key, values[ref], Authority.NONE)
    ]
    _require_finished(claim, not_off)
    with ExitStack() as stack:
        if closing:
            stack.enter_context(commands.guarding.safe_to_close(job, claim, closing, values))
        job.carry(admitted, urgent=True)
    warn_if_without_effect(job, admitted)
    if not_off and claim.applied.needs_guard and not job.site.guard_pid():
        commands.guarding.bring_guard_back(job, claim)


def _require_finished(claim: Claim, refs: list[ParamRef]) -> None:
    """The deploy that finishes an FPS would overwrite what was set in it."""
    for ref in refs:
        if ref.unit in claim.applied.units and ref.unit not in claim.applied.initialised:
            raise MilkPipesError(f"the FPS of {ref.unit} is unfinished; `milk-pipes deploy` finishes it")


def warn_if_without_effect(job: Job, admitted: Admitted) -> None:
    for change in admitted.changes:
        if not isinstance(change, SetValue) or change.old == change.new:
            continue
        unit = admitted.units[change.unit]
        if change.awaits_start:
            job.listener.warning(f"{change.ref} takes effect only at the next start of {change.unit}")
        elif switches.turns_on(unit.spec, change.key, change.new) and not unit.is_running:
            job.listener.warning(f"{change.unit} is stopped, and starting it turns {change.key} off again")
