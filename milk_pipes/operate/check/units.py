"""Checks on units: that each program can be run, and that it takes the values that it is given."""

from collections.abc import Iterable, Iterator, Mapping

from milk_config import MilkPipesError
from milk_config.errors import suggest
from milk_config.procinfo import ENDLESS
from milk_config.terms import DEFAULT_SWITCH
from milk_config.tree import KeyPath, toml_text
from milk_pipes.engine.params import Value, is_number, is_output
from milk_pipes.operate.check.findings import Finding, Proposal, error, unchecked, warning
from milk_pipes.operate.decide import gate
from milk_pipes.operate.decide.limits import broken_limits
from milk_pipes.operate.model.changes import StartRun, StopRun
from milk_pipes.operate.model.flow import flow_of
from milk_pipes.operate.model.live import WorkerStatus
from milk_pipes.operate.model.units import ParamRef, UnitSpec
from milk_pipes.operate.programs.kinds import DRIVERS

_STEP_COUNT = "procinfo.loopcntMax"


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
        yield from _limits(spec, config.compute_units[name].fps, path)
        for key in spec.switches:
            if key != DEFAULT_SWITCH and key not in spec.params:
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


def _limits(spec: UnitSpec, configured: Mapping[str, Value], path: KeyPath) -> Iterator[Finding]:
    for key, limits in spec.limits_in_force.items():
        at = (*path, "limits", key)
        if key not in spec.params:
            yield error(at, f"{spec.program.words[0]} has no such parameter{_hint(key, spec)}")
        elif not is_number(spec.params[key]):
            yield error(at, f"{key} is {spec.params[key].type}, and only a number has limits")
        elif limits.low > limits.high:
            yield error(at, f"{spec.program.words[0]} has limits of its own, and no value is within both")
        elif key not in configured and key not in spec.switches and not is_output(key):
            default = spec.defaults.get(key, limits.low)
            if broken_limits(spec, key, spec.params[key], default):
                yield error(
                    at, f"the default, {toml_text(default)}, is outside {limits}; give fps.{key} a value"
                )
        if limits.low <= limits.high and spec.limits.get(key, limits) != limits:
            yield warning(
                at, f"{spec.program.words[0]} has limits of its own, so those in force are {limits}"
            )


def _hint(key: str, spec: UnitSpec) -> str:
    in_a_group = [f"; did you mean {known}?" for known in spec.params if known.endswith(f".{key}")]
    return suggest(key, spec.params) or next(iter(in_a_group), "")


def start_order(proposal: Proposal) -> Iterator[Finding]:
    """What a unit starts `after` must be running, or have finished, or start with it."""
    goal = proposal.goal
    starting = {change.unit for change in proposal.changes if isinstance(change, StartRun)}
    stopping = {change.unit for change in proposal.changes if isinstance(change, StopRun)}
    ready = {
        name
        for name, unit in proposal.live.units.items()
        if unit.run.status in (WorkerStatus.RUNNING, WorkerStatus.FINISHED) and name not in stopping
    }
    defaults = goal.settings.default_starts
    for name, spec in goal.units.items():
        path = ("compute_units", name, "after")
        for other in spec.after:
            if name in starting and other not in starting | ready:
                yield error(path, f"{other} is not running; `milk-pipes runstart {other} {name}` starts both")
            elif not starting and name in defaults and other not in defaults:
                yield warning(path, f"{other} does not start by default, so {name} starts only once it has")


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
