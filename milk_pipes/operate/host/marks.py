"""The mark in a worker's environment. All that it starts inherits it, even a daemon."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from milk_config.layout import is_rootdir
from milk_pipes.operate.host.site import SharedMemory, Site
from milk_pipes.operate.model.units import Role
from milk_pipes.system.processes import variable_by_pid

_VARIABLE = "MILK_PIPES_WORKER"


class _Mark(NamedTuple):
    site: str
    unit: str
    role: Role
    rootdir: str


def mark_of(site: Site, unit: str, role: Role) -> dict[str, str]:
    return {_VARIABLE: " ".join(_Mark(site.mark, unit, role, str(site.rootdir)))}


def unmarked(environment: Mapping[str, str]) -> dict[str, str]:
    """For what a command starts: that command may itself have been started by some worker."""
    return {name: value for name, value in environment.items() if name != _VARIABLE}


def _marks() -> dict[int, _Mark]:
    found = {}
    for pid, text in variable_by_pid(_VARIABLE).items():
        match text.split(" ", 3):
            case [site, unit, Role.CONF | Role.RUN as role, rootdir] if pid != os.getpid():
                found[pid] = _Mark(site, unit, Role(role), rootdir)
    return found


def marked_pids(site: Site) -> dict[tuple[str, Role], list[int]]:
    """This pipeline's processes, by unit and role."""
    found: dict[tuple[str, Role], list[int]] = {}
    for pid, mark in _marks().items():
        if mark.site == site.mark and _belongs(mark, site.rootdir):
            found.setdefault((mark.unit, mark.role), []).append(pid)
    return found


def _belongs(mark: _Mark, rootdir: Path) -> bool:
    """What a rootdir that was moved or deleted has left is for whoever has the name."""
    return mark.rootdir == str(rootdir) or not is_rootdir(mark.rootdir)


def marked_rootdirs() -> list[str]:
    """Of all pipelines that have a process, in any shared memory."""
    return sorted({mark.rootdir for mark in _marks().values()})


def marked_sites(shm: SharedMemory) -> dict[str, Site]:
    """By name, the pipelines that have a process in this shared memory. It needs none of their records."""
    found = {}
    for site_mark, rootdir in {(mark.site, mark.rootdir) for mark in _marks().values()}:
        site = Site(site_mark.partition("@")[0], Path(rootdir), shm)
        if site.mark == site_mark:
            found[site.name] = site
    return found
