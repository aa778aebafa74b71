"""Rootdirs: their artifacts and provenance, and building one from a confdir."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from milk_config import Config, MilkPipesError, confresolve
from milk_config.layout import (
    HOOK_SCRATCH,
    INCOMING,
    PROVENANCE,
    PROVENANCE_FORMAT,
    StrPath,
    is_confdir,
    is_rootdir,
    rootdir_part,
)
from milk_config.schema import IDENTITY_KEYS
from milk_pipes.provision.confdir import as_confdir, conf_files, is_litter
from milk_pipes.provision.hashes import Hasher, size_of
from milk_pipes.provision.hooks import consolidated
from milk_pipes.system import files
from milk_pipes.system.listener import QUIET, Listener

STAMPS = ".stamps.json"  # only a cache: hashes by size, times and inode
REMOVED = "removed"  # in INCOMING: an empty file for each product that is to go

Artifacts = dict[str, Path]  # by path in the rootdir: conf/<file>, kind/<file> or initdata/<product>


def as_rootdir(path: StrPath) -> Path:
    if is_rootdir(path):
        return Path(path).resolve()
    if is_confdir(path):
        why = "is a confdir"
    elif os.path.exists(path):
        why = "has no provenance.toml"
    else:
        why = "was not found"
    raise MilkPipesError(f"expected a rootdir, and {path} {why}")


def conf_folder(directory: Path) -> Path:
    """Where a confdir or a rootdir has its conf files."""
    return directory if is_confdir(directory) else Path(rootdir_part(directory, "conf"))


def data_path(directory: Path, source: str) -> Path:
    """Where a confdir or a rootdir has a product, or a file in one."""
    if is_confdir(directory):
        return directory / "data" / source
    product, _, inside = os.path.normpath(source).partition("/")
    return Path(rootdir_part(directory, f"initdata/{product}"), inside)


def _names_in(folder: Path) -> list[str]:
    if not folder.is_dir():
        return []
    return sorted(name for name in os.listdir(folder) if not is_litter(name))


def source_artifacts(confdir: Path, config: Config) -> Artifacts:
    """What a rootdir takes from a confdir."""
    artifacts = {f"conf/{name}": confdir / name for name in conf_files(confdir)}
    if config.kind_file:
        artifacts[f"kind/{config.kind}.toml"] = Path(config.kind_file)
    for name in _source_products(confdir, config):
        artifacts[f"initdata/{name}"] = confdir / "data" / name
    return artifacts


def _source_products(confdir: Path, config: Config) -> list[str]:
    """The hooks' products, and files put in data/ by hand. Of former products, those that a stream loads."""
    sources = [stream.source for stream in config.created_streams().values() if stream.source]
    sources += [stream.safe for stream in config.streams.values() if isinstance(stream.safe, str)]
    loaded = {os.path.normpath(source).partition("/")[0] for source in sources}
    products = [hook.product for hook in config.hooks]
    held = _names_in(confdir / "data")
    for name in held:
        is_by_hand = not name.endswith(".tag") and f"{name}.tag" not in held
        if name != HOOK_SCRATCH and (is_by_hand or name in loaded):
            products.append(name)
    return products


def local_artifacts(rootdir: Path, recorded: Mapping[str, str]) -> Artifacts:
    artifacts: Artifacts = {}
    conf = conf_folder(rootdir)
    if conf.is_dir():
        for name in conf_files(conf):
            artifacts[f"conf/{name}"] = conf / name
    kind = Path(rootdir_part(rootdir, "kind"))
    for name in _names_in(kind):
        artifacts[f"kind/{name}"] = kind / name
    for name in _local_products(rootdir, recorded):
        artifacts[f"initdata/{name}"] = data_path(rootdir, name)
    return artifacts


def _local_products(rootdir: Path, recorded: Mapping[str, str]) -> list[str]:
    incoming = rootdir / INCOMING
    products = {*_names_in(rootdir / "initdata"), *_names_in(incoming / "initdata")}
    products |= {key.removeprefix("initdata/") for key in recorded if key.startswith("initdata/")}
    products -= set(_names_in(incoming / REMOVED))
    return sorted(products)


