"""Reading a goal: a configuration, with what its programs, scripts and data turn out to be."""

from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

from milk_config import Config, MilkPipesError
from milk_config.model import StreamSpec
from milk_pipes.engine.safe_frame import SafeFrame
from milk_pipes.operate.host.site import Site
from milk_pipes.operate.host.sources import open_source, read_source
from milk_pipes.operate.model.applied import Applied, Settings, StreamRule
from milk_pipes.operate.model.goal import Goal, StreamGoal, configured_spec, with_configured_values
from milk_pipes.operate.model.live import Live
from milk_pipes.operate.model.units import Program, UnitSpec
from milk_pipes.operate.programs.executables import scripts_of
from milk_pipes.operate.programs.kinds import presumed_kind
from milk_pipes.operate.programs.probe import Answer, probe
from milk_pipes.operate.programs.protocol import Description, Place
from milk_pipes.provision.rootdir import conf_folder, data_path, hasher_of

_DIGEST_LENGTH = 16  # for each script


class GoalReader:
    """Goals from one configuration. However many are read, each program is run and each file opened once."""

    def __init__(self, site: Site, live: Live, config: Config, folder: Path) -> None:
        """`folder` is the confdir or rootdir that holds the scripts and data of `config`."""
        self.config = config
        self.place = Place(folder, site.engine(live.claim), site.name)
        self._hasher = hasher_of(folder)
        self._answers: dict[Program, Answer] = {}
        self._sources: dict[str, StreamGoal] = {}
        self._safe_frames = {
            rule.safe.digest: rule.safe for rule in live.applied.settings.rules.values() if rule.safe
        }
        self._unreadable_safe: dict[str, str] = {}

    def goal(self, live: Live, modes: Sequence[str] | None = None, ask_again: Collection[str] = ()) -> Goal:
        """Under the linkages `modes`, by default those in force.

        A program that is deployed is taken to be as it was, but for the units in `ask_again`: their
        executables may have been rebuilt.
        """
        config = self.config
        settings = self._settings(live.applied.settings.modes if modes is None else modes)
        units = self.units(live.applied, settings.modes, ask_again)
        answers = {name: self._answers.get(spec.program) for name, spec in units.items()}
        return Goal(
            name=config.name,
            loop_number=config.loop_number,
            units=units,
            streams={spec.name: self._stream(spec, live) for spec in config.created_streams().values()},
            settings=settings,
            starts_in_turn=config.runstart is not None,
            linkages=config.systemlinkage,
            unanswered={name: str(why) for name, why in answers.items() if isinstance(why, MilkPipesError)},
            unreadable_safe=self._unreadable_safe,
        )

    def units(
        self, applied: Applied, modes: Sequence[str], ask_again: Collection[str] = ()
    ) -> dict[str, UnitSpec]:
        deployed = {spec.program: spec for spec in applied.units.values()}
        to_ask = [
            program
            for name, program in self._programs.items()
            if program not in self._answers and (program not in deployed or name in ask_again)
        ]
        if to_ask:
            self._answers |= probe(dict.fromkeys(to_ask), self.place)
        units = {}
        for name, program in self._programs.items():
            own = applied.units.get(name)
            answer = self._answers.get(program)
            if own and own.program == program and not (name in ask_again and _was_rebuilt(own, answer)):
                kind, signature = own.kind, own.signature  # as it was deployed
            elif isinstance(answer, Description):
                kind, signature = answer  # as it has just told
            elif answer is None:
                kind, signature = deployed[program].kind, deployed[program].signature  # as another unit's
            else:
                kind, signature = presumed_kind(program, self.place.engine.name), None  # it failed to tell
            spec = configured_spec(self.config, name, kind, program, signature)
            units[name] = with_configured_values(spec, self.config, name, modes)
        return units

    @cached_property
    def _programs(self) -> dict[str, Program]:
        programs = {name: Program.of(unit) for name, unit in self.config.compute_units.items()}
        digests = {words: self._code_digest(words) for words in {each.words for each in programs.values()}}
        return {name: program._replace(code=digests[program.words]) for name, program in programs.items()}

    def _code_digest(self, words: Sequence[str]) -> str:
        scripts = scripts_of(words, conf_folder(self.place.folder))
        return "".join(str(self._hasher.of(script))[:_DIGEST_LENGTH] for script in scripts)

    def _settings(self, modes: Sequence[str]) -> Settings:
        config = self.config
        modes = tuple(mode for mode in modes if mode in config.systemlinkage)
        links: dict[str, str] = {}
        for mode in modes:
            links |= config.systemlinkage[mode]
        listed = config.compute_units if config.runstart is None else config.runstart
        default_starts = tuple(name for name in listed if config.compute_units[name].autostart)
        return Settings(modes, links, default_starts, config.teardown_kill_tmux, self.rules, config.guard)

    @cached_property
    def rules(self) -> dict[str, StreamRule]:
        ruled = [spec for spec in self.config.streams.values() if spec.safe is not None or spec.limits]
        return {spec.name: StreamRule(self._safe_frame(spec), spec.limits) for spec in ruled}

    def _safe_frame(self, spec: StreamSpec) -> SafeFrame | None:
        if not isinstance(spec.safe, str):
            return None if spec.safe is None else SafeFrame.of_number(spec.safe)
        digest = f"{self._hasher.of(data_path(self.place.folder, spec.safe))} {spec.axes} {spec.safe}"
        if digest in self._safe_frames:  # as it was deployed
            return self._safe_frames[digest]
        try:
            frame = read_source(spec.safe, spec.axes, self.place.folder, "float64")
        except MilkPipesError as error:
            self._unreadable_safe[spec.name] = str(error)
            return None
        return SafeFrame(frame.tobytes("F"), frame.shape, spec.safe, digest)

    def _stream(self, spec: StreamSpec, live: Live) -> StreamGoal:
        if not spec.source:
            layout = tuple(spec.shape or ()), str(spec.dtype)
            safe = self.rules.get(spec.name, StreamRule()).safe
            return StreamGoal(spec, f"{spec.shape} {spec.dtype}", layout, safe=safe)
        content = self._hasher.of(data_path(self.place.folder, spec.source))
        if not content:  # a missing file is no reason to touch what is loaded
            return StreamGoal(spec, live.applied.streams.get(spec.name, ""))
        digest = f"{content} {spec.axes}"
        if live.is_loaded(spec.name, digest):
            return StreamGoal(spec, digest)
        if spec.name not in self._sources:
            self._sources[spec.name] = self._opened(spec, digest)
        return self._sources[spec.name]

    def _opened(self, spec: StreamSpec, digest: str) -> StreamGoal:
        try:
            with open_source(str(spec.source), spec.axes, self.place.folder) as image:
                return StreamGoal(spec, digest, (image.shape, image.dtype))
        except MilkPipesError as error:
            return StreamGoal(spec, digest, unreadable=str(error))


def _was_rebuilt(deployed: UnitSpec, answer: Answer | None) -> bool:
    """Defaults are not compared, since some differ from run to run: a time, say."""
    if not isinstance(answer, Description) or not answer.signature:
        return False
    return answer.signature.params != deployed.params
