"""Resync: stage the next rootdir apart, then commit it with one rename."""

import os
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from milk_config import Config, ConfigError, MilkPipesError, confresolve
from milk_config.errors import unknown
from milk_config.layout import INCOMING, PROVENANCE, rootdir_part
from milk_config.schema import IDENTITY_KEYS
from milk_pipes.provision.drift import UNCHANGED, ArtifactDrift, KeyChange, Sides, key_changes
from milk_pipes.provision.hooks import consolidated
from milk_pipes.provision.overrides import merged_overrides, review_overrides
from milk_pipes.provision.rootdir import REMOVED, Artifacts, copy_artifacts, origin_record, save_stamps
from milk_pipes.system import files
from milk_pipes.system.listener import Action, Listener

_PARTS = ("conf", "kind")  # replaced whole; initdata/ goes product by product


class Resync(NamedTuple):
    actions: list[Action]
    changes: list[KeyChange]


def finish(rootdir: Path) -> None:
    """Move into place whatever a resync has committed."""
    incoming = rootdir / INCOMING
    if not incoming.is_dir():
        return
    (rootdir / "initdata").mkdir(exist_ok=True)
    for name in os.listdir(incoming / REMOVED):
        files.discard(rootdir / "initdata" / name)
    products = [f"initdata/{name}" for name in os.listdir(incoming / "initdata")]
    for part in (*_PARTS, *products, PROVENANCE):
        if (incoming / part).exists():
            if (rootdir / part).is_dir() or (incoming / part).is_dir():
                with suppress(FileNotFoundError):
                    (rootdir / part).rename(tempfile.mkdtemp(dir=incoming) + "/replaced")
            (incoming / part).replace(rootdir / part)
    files.discard(incoming)


