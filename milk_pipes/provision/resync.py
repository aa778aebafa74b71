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
from milk_pipes.provision.drift import ArtifactDrift, KeyChange, Sides, Status, key_changes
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
        new = incoming / part
        old = rootdir / part
        if not new.exists():
            continue
        if old.is_dir() or new.is_dir():  # a rename replaces only a file with a file
            with suppress(FileNotFoundError):
                old.rename(tempfile.mkdtemp(dir=incoming) + "/replaced")
        new.replace(old)
    files.discard(incoming)


class Stage:
    """The rootdir as a resync would leave it. `folder` resolves and reads as one."""

    def __init__(self, sides: Sides, source: Config, folder: Path, listener: Listener) -> None:
        self.folder = folder
        self._sides = sides
        self._source = source
        self._listener = listener
        self._taken: Artifacts = {}
        self._dropped: list[str] = []
        self._edits: list[str] = []  # hand edits that are to be overwritten
        self._provenance = dict(sides.provenance)

    def choose(self, only: Collection[str], overwrite_local: bool) -> None:
        sides = self._sides
        sources, _ = sides.sources(self._source)
        statuses = sides.statuses(sources, set())
        chosen = [_artifact_key(name, statuses) for name in only] or list(statuses)
        hashes = dict(sides.recorded)
        conflicts = []
        for key in chosen:
            status = statuses[key]
            new = sides.hash_of(sources, key)
            edited = status.local != Status.UNCHANGED and sides.hash_of(sides.local, key) not in (new, None)
            if _stays(status, has_source=bool(new), keeps_edit=edited and not overwrite_local):
                if edited:
                    self._listener.warning(f"{key} was {status.local} by hand in the rootdir, and stays so")
                continue
            if edited and overwrite_local:
                self._edits.append(key)
            elif edited:
                conflicts.append(key)
            if new:
                self._taken[key] = sources[key]
                hashes[key] = new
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
        self._copy_parts()
        self._lay_changes()
        self._provenance["overrides"] = dict(overrides)
        files.write_toml(self.folder / PROVENANCE, self._provenance)
        save_stamps(self.folder, self._sides.hasher)
        self.config = confresolve(self.folder)
        self.changes = key_changes(old, self.config) if old else []

    def _copy_parts(self) -> None:
        litter = shutil.ignore_patterns("__pycache__")
        for part in _PARTS:
            held = rootdir_part(self._sides.rootdir, part)
            if os.path.isdir(held):
                shutil.copytree(held, self.folder / part, ignore=litter, ignore_dangling_symlinks=True)

    def _lay_changes(self) -> None:
        """Products are only linked to: `commit` copies those that are taken."""
        (self.folder / "initdata").mkdir()
        for key in (*self._dropped, *self._taken):
            files.remove(self.folder / key)
        for key, path in {**self._sides.local, **self._taken}.items():
            if key.startswith("initdata/") and key not in self._dropped:
                (self.folder / key).symlink_to(path)
            elif key in self._taken:
                files.copy(path, self.folder / key)

    @property
    def actions(self) -> list[Action]:
        old = self._sides.provenance["overrides"]
        new = self._provenance["overrides"]
        actions = [Action("copy", key) for key in self._taken]
        actions += [Action("remove", key) for key in self._dropped]
        actions += [Action("override", key) for key in new if repr(old.get(key)) != repr(new[key])]
        actions += [Action("unset", key) for key in old if key not in new]
        return actions

    def commit(self) -> None:
        if not self.actions:
            return
        rootdir = self._sides.rootdir
        hasher = self._sides.hasher
        if self._edits:
            self._back_up_edits()
        products = {key: path for key, path in self._taken.items() if key.startswith("initdata/")}
        with files.new_folder(rootdir / INCOMING, "run resync again") as incoming:
            self._fill(incoming, products)
        finish(rootdir)
        for key in products:
            hasher.of(rootdir / key)
        save_stamps(rootdir, hasher)

    def _back_up_edits(self) -> None:
        prefix = time.strftime("overwritten-%Y%m%d-%H%M%S-")
        backup = Path(tempfile.mkdtemp(prefix=prefix, dir=self._sides.rootdir))
        copy_artifacts({key: self._sides.local[key] for key in self._edits}, backup, self._listener)
        self._listener.warning(f"the hand edits that were overwritten are kept in {backup}")

    def _fill(self, incoming: Path, products: Artifacts) -> None:
        """Put in `incoming` all that `finish` is to move into place."""
        parts = {part: self.folder / part for part in _PARTS if (self.folder / part).is_dir()}
        copy_artifacts(parts | products, incoming, self._listener)
        for name in ("initdata", REMOVED):
            (incoming / name).mkdir(exist_ok=True)
        for key in self._dropped:
            if key.startswith("initdata/"):
                (incoming / REMOVED / key.removeprefix("initdata/")).touch()
        kept = {key: value for key, value in self._provenance.items() if not key.startswith("git_")}
        origin = origin_record(self._sides.confdir, self._sides.rootdir, self._source)
        files.write_toml(incoming / PROVENANCE, kept | origin)


def _stays(status: ArtifactDrift, *, has_source: bool, keeps_edit: bool) -> bool:
    """Whether a resync leaves an artifact as the rootdir has it."""
    if status.source != Status.UNCHANGED:
        return False
    return status.local == Status.UNCHANGED or not has_source or keeps_edit


def _artifact_key(name: str, statuses: Mapping[str, ArtifactDrift]) -> str:
    for key in (name, f"conf/{name}", f"initdata/{name.removeprefix('data/')}", f"kind/{name}"):
        if key in statuses:
            return key
    raise MilkPipesError(unknown("artifact", name, statuses))


def _refuse_new_identity(provenance: Mapping[str, Any], source: Config) -> None:
    for key in sorted(IDENTITY_KEYS & provenance.keys()):
        was = provenance[key]
        now = getattr(source, key)
        if was != now:
            raise MilkPipesError(
                f"{key} changed from {was!r} to {now!r}. A change of identity is a new pipeline: "
                "tear this one down, and `milk-pipeinit init` another"
            )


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
    _refuse_new_identity(sides.provenance, source)
    with consolidated(sides.confdir, source, listener), tempfile.TemporaryDirectory() as folder:
        stage = Stage(sides, source, Path(folder), listener)
        stage.choose(artifacts, overwrite_local)
        stage.build(merged, old)
        yield stage
