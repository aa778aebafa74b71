"""Drift: how a rootdir's artifacts, and their sources, differ from what was copied."""

import os
import re
from collections.abc import Mapping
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

UNCHANGED, MODIFIED, ADDED, REMOVED, STALE = "unchanged", "modified", "added", "removed", "stale"
_STRUCTURAL = re.compile(
    r"(name|long_name|loop_number|dataloads|streams|systemlinkage|env"
    r"|compute_units\.[^.]+\.(exec|command|env|secrets))(\.|$)"
)


class ArtifactDrift(NamedTuple):
    source: str  # "stale": the hook that makes it is pending
    local: str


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
        return [key for key, status in self.artifacts.items() if status.source != UNCHANGED]

    @property
    def local_changes(self) -> list[str]:
        return [key for key, status in self.artifacts.items() if status.local != UNCHANGED]

    def to_dict(self) -> dict[str, Any]:
        return {
            "confdir": str(self.confdir),
            "clean": not (self.source_changes or self.local_changes or self.problems),
            "artifacts": {key: status._asdict() for key, status in self.artifacts.items()},
            "changes": [change._asdict() for change in self.changes],
            "problems": self.problems,
        }


class Sides:
    """A rootdir and its confdir."""

    def __init__(self, rootdir: Path) -> None:
        self.rootdir, self.provenance = rootdir, read_provenance(rootdir)
        self.confdir = source_confdir(rootdir, self.provenance)
        self.recorded: dict[str, str] = self.provenance["artifacts"]
        self.local = local_artifacts(rootdir, self.recorded)
        self.hasher = hasher_of(rootdir)
        # A kind that is not on this shell's MILK_PIPES_KINDS is taken from where it was, or as pinned.
        folders = os.path.dirname(self.provenance.get("kind_file", "")), rootdir_part(rootdir, "kind")
        self.kind_folders = list(filter(None, folders))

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
            source = STALE if key in stale else _status(recorded, self.hash_of(sources, key))
            local = _status(recorded, self.hash_of(self.local, key))
            if (
                source == local == UNCHANGED
                and recorded
                and _runnable(sources[key]) > _runnable(self.local[key])
            ):
                source = MODIFIED
            found[key] = ArtifactDrift(source, local)
        return found


def _runnable(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o100)


def _status(recorded: str | None, now: str | None) -> str:
    return UNCHANGED if now == recorded else ADDED if not recorded else REMOVED if not now else MODIFIED


def key_changes(old: Config, new: Config) -> list[KeyChange]:
    before, after = old.values(), new.values()
    return [
        KeyChange(key, before.get(key), after.get(key), bool(_STRUCTURAL.match(key)))
        for key in {**before, **after}
        if _differ(before.get(key), after.get(key))
    ]


def _differ(one: Any, other: Any) -> bool:
    if {} in (one, other) and None in (one, other):  # an empty table says nothing
        return False
    if type(one) is not type(other):
        return True
    return bool(one != other) and toml_text(one) != toml_text(other)  # nan is nan


def drift(rootdir: StrPath) -> Drift:
    """Compare a rootdir, and its confdir as it is now, with what was copied. Changes nothing."""
    sides = Sides(as_rootdir(rootdir))
    new, changes, problems = None, [], []
    try:
        new = sides.resolve_source(sides.provenance["overrides"])
        sources, stale = sides.sources(new)
    except ConfigError as error:
        problems += [f"in the confdir, {problem}" for problem in error.problems]
        sources = {f"conf/{name}": sides.confdir / name for name in conf_files(sides.confdir)}
        stale = {key for key in sides.recorded if not key.startswith("conf/")}
    statuses = sides.statuses(sources, stale)
    if not new:  # nothing can be told of their sources
        statuses |= {key: statuses[key]._replace(source=UNCHANGED) for key in stale}
    if any(status != (UNCHANGED, UNCHANGED) for status in statuses.values()):
        try:
            old = confresolve(sides.rootdir)
            changes = key_changes(old, new) if new else []
        except ConfigError as error:
            problems += [f"in the rootdir, {problem}" for problem in error.problems]
    return Drift(sides.confdir, statuses, changes, problems)
