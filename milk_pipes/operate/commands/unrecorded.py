"""Making safe when our records, or a unit's FPS, are lost. The configuration stands in for the records."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from milk_config import MilkPipesError
from milk_config.terms import DEFAULT_SWITCH
from milk_pipes.operate.carry.opening import Opening
from milk_pipes.operate.carry.report import Report
from milk_pipes.operate.commands.job import Job
from milk_pipes.operate.commands.view import View
from milk_pipes.operate.decide.leftovers import leftovers
from milk_pipes.operate.decide.state import PipelineState, state_of
from milk_pipes.operate.decide.switches import is_switch
from milk_pipes.operate.host.marks import marked_pids
from milk_pipes.operate.host.site import Site
from milk_pipes.operate.model.applied import Applied, Claim, Settings
from milk_pipes.operate.model.changes import StopRun
from milk_pipes.operate.model.goal import configured_spec
from milk_pipes.operate.model.live import Live, LiveUnit
from milk_pipes.operate.model.units import ParamRef, Program, ProgramKind, Role, Signature, UnitSpec
from milk_pipes.operate.model.wiring import UnitRef
from milk_pipes.system.listener import QUIET

_OUT_OF_REACH = "its switch cannot be reached"


def _stand_in_spec(view: View, name: str, unit: LiveUnit) -> UnitSpec | None:
    """From the configuration and the FPS alone, so that no program is run. None if that lacks the unit."""
    config = view.config_if_any()
    if not config or name not in config.compute_units:
        return None
    signature = Signature(unit.fps.params, unit.fps.values) if unit.fps else None
    program = Program.of(config.compute_units[name])
    kind = ProgramKind.FPSEXEC if config.compute_units[name].exec else ProgramKind.COMMAND
    return configured_spec(config, name, kind, program, signature)


def with_specs(view: View, units: Mapping[str, LiveUnit], refs: Iterable[ParamRef]) -> dict[str, LiveUnit]:
    """For `set` of these parameters, whose limits and switches hold although the record is lost.

    A program is asked for its own limits, unless only switches are set: those must not wait.
    """
    specs = {name: unit.spec or _stand_in_spec(view, name, unit) for name, unit in units.items()}
    if not all(is_switch(specs.get(ref.unit), ref.key) for ref in refs):
        specs |= {name: spec for name, spec in view.specs(view.look()).items() if spec.signature}
    return {name: replace(unit, spec=specs[name]) for name, unit in units.items()}


def open_by_configuration(site: Site, claims: dict[str, Claim], opening: Opening) -> None:
    """It puts a stand-in among `claims`, for the safe frames that follow."""
    view = View(site, QUIET)
    try:
        live = view.look()
    except (MilkPipesError, OSError) as error:
        opening.errors.append(f"{site.name} cannot be looked at: {error}")
        return
    if state_of(live) is PipelineState.COLD:
        return
    specs = {}
    for name, unit in live.units.items():
        spec = unit.spec or _stand_in_spec(view, name, unit)
        if not spec and unit.is_running:
            lost = "its record and its configuration are both lost"
            opening.errors.append(
                f"{name}: {lost}, so no switch but {DEFAULT_SWITCH} is known; run `milk-pipes runstop`"
            )
        specs[name] = spec or UnitSpec(
            unit.fps_name, ProgramKind.FPSEXEC, Program("exec", ("",)), switches=(DEFAULT_SWITCH,)
        )
    claim = live.claim or Claim(site.name, rootdir=site.rootdir, engine=live.engine)
    claims[site.name] = claim._replace(applied=Applied(settings=_settings(view, live), units=specs))
    switched = [
        name for name, spec in specs.items() if spec.switches and spec.kind is not ProgramKind.COMMAND
    ]
    opening.turn_off(UnitRef(site.name, name) for name in switched)


def _settings(view: View, live: Live) -> Settings:
    with suppress(MilkPipesError):
        return Settings(rules=view.reader(live).rules)
    return live.applied.settings


def stop_out_of_reach(site: Site, report: Report, claims: Mapping[str, Claim], opening: Opening) -> None:
    """A unit whose FPS is gone from under it has a switch that nobody can reach. It can only be stopped."""
    for pipeline in dict.fromkeys(ref.pipeline for ref in opening.without_fps):
        theirs = site if pipeline == site.name else site.neighbour(claims[pipeline])
        job = Job(theirs, report.listener, report.command)
        try:
            live = job.look()
            stops = [StopRun(name, _OUT_OF_REACH) for name in live.running]
            unrecorded = leftovers(live, marked_pids(theirs) if not live.claim else (), Role.RUN)
            due = [
                each for each in (*stops, *unrecorded) if UnitRef(pipeline, each.unit) in opening.without_fps
            ]
            job.carry_out(live, due, urgent=True)
        except (MilkPipesError, OSError) as error:
            opening.errors.append(str(error))
        report.done += job.report.done
    opening.mend()
