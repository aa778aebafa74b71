"""Making and destroying a unit's FPS."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from milk_config import MilkPipesError
from milk_pipes.operate.carry.values import write_values
from milk_pipes.operate.carry.work import Result, Work, each_attempted
from milk_pipes.operate.model.changes import DestroyFps, ForgetUnit, InitFps
from milk_pipes.operate.model.units import Role, UnitSpec
from milk_pipes.operate.programs.calls import Call, run_calls, why_no_fps
from milk_pipes.operate.programs.kinds import DRIVERS
from milk_pipes.operate.records.workers import remove_record
from milk_pipes.system import files


def init_fps(work: Work, changes: Sequence[InitFps]) -> Iterator[Result]:
    (work.site.rootdir / "work").mkdir(exist_ok=True)
    calls = {}
    for change in changes:
        work.engine.fps_path(change.spec.fps_name).unlink(missing_ok=True)  # fpsinit would keep its values
        if not DRIVERS[change.spec.kind].init_directly(change.spec, work.place()):
            calls[change.unit] = _fpsinit(work, change.spec)
    fpsinits = dict(zip(calls, run_calls(calls.values()), strict=True))

    def finish(change: InitFps) -> None:
        path = work.engine.fps_path(change.spec.fps_name)
        fpsinit = fpsinits.get(change.unit)
        if fpsinit and (fpsinit.failure or not path.exists()):
            path.unlink(missing_ok=True)
            raise MilkPipesError(f"{change.unit}: {why_no_fps(fpsinit, change.spec.program)}")
        write_values(work, change.unit, change.values)

    yield from each_attempted(changes, finish)


def _fpsinit(work: Work, spec: UnitSpec) -> Call:
    place = work.place()
    argv = DRIVERS[spec.kind].init_argv(spec.program, spec.fps_name, place)
    assert argv, "a unit has a signature only if it has this"
    return Call(argv, place.environment(spec.program), work.site.rootdir / "work")


def destroy_fps(work: Work, changes: Sequence[DestroyFps]) -> Iterator[Result]:
    def destroy(change: DestroyFps) -> None:
        unit = work.look_at(change.unit)
        if unit.has_process:
            raise MilkPipesError(f"the FPS of {change.unit} is kept: its processes are still alive")
        for path in _left_by_milk(work.site.shm_dir, unit.fps_name):
            files.remove(path)
        files.remove(work.engine.fps_path(unit.fps_name))

    return each_attempted(changes, destroy)


def _left_by_milk(shm_dir: Path, fps_name: str) -> list[Path]:
    """What milk keeps of a unit beside its FPS: a folder, and a file for each run."""
    paths = [Path(os.environ.get("MILK_UNIT_DIR") or shm_dir, f"{fps_name}.fps.d")]
    for folder in {shm_dir, Path(os.environ.get("MILK_PROC_DIR") or shm_dir)}:
        paths += folder.glob(f"proc.{fps_name}.*.shm")
    return paths


def forget_unit(work: Work, changes: Sequence[ForgetUnit]) -> Iterator[Result]:
    def forget(change: ForgetUnit) -> None:
        for role in Role:
            remove_record(work.site.rundir, change.unit, role)

    return each_attempted(changes, forget)
