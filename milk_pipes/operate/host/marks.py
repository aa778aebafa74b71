"""The mark in a worker's environment. All that it starts inherits it, even a daemon."""

import os
from collections.abc import Mapping

from milk_pipes.operate.host.site import Site
from milk_pipes.operate.model.units import Role
from milk_pipes.system.processes import variable_by_pid

_VARIABLE = "MILK_PIPES_WORKER"


def mark_of(site: Site, unit: str, role: Role) -> dict[str, str]:
    return {_VARIABLE: f"{site.mark} {unit} {role}"}


def unmarked(environment: Mapping[str, str]) -> dict[str, str]:
    """For what a command starts: that command may itself have been started by some worker."""
    return {name: value for name, value in environment.items() if name != _VARIABLE}


def marked_pids(site: Site) -> dict[tuple[str, Role], list[int]]:
    """This pipeline's processes, by unit and role."""
    found: dict[tuple[str, Role], list[int]] = {}
    for pid, value in variable_by_pid(_VARIABLE).items():
        match value.split():
            case [site.mark, unit, Role.CONF | Role.RUN as role] if pid != os.getpid():
                found.setdefault((unit, Role(role)), []).append(pid)
    return found
