"""Files and folders that are whole or absent, whenever the writer is killed."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import tomli_w

from milk_config import MilkPipesError
from milk_pipes.system.locks import locked


def inode_of(path: str | os.PathLike[str]) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


def partial_of(path: Path) -> Path:
    """Where `path` is built before it takes its name."""
    return path.with_name(f".{path.name}.partial")


def write_atomic(path: Path, text: str) -> None:
    partial = partial_of(path)
    try:
        with partial.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


def write_toml(path: Path, tree: dict[str, Any]) -> None:
    write_atomic(path, tomli_w.dumps(tree))


def read_json(path: Path) -> dict[str, Any] | None:
    """A record of ours, or None if it is missing or cut short."""
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        record = json.loads(path.read_bytes())
        return record if isinstance(record, dict) else None
    return None


def remove(path: Path) -> None:
    """Delete a file, a folder or a link (never what it points to), if it is there."""
    if path.is_dir() and not path.is_symlink():
        import shutil  # slow to load, and a quick command needs none of it

        for folder, _, _ in os.walk(path):  # a copy of a read-only folder is read-only too
            with suppress(PermissionError):
                os.chmod(folder, 0o700)
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def discard(path: Path) -> None:
    """Delete `path` so that nobody finds half of it."""
    trash = path.with_name(f".{path.name}.deleted")
    remove(trash)
    with suppress(FileNotFoundError):
        path.rename(trash)
    remove(trash)


def copy(source: Path, target: Path) -> None:
    """Copy the content of a file or a folder, following links."""
    import shutil  # slow to load, and a quick command needs none of it

    target.parent.mkdir(parents=True, exist_ok=True)
    if not source.is_dir():
        shutil.copy2(source, target)
        return
    try:
        shutil.copytree(source, target)
    except shutil.Error as error:
        raise MilkPipesError(f"cannot copy {source}: {error.args[0][0][2]}") from None
    target.chmod(target.stat().st_mode | 0o700)  # a read-only folder cannot be moved


@contextmanager
def new_folder(path: Path, advice: str) -> Iterator[Path]:
    """A folder to fill, which becomes `path` if all goes well. An existing `path` is refused."""
    partial = partial_of(path)
    if not os.path.lexists(path):
        partial.mkdir(parents=True, exist_ok=True)
        with locked(partial, str(path)):
            if not os.path.lexists(path):  # or whoever held the lock has made it
                try:
                    for leftover in partial.iterdir():
                        remove(leftover)
                    yield partial
                    partial.rename(path)
                except BaseException:
                    remove(partial)
                    raise
                return
    raise MilkPipesError(f"{path} already exists; {advice}")


def shared_folder(path: Path) -> Path:
    """Make a folder that is as open as its parent, for operators who share a machine."""
    with suppress(FileExistsError):
        path.mkdir()
        path.chmod(path.parent.stat().st_mode & 0o2777)
    return path
