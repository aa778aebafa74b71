"""attach and logs: seeing what a unit prints."""

from collections.abc import Iterator

from milk_config import MilkPipesError
from milk_config.errors import unknown
from milk_pipes.operate.commands.job import Job
from milk_pipes.operate.host.logs import log_path, read_lines
from milk_pipes.operate.host.sessions import our_sessions
from milk_pipes.operate.host.tmux import server_of
from milk_pipes.operate.model.units import Role


def attach_command(job: Job, unit: str) -> list[str]:
    live = job.look()
    tmux = server_of(live.claim)
    if unit in live.units and live.units[unit].fps_name in our_sessions(job.site, tmux):
        return tmux.attach_command(live.units[unit].fps_name)
    _require_configured(job, unit)
    raise MilkPipesError(f"{unit} has no tmux session; `milk-pipes up` makes it")


def logs(job: Job, unit: str, role: Role, follow: bool) -> Iterator[str]:
    path = log_path(job.site.rootdir, unit, role)
    if not path.exists():
        _require_configured(job, unit)
        job.listener.warning(f"{unit} has no {role} log yet")
    return read_lines(path, follow)


def _require_configured(job: Job, unit: str) -> None:
    if unit not in job.config.compute_units:
        raise MilkPipesError(unknown("unit", unit, job.config.compute_units))
