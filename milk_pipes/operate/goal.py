"""The goal: what a configuration asks of the live system, as plain data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from milk_config import Config, MilkPipesError
from milk_config.model import StreamSpec
from milk_config.procinfo import TRIGGER_NAME
from milk_pipes.engine.engines import Engine
from milk_pipes.operate.applied import Applied, Program, Signature, UnitSpec
from milk_pipes.operate.programs import argv_of, probe, program_of
from milk_pipes.provision.rootdir import data_path, hasher_of


class Goal(NamedTuple):
    config: Config
    directory: Path  # the confdir or rootdir that holds its scripts and data
    units: dict[str, UnitSpec]
    unknown: dict[str, str]  # the units whose executable would not tell its parameters, and why
    streams: dict[str, tuple[StreamSpec, str]]  # each with a digest of its content
    modes: list[str]
    links: dict[str, str]
    starts: list[str]

    def linked(self, modes: Sequence[str]) -> "Goal":
        """The same goal under other linkages."""
        linkages = self.config.systemlinkage
        kept = [mode for mode in modes if mode in linkages]
        units = {name: _configured(self.config, name, unit, kept) for name, unit in self.units.items()}
        links = {local: remote for mode in kept for local, remote in linkages[mode].items()}
        return self._replace(units=units, modes=kept, links=links)


def _configured(config: Config, name: str, unit: UnitSpec, modes: Sequence[str]) -> UnitSpec:
    values, follows = config.fps_values(name, modes), ""
    if unit.signature and TRIGGER_NAME in unit.signature.params and TRIGGER_NAME not in values:
        follows = next((key for key, param in unit.signature.params.items() if param.role == "trigger"), "")
        if follows:
            values[TRIGGER_NAME] = values.get(follows, unit.signature.defaults.get(follows, ""))
    by_mode = {key: mode for mode in modes for key in config.modes.get(mode, {}).get(name, {})}
    return unit._replace(values=values, follows=follows, by_mode=by_mode)


def build_goal(config: Config, directory: Path, engine: Engine, applied: Applied) -> Goal:
    """An executable is asked for its parameters only if no deployed unit runs the same."""
    hasher = hasher_of(directory)
    programs = {name: program_of(unit, directory, hasher) for name, unit in config.compute_units.items()}
    known = {repr(unit.program): unit.signature for unit in applied.units.values() if unit.signature}
    answers = _signatures([p for p in programs.values() if p.has_fps], known, directory, engine)
    units, unknown = {}, {}
    for name, program in programs.items():
        answer = answers.get(repr(program))
        if isinstance(answer, str):
            unknown[name], answer = answer, None
        units[name] = UnitSpec(program, answer, {}, list(config.compute_units[name].switches))
    streams = {}
    for spec in config.created_streams().values():
        digest = f"{spec.shape} {spec.dtype}"
        if spec.source:
            content = hasher.of(data_path(directory, spec.source))
            digest = f"{content} {spec.axes}" if content else applied.streams.get(spec.name, "")
        streams[spec.name] = spec, digest
    listed = config.compute_units if config.runstart is None else config.runstart
    starts = [name for name in listed if config.compute_units[name].autostart]
    return Goal(config, directory, units, unknown, streams, [], {}, starts).linked(applied.modes)


def _signatures(
    programs: list[Program], known: Mapping[str, Signature], directory: Path, engine: Engine
) -> dict[str, Signature | str]:
    answers: dict[str, Signature | str] = dict(known)
    asked = {}
    for key, program in {repr(program): program for program in programs}.items():
        if key not in known:
            try:
                argv_of(program, directory, engine)
                asked[key] = program
            except MilkPipesError as error:
                answers[key] = str(error)
    if asked:
        answers |= zip(asked, probe(list(asked.values()), directory, engine), strict=True)
    return answers
