"""attach and logs: seeing what a unit prints."""

from collections.abc import Iterator

from milk_config import MilkPipesError
from milk_config.errors import unknown
from milk_pipes.operate.commands.view import View
from milk_pipes.operate.host.logs import log_path, read_lines
from milk_pipes.operate.host.sessions import our_sessions
from milk_pipes.operate.host.tmux import server_of
from milk_pipes.operate.model.units import Role


def attach_command(view: View, unit: str) -> list[str]:
    live = view.look()
    tmux = server_of(live.claim)
    if unit in live.units and live.units[unit].fps_name in our_sessions(view.site, tmux):
        return tmux.attach_command(live.units[unit].fps_name)
    _require_configured(view, unit)
    raise MilkPipesError(f"{unit} has no tmux session; `milk-pipes up` makes it")


def logs(view: View, unit: str, role: Role, follow: bool) -> Iterator[str]:
    path = log_path(view.site.rootdir, unit, role)
    if not path.exists():
        _require_configured(view, unit)
        view.listener.warning(f"{unit} has no {role} log yet")
    return read_lines(path, follow)


def _require_configured(view: View, unit: str) -> None:
    if unit not in view.config.compute_units:
        raise MilkPipesError(unknown("unit", unit, view.config.compute_units))
