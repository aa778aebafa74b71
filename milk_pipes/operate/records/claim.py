"""The rundir and its claim: which rootdir holds a name and a loop number on this machine, for this boot.

`claim.toml` and `boot_id` are in the form that milk's own tooling reads, with three more fields.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from milk_config import ConfigError
from milk_config.layout import read_toml
from milk_pipes.engine.choice import FPS_SUFFIXES
from milk_pipes.operate.model.applied import Applied, Claim, ClaimFlaw
from milk_pipes.operate.records.applied import read_applied, write_applied
from milk_pipes.system import files
from milk_pipes.system.locks import locked, user_name
from milk_pipes.system.processes import boot_id

FORMAT = 1
_RUNDIRS = "pipe_rundirs"
_FIELD_TYPES = {
    "format": int,
    "loop_number": int,
    "rootdir": str,
    "engine": str,
    "tmux": str,
    "user": str,
    "deployed": datetime,
}


def rundir_of(shm_dir: Path, name: str) -> Path:
    return shm_dir / _RUNDIRS / name


def read_claim(shm_dir: Path, name: str) -> Claim | None:
    """As much as can be read of the claim on this name; None if there is none."""
    rundir = rundir_of(shm_dir, name)
    if not os.path.lexists(rundir):
        return None
    fields = _sound_fields(rundir)
    applied = read_applied(rundir, name)
    flaw = _flaw(rundir, fields, applied)
    if isinstance(applied, ClaimFlaw):
        applied = Applied()
    rootdir = fields.get("rootdir") or applied.rootdir
    return Claim(
        name=name,
        loop_number=fields.get("loop_number"),
        rootdir=Path(rootdir) if rootdir else None,
        engine=fields.get("engine"),
        tmux_socket=fields.get("tmux"),
        user=fields.get("user"),
        deployed=fields.get("deployed"),
        applied=applied,
        flaw=flaw,
    )


def _sound_fields(rundir: Path) -> dict[str, Any]:
    try:
        record = read_toml(rundir / "claim.toml")
    except ConfigError:
        return {}
    fields = {key: value for key, value in record.items() if type(value) is _FIELD_TYPES.get(key)}
    if fields.get("engine") not in FPS_SUFFIXES:
        fields.pop("engine", None)
    return fields


def _flaw(rundir: Path, fields: dict[str, Any], applied: Applied | ClaimFlaw) -> ClaimFlaw | None:
    boot = ""
    with suppress(OSError, ValueError):
        boot = (rundir / "boot_id").read_text().strip()
    if boot and boot != boot_id():
        return ClaimFlaw.EARLIER_BOOT
    if fields.get("format", 1) > FORMAT:
        return ClaimFlaw.NEWER_FORMAT
    if isinstance(applied, ClaimFlaw):
        return applied
    if not (boot and fields.get("engine") and fields.get("tmux")):
        return ClaimFlaw.DAMAGED
    return None


def all_claims(shm_dir: Path, but: str = "") -> list[Claim]:
    folder = shm_dir / _RUNDIRS
    names = sorted(os.listdir(folder)) if folder.is_dir() else []
    claims = [read_claim(shm_dir, name) for name in names if name != but and not name.startswith(".")]
    return [claim for claim in claims if claim]


def claims_of_this_boot(shm_dir: Path) -> dict[str, Claim]:
    return {claim.name: claim for claim in all_claims(shm_dir) if claim.flaw is not ClaimFlaw.EARLIER_BOOT}


@contextmanager
def claims_locked(shm_dir: Path) -> Iterator[None]:
    """Keep every other pipeline of the machine from claiming anything."""
    with locked(files.shared_folder(shm_dir / _RUNDIRS), "the list of pipelines"):
        yield


def write_claim(shm_dir: Path, name: str, loop_number: int, engine: str, tmux: str, applied: Applied) -> None:
    """Make the rundir, whole or not at all. The caller holds `claims_locked`."""
    record = {
        "format": FORMAT,
        "name": name,
        "loop_number": loop_number,
        "rootdir": applied.rootdir,
        "deployed": datetime.now(UTC).replace(microsecond=0),
        "user": user_name(),
        "pid": os.getpid(),
        "engine": engine,
        "tmux": tmux,
    }
    with files.new_folder(rundir_of(shm_dir, name), "run `milk-pipes teardown`") as folder:
        folder.chmod(folder.parent.stat().st_mode & 0o2777)
        files.write_atomic(folder / "boot_id", boot_id())
        files.write_toml(folder / "claim.toml", record)
        write_applied(folder, applied)


def remove_claim(shm_dir: Path, name: str) -> None:
    files.discard(rundir_of(shm_dir, name))
