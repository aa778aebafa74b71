"""Files that are whole or absent, whenever the writer is killed."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any


def write_atomic(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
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
    import tomli_w

    write_atomic(path, tomli_w.dumps(tree))


def read_json(path: Path) -> dict[str, Any] | None:
    """A record of ours, or None if it is missing or cut short."""
    with suppress(FileNotFoundError, ValueError):
        record = json.loads(path.read_bytes())
        return record if isinstance(record, dict) else None
    return None


def remove(path: Path) -> None:
    """Delete a file, a folder or a link (never what it points to), if it is there."""
    if path.is_dir() and not path.is_symlink():
        import shutil

        for folder, _, _ in os.walk(path):  # a copy of a read-only folder is read-only too
            with suppress(PermissionError):
                os.chmod(folder, 0o700)
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def copy(source: Path, target: Path) -> None:
    """Copy the content of a file or a folder, following links."""
    import shutil

    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target)
    else:
        shutil.copy2(source, target)


def shared_folder(path: Path) -> Path:
    """Make a folder that is as open as its parent, for operators who share a machine."""
    with suppress(FileExistsError):
        path.mkdir()
        path.chmod(path.parent.stat().st_mode & 0o2777)
    return path