def hasher_of(directory: Path) -> Hasher:
    return Hasher(files.read_json(directory / STAMPS))


def save_stamps(rootdir: Path, hasher: Hasher) -> None:
    with suppress(OSError):
        if hasher.used != (files.read_json(rootdir / STAMPS) or {}):
            files.write_atomic(rootdir / STAMPS, json.dumps(hasher.used))


def source_confdir(rootdir: Path, provenance: Mapping[str, Any]) -> Path:
    """The confdir that a rootdir came from: the one that was moved or copied with it, else where it was."""
    for path in (rootdir / provenance.get("confdir_relative", "."), Path(provenance["confdir"])):
        if is_confdir(path):
            return path.resolve()
    raise MilkPipesError(
        f"the confdir of {rootdir.name}, {provenance['confdir']}, is gone; "
        f"put it back, or correct `confdir` in {rootdir / PROVENANCE}"
    )


def origin_record(confdir: Path, rootdir: Path, config: Config) -> dict[str, Any]:
    """The part of the provenance that says where and when the artifacts were taken."""
    record: dict[str, Any] = {
        "format": PROVENANCE_FORMAT,
        **{key: getattr(config, key) for key in sorted(IDENTITY_KEYS)},
        "confdir": str(confdir),
        "confdir_relative": os.path.relpath(confdir, rootdir),
        "time": datetime.now(UTC).replace(microsecond=0),
    }
    if config.kind_file and not Path(config.kind_file).is_relative_to(rootdir):
        record["kind_file"] = config.kind_file
    return record | _git_record(confdir)


def _git_record(confdir: Path) -> dict[str, Any]:
    """The commit that a confdir is at, and whether it differs from it. Empty if git cannot tell."""
    if not any((folder / ".git").exists() for folder in (confdir, *confdir.parents)):
        return {}
    import subprocess  # slow to load, and commands that only read a rootdir do without it

    git = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--", "."]
    ignored = [f":(exclude){pattern}" for pattern in ("data", "*-rootdir*", "*__pycache__*")]
    try:
        lines = subprocess.run([*git, *ignored], cwd=confdir, capture_output=True).stdout.splitlines()
    except OSError:
        return {}
    if not lines or lines[0].endswith(b"(initial)"):
        return {}
    return {
        "git_commit": lines[0].split()[-1].decode(),
        "git_dirty": any(not line.startswith(b"#") for line in lines),
    }


def copy_artifacts(artifacts: Artifacts, folder: Path, listener: Listener) -> None:
    sizes = {key: size_of(path) for key, path in artifacts.items()}
    done = 0
    for key, path in artifacts.items():
        listener.progress("copying", done, sum(sizes.values()))
        files.copy(path, folder / key)
        done += sizes[key]
    listener.progress("copying", done, done)


def init(
    confdir: StrPath,
    parent: StrPath | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    listener: Listener = QUIET,
) -> Path:
    """Consolidate a confdir and build its rootdir in `parent`, by default beside it. Returns the rootdir."""
    source = as_confdir(confdir)
    config = confresolve(source, overrides)
    place = Path(parent).resolve() if parent else source.parent
    rootdir = place / f"{config.name}-rootdir"
    advice = "`milk-pipeinit resync` brings changes into it, and `milk-pipes nuke` deletes it"
    with files.new_folder(rootdir, advice) as folder, consolidated(source, config, listener):
        artifacts = source_artifacts(source, config)
        hasher = Hasher()
        copy_artifacts(artifacts, folder, listener)
        for name in ("initdata", "work", "logs", "snapshots"):
            (folder / name).mkdir(exist_ok=True)
        hashes = {key: hasher.of(folder / key) for key in artifacts}
        record = {"overrides": dict(config.overrides), "artifacts": hashes}
        files.write_toml(folder / PROVENANCE, origin_record(source, rootdir, config) | record)
        if confresolve(folder).to_toml() != config.to_toml():
            raise MilkPipesError(f"{source} was edited while it was being copied; run init again")
        for path in artifacts.values():
            hasher.of(path)
        save_stamps(folder, hasher)
    return rootdir
