"""Closing a pipeline's tmux sessions, with all that ran in them."""

import os
import signal
from collections.abc import Collection

from milk_pipes.operate.host.site import Site
from milk_pipes.operate.host.tmux import Pane, Tmux
from milk_pipes.system import families

_HANG_UP_SECONDS = 2  # for what ran in a window to end by itself
_LOGGER_SECONDS = 0.5


def close_sessions(site: Site, tmux: Tmux, names: Collection[str]) -> set[str]:
    """Close those that are ours, and end all that ran in them. Returns the ones that left a process."""
    every_pane = tmux.panes()
    panes = [pane for pane in every_pane if pane.session in names and pane.mark == site.mark]
    if not panes:
        return set()
    table = families.ProcessTable()
    spared = table.families([os.getpid()])  # the command may have been typed in one of these windows
    sessions: dict[families.Member, str] = {}
    for pane in panes:
        sessions |= {member: pane.session for member in table.families([pane.pid]) if member not in spared}
    loggers = _loggers(site, table, every_pane)
    tmux.kill_sessions(list({pane.session for pane in panes}))
    if not families.wait_until_gone(sessions, _HANG_UP_SECONDS):
        families.end(sessions, (signal.SIGTERM, signal.SIGKILL), _HANG_UP_SECONDS)
    if all(pane.session in names for pane in every_pane if pane.mark == site.mark):
        families.wait_until_gone(loggers, _LOGGER_SECONDS)  # they write in a rootdir that may be next to go
    return {session for member, session in sessions.items() if families.is_alive(member)}


def _loggers(site: Site, table: families.ProcessTable, panes: list[Pane]) -> list[families.Member]:
    """The server's children that keep the logs of this pipeline."""
    shells = {pane.pid for pane in panes}
    others = [child for child in table.children(panes[0].server_pid) if child.pid not in shells]
    folder = f"{site.rootdir.name}/logs/"
    return [child for child in others if folder in " ".join(families.command_line(child.pid))]
