"""Checks on this machine: its CPUs, shared memory, engine and tmux, and what others have taken."""

import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from milk_config.procinfo import cpus_of
from milk_config.tree import KeyPath
from milk_pipes.engine.choice import EMBEDDED, FPS_SUFFIXES, MILK
from milk_pipes.engine.header import Header
from milk_pipes.operate.check.findings import Finding, Proposal, error, warning
from milk_pipes.operate.decide.ownership import Contested, clashes
from milk_pipes.operate.host import sessions, tmux
from milk_pipes.operate.model.applied import Claim
from milk_pipes.operate.model.changes import ClaimName, ExtendClaim, FillStream, InitFps, StartConf

_MAX_PATH = 199  # bytes, in milk
_FPS_BYTES = {MILK: 2**19, EMBEDDED: 2**14}  # about what one takes
_WHOLE_PIPELINE = ("name",)  # the key at which to report what is about no key in particular


def cpus(proposal: Proposal) -> Iterator[Finding]:
    online = cpus_of(Path("/sys/devices/system/cpu/online").read_text().strip())
    first_users: dict[int, str] = {}
    for name, spec in proposal.goal.units.items():
        path: KeyPath = ("compute_units", name, "fps", "procinfo.taskset")
        if spec.program.cpus:
            path = ("compute_units", name, "taskset")
            if not shutil.which("taskset"):
                yield error(path, "needs the program taskset, of util-linux, which is not on PATH")
        wanted = cpus_of(spec.program.cpus or str(spec.values.get("procinfo.taskset", "")))
        if lacking := wanted - online:
            yield error(path, f"this host has no CPU {min(lacking)}: its last is {max(online)}")
        elif shared := wanted & first_users.keys():
            yield warning(path, f"shares CPU {min(shared)} with {first_users[min(shared)]}")
        for cpu in wanted:
            first_users.setdefault(cpu, name)


def room(proposal: Proposal) -> Iterator[Finding]:
    needed = 0
    for change in proposal.changes:
        if isinstance(change, InitFps):
            needed += _FPS_BYTES[proposal.live.engine]
        elif isinstance(change, FillStream) and change.goal.layout:
            file = proposal.live.streams.file_of(change.stream)
            if not file or not file.fits(change.goal.layout):
                needed += Header("", *change.goal.layout).size
    free = shutil.disk_usage(proposal.site.shm_dir).free
    if needed > free:
        has = f"{proposal.site.shm_dir} has room for {free / 1e6:.1f} MB"
        yield error(_WHOLE_PIPELINE, f"needs {needed / 1e6:.1f} MB of shared memory, and {has}")


def engine(proposal: Proposal) -> Iterator[Finding]:
    site = proposal.site
    live = proposal.live
    if live.engine == EMBEDDED and not live.claim:
        milks = sorted(name for name in os.listdir(site.shm_dir) if name.endswith(FPS_SUFFIXES[MILK]))
        if milks:
            why = (
                f"{site.shm_dir} holds milk's FPS files ({milks[0]}), so the embedded engine stays out of it"
            )
            yield error(_WHOLE_PIPELINE, f"{why}; install pyMilk, or set another MILK_SHM_DIR")
    if live.engine == MILK and len(os.fsencode(site.rootdir / "work")) > _MAX_PATH:
        why = f"milk holds paths of {_MAX_PATH} bytes, and {site.rootdir}/work is longer"
        yield error(_WHOLE_PIPELINE, why)


def names(proposal: Proposal) -> Iterator[Finding]:
    """Each unit needs a tmux session and an FPS of its name."""
    live = proposal.live
    if not tmux.is_installed():
        yield error(_WHOLE_PIPELINE, tmux.NOT_INSTALLED)
        return
    takes_names = any(isinstance(change, ClaimName | ExtendClaim | StartConf) for change in proposal.changes)
    if live.rival or not takes_names:
        return
    foreign = sessions.foreign_sessions(proposal.site, tmux.server_of(live.claim))
    for name, spec in proposal.goal.units.items():
        is_added = live.claim and name not in live.units
        if spec.fps_name in foreign:
            yield error(("compute_units", name), sessions.foreign_session(spec.fps_name))
        elif is_added and proposal.place.engine.fps_path(spec.fps_name).exists():
            yield error(("compute_units", name), f"an FPS named {spec.fps_name} exists and is not ours")


def other_pipelines(proposal: Proposal, others: Collection[Claim]) -> Iterator[Finding]:
    stream_keys = {spec.name: path for path, spec in proposal.config.created_streams().items()}
    for clash in clashes(proposal.goal, others):
        if clash.what is Contested.UNIT:
            yield error(("compute_units", clash.name), clash.why)
        elif clash.what is Contested.STREAM:
            yield error(stream_keys[clash.name], clash.why)
        else:
            yield error(("loop_number",), clash.why)
