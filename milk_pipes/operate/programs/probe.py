"""Asking programs which FPS they make, by having each make one in a scratch folder."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from milk_config import MilkPipesError
from milk_config.terms import Limits
from milk_pipes.engine.choice import EMBEDDED, FPS_SUFFIXES, MILK
from milk_pipes.operate.model.units import Program, Signature
from milk_pipes.operate.programs.calls import Call, Ended, run_calls, why_no_fps
from milk_pipes.operate.programs.kinds import DRIVERS, presumed_kind
from milk_pipes.operate.programs.protocol import Description, Place
from milk_pipes.operate.programs.python import needs_pymilk
from milk_pipes.unit.commandline import LIMITS_MARK

_FPS_NAME = "probe"

Answer = Description | MilkPipesError


def probe(programs: Iterable[Program], place: Place) -> dict[Program, Answer]:
    """What each program is, or why it cannot be used. They are asked side by side."""
    answers: dict[Program, Answer] = {}
    with tempfile.TemporaryDirectory() as scratch:
        calls = {}
        for number, program in enumerate(programs):
            kind = presumed_kind(program, place.engine.name)
            try:
                argv = DRIVERS[kind].init_argv(program, _FPS_NAME, place)
            except MilkPipesError as error:
                answers[program] = error
                continue
            if argv:
                calls[program] = _scratch_call(argv, program, place, Path(scratch, str(number)))
            else:
                answers[program] = Description(kind, None)
        for (program, call), ended in zip(calls.items(), run_calls(calls.values()), strict=True):
            try:
                made = _signature_made(call, ended, program, place)
                answers[program] = _describe(program, made, call, place)
            except MilkPipesError as error:
                answers[program] = error
    return answers


def _scratch_call(argv: list[str], program: Program, place: Place, folder: Path) -> Call:
    folder.mkdir()
    private = dict.fromkeys(("MILK_SHM_DIR", "MILK_PROC_DIR", "MILK_UNIT_DIR"), str(folder))
    return Call(argv, place.environment(program) | private, folder)


def _signature_made(call: Call, ended: Ended, program: Program, place: Place) -> Signature:
    if not ended.failure and (fps := place.engine.read(_FPS_NAME, call.cwd)):
        return Signature(dict(fps.params), dict(fps.values), _limits_printed(ended.output))
    if place.engine.name == EMBEDDED and (call.cwd / f"{_FPS_NAME}{FPS_SUFFIXES[MILK]}").exists():
        raise needs_pymilk(program.words[0])
    raise MilkPipesError(why_no_fps(ended, program))


def _limits_printed(output: str) -> dict[str, Limits]:
    """Those of a Python unit's `Parameter(min=, max=)`."""
    rows = [
        line.removeprefix(LIMITS_MARK).split() for line in output.splitlines() if line.startswith(LIMITS_MARK)
    ]
    return {key: Limits(float(low), float(high)) for key, low, high in rows}


def _describe(program: Program, made: Signature, init: Call, place: Place) -> Description:
    driver = DRIVERS[presumed_kind(program, place.engine.name)]

    def ask(arguments: list[str]) -> str | None:
        argv = [*driver.argv(program, place), *arguments]
        (ended,) = run_calls([init._replace(argv=argv)])
        return None if ended.failure else ended.output

    return driver.describe(made, ask)
