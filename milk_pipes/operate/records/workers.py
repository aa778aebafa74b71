"""<unit>.conf and <unit>.run, in the rundir: which process was launched, and how it ended.

The shell in the worker's window writes the file, so it is two plain lines: the boot ID followed by the
worker's line of /proc/<pid>/stat, and later its exit status. The first line has a spare copy in the rootdir,
for when shared memory is emptied.
"""

import os
from pathlib import Path

from milk_pipes.operate.model.live import Worker
from milk_pipes.operate.model.units import Role
from milk_pipes.system.processes import Process, boot_id, parse_stat, session_if_hidden

EXIT_STATUS_SECONDS = 1  # a worker's window records its exit status just after it ends


def record_path(rundir: Path, unit: str, role: Role) -> Path:
    return rundir / f"{unit}.{role}"


def remove_record(rundir: Path, unit: str, role: Role) -> None:
    record_path(rundir, unit, role).unlink(missing_ok=True)


def recorded_units(rundir: Path) -> list[str]:
    """The units that have had a worker."""
    paths = sorted(rundir.iterdir()) if rundir.is_dir() else []
    return [path.stem for path in paths if path.suffix.removeprefix(".") in tuple(Role)]


def read_worker(
    rundir: Path, unit: str, role: Role, announced: Process | None = None, fps_pid: int = 0
) -> Worker:
    """`fps_pid` is what the unit's FPS records in this role, and `announced` that process if seen."""
    try:
        with open(record_path(rundir, unit, role), "rb", buffering=0) as file:
            first_line, _, second_line = os.fsdecode(file.read()).partition("\n")
            written_ns = os.fstat(file.fileno()).st_mtime_ns
        boot, _, stat_line = first_line.partition(" ")
        stat = parse_stat(stat_line)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return Worker(announced)
    if not stat or boot != boot_id():
        return Worker(announced)
    launched = stat.process
    if second_line.strip().isdecimal():
        return Worker(announced, launched, exit_status=int(second_line), ended_ns=written_ns)
    if not announced and session_if_hidden(fps_pid) == stat.session:
        announced = launched if fps_pid == launched.pid else Process(fps_pid, start_ticks=0)
    return Worker(announced, launched, launched_lives=launched == announced or stat.is_still_alive())
