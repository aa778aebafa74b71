"""Confdirs: which of their files count, finding them, and cloning them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from milk_config import ConfigError, MilkPipesError, confresolve
from milk_config.errors import unknown
from milk_config.layout import StrPath, is_confdir, is_rootdir
from milk_pipes.system import files
from milk_pipes.system.listener import QUIET, Listener

_NOT_CONTENT = re.compile(
    r"__pycache__|\.git|\..*\.sw[a-p]|\.#.*|#.*#|.*(~|\.bak|\.swp|\.partial)|\._.*|\.DS_Store"
)


class Folder(NamedTuple):
    kind: str  # "confdir" or "rootdir"
    path: Path
    name: str | None
    loop_number: int | None
    problem: str | None  # why it does not resolve, if so


def is_litter(name: str) -> bool:
    """Whether a name is that of a cache, or of an editor's swap or backup file."""
    return bool(_NOT_CONTENT.fullmatch(name))


def conf_files(confdir: Path) -> list[str]:
    """Every *.toml outside data/ and every file under scripts/, relative to the confdir."""
    return sorted(_walk(str(confdir), "", ()))


def _walk(folder: str, prefix: str, above: tuple[str, ...]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            name = prefix + entry.name
            if is_litter(entry.name) or name == "data":
                continue
            if entry.is_dir():
                if not is_rootdir(entry) and not os.path.exists(f"{entry.path}/pyvenv.cfg"):
                    yield from _walk(entry.path, f"{name}/", (*above, real))
            elif entry.is_file() and (name.endswith(".toml") or name.startswith("scripts/")):
                yield name


def as_confdir(path: StrPath) -> Path:
    if is_confdir(path):
        return Path(path).resolve()
    if is_rootdir(path):
        why = "is a rootdir"
    elif os.path.exists(path):
        why = "has no conf.toml"
    else:
        why = "was not found"
    raise MilkPipesError(f"expected a confdir, and {os.fspath(path)} {why}")


def is_remote(source: str) -> bool:
    """Whether rsync would take a fetch source for another machine's."""
    return ":" in source.partition("/")[0]


def local_source(confdir: Path, source: str) -> Path:
    """Where a fetch source is, if it is on this machine."""
    return confdir / os.path.expanduser(source)


def list_folders(parent: StrPath = ".") -> list[Folder]:
    """The confdirs and rootdirs in `parent`."""
    found = []
    for path in sorted(Path(parent).iterdir()):
        if not path.name.startswith(".") and (is_confdir(path) or is_rootdir(path)):
            kind = "confdir" if is_confdir(path) else "rootdir"
            try:
                config = confresolve(path)
                found.append(Folder(kind, path, config.name, config.loop_number, None))
            except ConfigError as error:
                found.append(Folder(kind, path, None, None, str(error.problems[0])))
    return found


def examples(milk: bool = False) -> dict[str, Path]:
    """The confdirs that come with milk-pipes, or with milk, by their long names."""
    folder = _milk_examples() if milk else _bundled_examples()
    return {path.name.removesuffix("-conf"): path for path in sorted(folder.iterdir()) if is_confdir(path)}


def _milk_examples() -> Path:
    root = os.environ.get("MILK_ROOT")
    if not root:
        raise MilkPipesError("MILK_ROOT is not set, so milk's examples cannot be found")
    return Path(root, "milk-examples/pipelines")


def _bundled_examples() -> Path:
    package = Path(__file__).parents[1]
    installed = package / "examples"
    in_a_checkout = package.parent / "examples/pipelines"
    if not installed.is_dir() and in_a_checkout.is_dir():
        return in_a_checkout
    return installed


def _example_named(source: StrPath, milk: bool) -> Path:
    known = examples(milk)
    name = os.fspath(source).rstrip("/").removesuffix("-conf")
    if name not in known:
        raise MilkPipesError(unknown("example", name, known))
    return known[name]


def clone(
    source: StrPath,
    parent: StrPath = ".",
    *,
    update: bool = False,
    delete: bool = False,
    example: bool = False,
    milk: bool = False,
    listener: Listener = QUIET,
) -> Path:
    """Copy a confdir's conf files into `parent`, and return the copy.

    `update` copies over an existing one; `delete` also removes the conf files that the source lacks.
    """
    if example or milk:
        source = _example_named(source, milk)
    origin = as_confdir(source)
    target = Path(parent, origin.name)
    if target.resolve() == origin:
        raise MilkPipesError(f"{target} is the source itself; name another folder to clone it into")
    names = conf_files(origin)
    if (update or delete) and target.is_dir():
        copy_conf(origin, names, target)
        if delete:
            _delete_other_conf_files(target, keep=names)
    else:
        with files.new_folder(target, "-u copies over it, and -d replaces its conf files") as folder:
            copy_conf(origin, names, folder)
    with suppress(ConfigError):  # a confdir may be cloned in order to be mended
        _warn_of_sources_left_behind(origin, target, listener)
    return target


def _delete_other_conf_files(confdir: Path, keep: list[str]) -> None:
    for name in set(conf_files(confdir)) - set(keep):
        path = confdir / name
        if path.parent.resolve().is_relative_to(confdir.resolve()):  # not in a shared folder
            path.unlink()


def _warn_of_sources_left_behind(origin: Path, target: Path, listener: Listener) -> None:
    for hook in confresolve(origin).hooks:
        if not hook.source or is_remote(hook.source):
            continue
        there = local_source(origin, hook.source)
        here = local_source(target, hook.source)
        if there != here and not here.exists():
            listener.warning(f"hook {hook.id} fetches {hook.source}, which stays behind in {origin}")


def copy_conf(origin: Path, names: list[str], target: Path) -> None:
    """Copy conf files into a confdir, which git is told to keep without its data/."""
    for name in names:
        partial = files.partial_of(target / name)
        files.copy(origin / name, partial)
        partial.chmod(partial.stat().st_mode | 0o200)  # an installed example may be read-only
        partial.replace(target / name)
    _have_git_ignore_data(target)


def _have_git_ignore_data(confdir: Path) -> None:
    ignore = confdir / ".gitignore"
    held = ignore.read_bytes() if ignore.exists() else b""
    if b"data/" in held.split():
        return
    with ignore.open("ab") as file:
        if held and not held.endswith(b"\n"):
            file.write(b"\n")
        file.write(b"data/\n")
