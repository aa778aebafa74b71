"""The claim: which rootdir holds a name and a loop number on this machine, for this boot."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from milk_config import Config, ConfigError
from milk_config.layout import is_rootdir, read_toml
from milk_config.tree import KeyPath
from milk_pipes.engine.choice import FPS_SUFFIXES
from milk_pipes.operate.applied import Applied, read_applied
from milk_pipes.system import files
from milk_pipes.system.locks import user_name
from milk_pipes.system.processes import boot_id

RUNDIRS = "pipe_rundirs"


class Claim(NamedTuple):
    """A field that a damaged claim no longer holds is None."""

    name: str
    loop_number: int | None
    rootdir: Path | None
    engine: str | None
    tmux: str | None  # the server's socket
    user: str | None
    deployed: datetime | None
    applied: Applied | None
    flaw: str  # why it cannot be trusted, if so

    def held_by_other_than(self, rootdir: Path | None) -> bool:
        """A rootdir that was moved or deleted holds nothing: whoever has the name may tear it down."""
        return self.rootdir is not None and self.rootdir != rootdir and is_rootdir(self.rootdir)

    def fps_names(self) -> set[str]:
        return {f"{self.name}_{unit}" for unit in self.applied.units} if self.applied else set()


EARLIER_BOOT = "is from an earlier boot"


def rundir_of(shm_dir: Path, name: str) -> Path:
    return shm_dir / RUNDIRS / name


def read_claim(shm_dir: Path, name: str) -> Claim | None:
    rundir = rundir_of(shm_dir, name)
    if not os.path.lexists(rundir):
        return None
    record: dict[str, Any] = {}
    boot = ""
    with suppress(ConfigError, OSError, ValueError):
        record = read_toml(rundir / "claim.toml")
    with suppress(OSError, ValueError):
        boot = (rundir / "boot_id").read_text().strip()
    applied = read_applied(rundir)

    def held(key: str, kind: type) -> Any:
        return record[key] if type(record.get(key)) is kind else None

    rootdir = held("rootdir", str) or (applied and applied.rootdir)
    engine = held("engine", str) if held("engine", str) in FPS_SUFFIXES else None
    whole = boot and applied and engine and held("tmux", str)
    flaw = EARLIER_BOOT if boot and boot != boot_id() else "" if whole else "is damaged, or is another tool's"
    return Claim(
        *(name, held("loop_number", int), Path(rootdir) if rootdir else None, engine, held("tmux", str)),
        *(held("user", str), held("deployed", datetime), applied, flaw),
    )


def all_claims(shm_dir: Path, but: str = "") -> list[Claim]:
    names = os.listdir(shm_dir / RUNDIRS) if (shm_dir / RUNDIRS).is_dir() else []
    wanted = sorted(name for name in names if name != but and not name.startswith("."))
    return [claim for name in wanted if (claim := read_claim(shm_dir, name))]


def clashes(config: Config, others: Collection[Claim]) -> Iterator[tuple[KeyPath, str]]:
    """What a configuration asks for that other deployed pipelines hold."""
    for other in others:
        if other.flaw == EARLIER_BOOT:
            continue
        holder = f"pipeline {other.name}, deployed from {other.rootdir}"
        if other.loop_number == config.loop_number:
            yield ("loop_number",), f"{config.loop_number} is taken by {holder}"
        taken = other.fps_names()
        for unit in config.compute_units:
            if config.fps_name(unit) in taken:
                yield ("compute_units", unit), f"the FPS name {config.fps_name(unit)} is taken by {holder}"
        for path, stream in config.created_streams().items():
            if other.applied and stream.name in other.applied.streams:
                yield path, f"stream {stream.name} belongs to {holder}"


def write_claim(rundir: Path, config: Config, applied: Applied, engine: str, tmux: str) -> None:
    """The caller holds the machine's lock."""
    with files.new_folder(rundir, "run `milk-pipes teardown`") as folder:
        folder.chmod(folder.parent.stat().st_mode & 0o2777)
        files.write_atomic(folder / "boot_id", boot_id())
        record = {"name": config.name, "loop_number": config.loop_number, "rootdir": applied.rootdir}
        record |= {
            "deployed": datetime.now(UTC).replace(microsecond=0),
            "user": user_name(),
            "pid": os.getpid(),
        }
        files.write_toml(folder / "claim.toml", record | {"engine": engine, "tmux": tmux})
        applied.save(folder)
