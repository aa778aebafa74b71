"""Checks on units: that each program can be run, and that it takes the values that it is given."""

from collections.abc import Iterable, Iterator, Mapping

from milk_config import MilkPipesError
from milk_config.errors import suggest
from milk_config.procinfo import ENDLESS
from milk_config.tree import KeyPath
from milk_pipes.engine.params import Value
from milk_pipes.operate.check.findings import Finding, Proposal, error, unchecked, warning
from milk_pipes.operate.decide import gate
from milk_pipes.operate.model.flow import flow_of
from milk_pipes.operate.model.units import ParamRef, UnitSpec
from milk_pipes.operate.programs.kinds import DRIVERS

_STEP_COUNT = "procinfo.loopcntMax"
_DEFAULT_SWITCH = "loopON"  # most units have no such parameter


def programs_and_values(proposal: Proposal, names: Iterable[str]) -> Iterator[Finding]:
    config = proposal.config
    for name in names:
        spec = proposal.goal.units[name]
        path = ("compute_units", name)
        if why := _why_unusable(proposal, name, spec):
            yield error((*path, spec.program.declared_by), why)
        elif why := proposal.goal.unanswered.get(name, ""):
            yield warning((*path, spec.program.declared_by), f"is taken to be as deployed, since {why}")
        if not spec.signature:
            if spec.values:
                yield unchecked((*path, "fps"), "its executable did not tell its parameters")
            continue
        yield from _values(name, spec, config.compute_units[name].fps, (*path, "fps"))
        for mode, values in config.modes.items():
            yield from _values(name, spec, values.get(name, {}), ("modes", mode, name))
        for key in spec.switches:
            if key != _DEFAULT_SWITCH and key not in spec.params:
                yield error((*path, "switches"), f"{key} is not a parameter{suggest(key, spec.params)}")


def _why_unusable(proposal: Proposal, name: str, spec: UnitSpec) -> str:
    try:
        DRIVERS[spec.kind].argv(spec.program, proposal.place)
    except MilkPipesError as why:
        return str(why)
    return "" if spec.signature else proposal.goal.unanswered.get(name, "")


def _values(name: str, spec: UnitSpec, values: Mapping[str, Value], path: KeyPath) -> Iterator[Finding]:
    for key, value in values.items():
        if key not in spec.params:
            yield error((*path, key), f"{spec.program.words[0]} has no such parameter{_hint(key, spec)}")
            continue
        try:
            gate.check_write(gate.Write(ParamRef(name, key), value, spec.params[key], spec))
        except gate.WriteRefusedError as why:
            yield error((*path, key), str(why))


def _hint(key: str, spec: UnitSpec) -> str:
    in_a_group = [f"; did you mean {known}?" for known in spec.params if known.endswith(f".{key}")]
    return suggest(key, spec.params) or next(iter(in_a_group), "")


def single_steps(proposal: Proposal) -> Iterator[Finding]:
    """milk's default is one step, which is seldom meant."""
    goal = proposal.goal
    for name, spec in goal.units.items():
        if not spec.signature or spec.configured(_STEP_COUNT) != 1:
            continue
        is_by_default = name in goal.settings.default_starts and _STEP_COUNT not in spec.values
        if is_by_default or flow_of(spec).trigger:
            why = f"is 1, so the unit stops after one frame; {ENDLESS} keeps it running"
            yield warning(("compute_units", name, "fps", _STEP_COUNT), why)
