"""Changes to parameter blocks, and to our record of them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from milk_config import MilkPipesError
from milk_pipes.engine.params import FpsError, Value, fitted
from milk_pipes.operate.compare import Change
from milk_pipes.operate.programs import Call, argv_of, environment_of, fpsinit_failure, run_calls
from milk_pipes.operate.session import Session
from milk_pipes.operate.tuning import write
from milk_pipes.operate.workers import ROLES, record_path
from milk_pipes.system import files


def init(session: Session, changes: Sequence[Change]) -> None:
    site, live, goal = session.site, session.live, session.goal
    names, work = [change.subject for change in changes], site.rootdir / "work"
    work.mkdir(exist_ok=True)
    live.applied.ready = [name for name in live.applied.ready if name not in names]
    session.save()
    calls = []
    for name in names:
        program, fps_name = goal.units[name].program, site.fps_name(name)
        live.engine.fps_path(fps_name).unlink(missing_ok=True)  # fpsinit would keep an unfinished one
        argv = [*argv_of(program, site.rootdir, live.engine), "-procinfo", f"{fps_name}:fpsinit"]
        calls.append(Call(argv, environment_of(program, live.engine, site.name), work))
    failures = []
    for name, (why, output) in zip(names, run_calls(calls), strict=True):
        if why or not live.engine.fps_path(site.fps_name(name)).exists():
            failures.append(f"{name}: {fpsinit_failure(why, output)}")
            live.engine.fps_path(site.fps_name(name)).unlink(missing_ok=True)
            continue
        try:
            live.engine.write(site.fps_name(name), _first_values(session, name))
        except FpsError as error:
            raise MilkPipesError(f"the FPS of {name}: {error}") from None
        live.applied.units[name] = goal.units[name]
        live.applied.ready.append(name)
    session.save()
    if failures:
        raise MilkPipesError("\n".join(failures))


def _first_values(session: Session, name: str) -> dict[str, Value]:
    unit, held = session.goal.units[name], session.live.applied.units[name]
    assert unit.signature
    values, params = dict(unit.values), unit.signature.params
    for dotted, value in session.carried.items():
        owner, _, key = dotted.partition(".")
        if (
            owner == name
            and key in params
            and key not in unit.switches
            and held.values.get(key) == values.get(key)
        ):
            with suppress(ValueError):
                values[key] = fitted(key, params[key], value)
    applied = session.live.applied
    is_first_deploy = session.command != "apply" and not applied.started and not applied.modes
    for key in () if is_first_deploy else unit.switches:
        if on := values.get(key, unit.signature.defaults.get(key)):
            values[key] = type(on)()
            skip(session, [Change("skip", f"{name}.{key}")])
    return values


def set_values(session: Session, changes: Sequence[Change]) -> None:
    write(session, {change.subject: change.value for change in changes})


def skip(session: Session, changes: Sequence[Change]) -> None:
    for change in changes:
        session.listener.warning(
            f"{change.subject} is a switch, so it stays off: only `milk-pipes set` turns it on"
        )


def record(session: Session, changes: Sequence[Change]) -> None:
    session.live.applied.units |= {change.subject: session.goal.units[change.subject] for change in changes}
    session.save()


def _leftovers(shm_dir: Path, fps_name: str) -> Iterator[Path]:
    """What milk leaves of a unit beside its FPS: a folder, and a file for each run."""
    yield Path(os.environ.get("MILK_UNIT_DIR") or shm_dir, f"{fps_name}.fps.d")
    for folder in {shm_dir, Path(os.environ.get("MILK_PROC_DIR") or shm_dir)}:
        yield from folder.glob(f"proc.{fps_name}.*.shm")


def destroy(session: Session, changes: Sequence[Change]) -> None:
    live, names = session.live, [change.subject for change in changes]
    busy = [name for name in names if live.units[name].conf.process or live.units[name].run.process]
    session.carried |= session.tuned()
    for name in names:
        if name not in busy:
            fps_name = session.site.fps_name(name)
            for path in (*_leftovers(session.site.shm_dir, fps_name), live.engine.fps_path(fps_name)):
                files.remove(path)
    if busy:
        raise MilkPipesError(f"the FPS of {', '.join(busy)} is kept: its processes are still alive")


def forget(session: Session, changes: Sequence[Change]) -> None:
    applied = session.live.applied
    for name in (change.subject for change in changes):
        del applied.units[name]
        for names in (applied.ready, applied.started, applied.resume, applied.touched, applied.unseen):
            names[:] = [held for held in names if held.partition(".")[0] != name]
        for role in ROLES:
            record_path(session.site.rundir, name, role).unlink(missing_ok=True)
    session.save()
