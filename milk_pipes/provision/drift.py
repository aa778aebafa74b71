"""Drift: how a rootdir's artifacts, and their sources, differ from what was copied."""

import os
import re
import stat
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from milk_config import Config, ConfigError, confresolve
from milk_config.layout import StrPath, read_provenance, rootdir_part
from milk_config.tree import toml_text
from milk_pipes.provision.confdir import conf_files
from milk_pipes.provision.hooks import Hooks
from milk_pipes.provision.rootdir import (
    Artifacts,
    as_rootdir,
    hasher_of,
    local_artifacts,
    source_artifacts,
    source_confdir,
)

_STRUCTURAL = re.compile(
    r"(name|long_name|loop_number|dataloads|streams|systemlinkage|env"
    r"|compute_units\.[^.]+\.(exec|command|env|secrets|taskset))(\.|$)"
)


class Status(StrEnum):
    """How one side of an artifact differs from what was copied."""

    UNCHANGED = "unchanged"
    MODIFIED = "modified"
    ADDED = "added"
    REMOVED = "removed"
    STALE = "stale"  # of a source: the hook that makes it is pending


class ArtifactDrift(NamedTuple):
    source: Status
    local: Status

    def to_dict(self) -> dict[str, str]:
        return {"source": self.source.value, "local": self.local.value}


class KeyChange(NamedTuple):
    key: str
    old: Any  # None where the key is absent
    new: Any
    structural: bool  # it changes which processes, streams or links there are, not just a value


class Drift(NamedTuple):
    confdir: Path
    artifacts: Mapping[str, ArtifactDrift]
    changes: list[KeyChange]
    problems: list[str]  # why either side does not resolve, if so

    @property
    def source_changes(self) -> list[str]:
        return [key for key, status in self.artifacts.items() if status.source != Status.UNCHANGED]

    @property
    def local_changes(self) -> list[str]:
        return [key for key, status in self.artifacts.items() if status.local != Status.UNCHANGED]

    def to_dict(self) -> dict[str, Any]:
        return {
            "confdir": str(self.confdir),
            "clean": not (self.source_changes or self.local_changes or self.problems),
            "artifacts": {key: status.to_dict() for key, status in self.artifacts.items()},
            "changes": [change._asdict() for change in self.changes],
            "problems": self.problems,
        }


class Sides:
    """A rootdir and its confdir."""

    def __init__(self, rootdir: Path) -> None:
        self.rootdir = rootdir
        self.provenance = read_provenance(rootdir)
        self.confdir = source_confdir(rootdir, self.provenance)
        self.recorded: dict[str, str] = self.provenance["artifacts"]
        self.local = local_artifacts(rootdir, self.recorded)
        self.hasher = hasher_of(rootdir)
        # A kind that is not on this shell's MILK_PIPES_KINDS is taken from where it was, or as pinned.
        former = os.path.dirname(self.provenance.get("kind_file", ""))
        pinned = rootdir_part(rootdir, "kind")
        self.kind_folders = [former, pinned] if former else [pinned]

    def resolve_source(self, overrides: Mapping[str, Any]) -> Config:
        return confresolve(self.confdir, overrides, kind_folders=self.kind_folders)

    def sources(self, config: Config) -> tuple[Artifacts, set[str]]:
        """The source of each artifact, and the keys of those whose hook is pending."""
        hooks = Hooks(self.confdir, config)
        self.hasher.known |= hooks.hashes
        pending = hooks.pending()
        stale = {f"initdata/{hook.product}" for hook in config.hooks if hook.id in pending}
        return source_artifacts(self.confdir, config), stale

    def hash_of(self, artifacts: Artifacts, key: str) -> str | None:
        return self.hasher.of(artifacts[key]) if key in artifacts else None

    def statuses(self, sources: Artifacts, stale: set[str]) -> dict[str, ArtifactDrift]:
        found = {}
        for key in sorted({*sources, *self.local, *self.recorded}):
            recorded = self.recorded.get(key)
            source = Status.STALE if key in stale else _status(recorded, self.hash_of(sources, key))
            local = _status(recorded, self.hash_of(self.local, key))
            is_same_content = source == Status.UNCHANGED and local == Status.UNCHANGED
            if recorded and is_same_content and _became_runnable(sources[key], self.local[key]):
                source = Status.MODIFIED
            found[key] = ArtifactDrift(source, local)
        return found


def _became_runnable(source: Path, copy: Path) -> bool:
    return _runnable(source) and not _runnable(copy)


def _runnable(path: Path) -> bool:
    return bool(path.stat().st_mode & stat.S_IXUSR)


def _status(recorded: str | None, now: str | None) -> Status:
    if now == recorded:
        return Status.UNCHANGED
    if not recorded:
        return Status.ADDED
    if not now:
        return Status.REMOVED
    return Status.MODIFIED


def key_changes(old: Config, new: Config) -> list[KeyChange]:
    before = old.values()
    after = new.values()
    changes = []
    for key in before | after:
        if _differ(before.get(key), after.get(key)):
            structural = bool(_STRUCTURAL.match(key))
            changes.append(KeyChange(key, before.get(key), after.get(key), structural))
    return changes


def _differ(one: Any, other: Any) -> bool:
    if {} in (one, other) and None in (one, other):  # an empty table says nothing
        return False
    if type(one) is not type(other):
        return True
    return bool(one != other) and toml_text(one) != toml_text(other)  # nan is nan


def drift(rootdir: StrPath) -> Drift:
    """Compare a rootdir, and its confdir as it is now, with what was copied. Changes nothing."""
    sides = Sides(as_rootdir(rootdir))
    new = None
    changes = []
    problems = []
    try:
        new = sides.resolve_source(sides.provenance["overrides"])
        sources, stale = sides.sources(new)
    except ConfigError as error:
        problems += [f"in the confdir, {problem}" for problem in error.problems]
        sources = {f"conf/{name}": sides.confdir / name for name in conf_files(sides.confdir)}
        stale = {key for key in sides.recorded if not key.startswith("conf/")}
    statuses = sides.statuses(sources, stale)
    if not new:  # nothing can be told of their sources
        statuses |= {key: statuses[key]._replace(source=Status.UNCHANGED) for key in stale}
    if any(status != (Status.UNCHANGED, Status.UNCHANGED) for status in statuses.values()):
        try:
            old = confresolve(sides.rootdir)
            changes = key_changes(old, new) if new else []
        except ConfigError as error:
            problems += [f"in the rootdir, {problem}" for problem in error.problems]
    return Drift(sides.confdir, statuses, changes, problems)