class Stage:
    """The rootdir as a resync would leave it. `folder` resolves and reads as one."""

    def __init__(self, sides: Sides, source: Config, folder: Path, listener: Listener) -> None:
        self.folder, self._sides, self._source, self._listener = folder, sides, source, listener
        self._taken: Artifacts = {}
        self._dropped: list[str] = []
        self._edits: list[str] = []  # hand edits that are to be overwritten
        self._provenance = dict(sides.provenance)

    def choose(self, only: Collection[str], overwrite_local: bool) -> None:
        sides = self._sides
        sources, _ = sides.sources(self._source)
        statuses = sides.statuses(sources, set())
        chosen = [_artifact_key(name, statuses) for name in only] or list(statuses)
        hashes, conflicts = dict(sides.recorded), list[str]()
        for key in chosen:
            status, new = statuses[key], sides.hash_of(sources, key)
            edited = status.local != UNCHANGED and sides.hash_of(sides.local, key) not in (new, None)
            if status.source == UNCHANGED and (
                status.local == UNCHANGED or not new or (edited and not overwrite_local)
            ):
                if edited:
                    self._listener.warning(f"{key} was {status.local} by hand in the rootdir, and stays so")
                continue
            if edited:
                (self._edits if overwrite_local else conflicts).append(key)
            if new:
                self._taken[key], hashes[key] = sources[key], new
            else:
                self._dropped.append(key)
                del hashes[key]
        if conflicts:
            raise MilkPipesError(
                f"{', '.join(conflicts)}: changed both by hand in the rootdir and in the confdir. "
                "Carry the edit over to the confdir, or run `milk-pipeinit resync --overwrite-local`, "
                "which keeps a copy of it"
            )
        self._provenance["artifacts"] = hashes

    def build(self, overrides: Mapping[str, Any], old: Config | None) -> None:
        rootdir = self._sides.rootdir
        for part in _PARTS:
            if os.path.isdir(held := rootdir_part(rootdir, part)):
                litter = shutil.ignore_patterns("__pycache__")
                shutil.copytree(held, self.folder / part, ignore=litter, ignore_dangling_symlinks=True)
        (self.folder / "initdata").mkdir()
        for key in (*self._dropped, *self._taken):
            files.remove(self.folder / key)
        for key, path in {**self._sides.local, **self._taken}.items():
            if key.startswith("initdata/") and key not in self._dropped:
                (self.folder / key).symlink_to(path)
            elif key in self._taken:
                files.copy(path, self.folder / key)
        self._provenance["overrides"] = dict(overrides)
        files.write_toml(self.folder / PROVENANCE, self._provenance)
        save_stamps(self.folder, self._sides.hasher)
        self.config = confresolve(self.folder)
        self.changes = key_changes(old, self.config) if old else []

    @property
    def actions(self) -> list[Action]:
        old, new = self._sides.provenance["overrides"], self._provenance["overrides"]
        return [
            *(Action("copy", key) for key in self._taken),
            *(Action("remove", key) for key in self._dropped),
            *(Action("override", key) for key in new if repr(old.get(key)) != repr(new[key])),
            *(Action("unset", key) for key in old if key not in new),
        ]

    def commit(self) -> None:
        sides, rootdir = self._sides, self._sides.rootdir
        if not self.actions:
            return
        if self._edits:
            backup = Path(tempfile.mkdtemp(prefix=time.strftime("overwritten-%Y%m%d-%H%M%S-"), dir=rootdir))
            copy_artifacts({key: sides.local[key] for key in self._edits}, backup, self._listener)
            self._listener.warning(f"the hand edits that were overwritten are kept in {backup}")
        with files.new_folder(rootdir / INCOMING, "run resync again") as incoming:
            parts = {part: self.folder / part for part in _PARTS if (self.folder / part).is_dir()}
            products = {key: path for key, path in self._taken.items() if key.startswith("initdata/")}
            copy_artifacts(parts | products, incoming, self._listener)
            for name in ("initdata", REMOVED):
                (incoming / name).mkdir(exist_ok=True)
            for key in self._dropped:
                if key.startswith("initdata/"):
                    (incoming / REMOVED / key.partition("/")[2]).touch()
            kept = {key: value for key, value in self._provenance.items() if not key.startswith("git_")}
            files.write_toml(
                incoming / PROVENANCE, kept | origin_record(sides.confdir, rootdir, self._source)
            )
        finish(rootdir)
        for key in products:
            sides.hasher.of(rootdir / key)
        save_stamps(rootdir, sides.hasher)


def _artifact_key(name: str, statuses: Mapping[str, ArtifactDrift]) -> str:
    for key in (name, f"conf/{name}", f"initdata/{name.removeprefix('data/')}", f"kind/{name}"):
        if key in statuses:
            return key
    raise MilkPipesError(unknown("artifact", name, statuses))


@contextmanager
def staged(
    rootdir: Path,
    listener: Listener,
    artifacts: Collection[str] = (),
    overrides: Mapping[str, Any] | None = None,
    unset: Collection[str] = (),
    overwrite_local: bool = False,
) -> Iterator[Stage]:
    """Consolidate the confdir, and stage its changes. The rootdir is untouched until `commit`."""
    sides = Sides(rootdir)
    merged = merged_overrides(sides.provenance["overrides"], overrides or {}, unset)
    review_overrides(sides, merged, listener)
    source = sides.resolve_source(merged)
    old = None
    with suppress(ConfigError):  # a broken hand edit may be what the resync is to mend
        old = confresolve(rootdir)
    for key in sorted(IDENTITY_KEYS & sides.provenance.keys()):
        if (was := sides.provenance[key]) != (now := getattr(source, key)):
            raise MilkPipesError(
                f"{key} changed from {was!r} to {now!r}. A change of identity is a new pipeline: "
                "tear this one down, and `milk-pipeinit init` another"
            )
    with consolidated(sides.confdir, source, listener), tempfile.TemporaryDirectory() as folder:
        stage = Stage(sides, source, Path(folder), listener)
        stage.choose(artifacts, overwrite_local)
        stage.build(merged, old)
        yield stage
