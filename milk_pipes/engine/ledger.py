"""The ledger: which streams and links are a pipeline's own. It outlives a teardown, as the streams do.

It is here, and not among the other records, because a Python unit reads it too.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from milk_pipes.engine import header
from milk_pipes.engine.engines import STATE_FOLDER
from milk_pipes.system import files

FORMAT = 2
_FILE = "streams.json"
_FILES_KEPT = 16  # of each stream: an earlier file may be set aside under a link


class FileId(NamedTuple):
    """What tells one stream file from the next of the same name. A disk reuses inodes at once."""

    inode: int
    created_ns: int | None  # None if the file is damaged


class Ledger(NamedTuple):
    streams: Mapping[str, tuple[FileId, ...]] = {}
    links: Mapping[str, str] = {}  # from local name to remote

    def owns(self, stream: str, file: FileId | None) -> bool:
        """Whether this pipeline made `file` as `stream`."""
        if file is None:
            return False
        known = self.streams.get(stream, ())
        if file.created_ns is None:
            return any(each.inode == file.inode for each in known)
        return file in known

    def with_stream(self, stream: str, file: FileId) -> "Ledger":
        known = (*self.streams.get(stream, ()), file)[-_FILES_KEPT:]
        return self._replace(streams={**self.streams, stream: known})

    def without_stream(self, stream: str) -> "Ledger":
        return self._replace(streams={name: known for name, known in self.streams.items() if name != stream})

    def with_link(self, local: str, remote: str) -> "Ledger":
        return self._replace(links={**self.links, local: remote})

    def without_link(self, local: str) -> "Ledger":
        return self._replace(links={name: remote for name, remote in self.links.items() if name != local})


def file_id(path: Path) -> FileId | None:
    """None unless `path` is a real file, and no link."""
    if path.is_symlink():
        return None
    found = header.peek(path)
    try:
        return FileId(path.lstat().st_ino, found.created_ns if found else None)
    except FileNotFoundError:
        return None


def links_in(shm_dir: Path) -> dict[str, str]:
    """Every link in shared memory, whoever made it: its name, and the stream or path it points to."""
    links = {}
    with os.scandir(shm_dir) as entries:
        for entry in entries:
            with suppress(OSError):  # someone may remove it meanwhile
                if entry.name.endswith(header.SUFFIX) and entry.is_symlink():
                    links[entry.name.removesuffix(header.SUFFIX)] = _remote(shm_dir, os.readlink(entry))
    return links


def _remote(shm_dir: Path, target: str) -> str:
    path = os.path.join(shm_dir, target)
    folder, file = os.path.split(path)
    if folder == str(shm_dir) or os.path.realpath(folder) == str(shm_dir):
        return file.removesuffix(header.SUFFIX)
    return path


def state_folder(shm_dir: Path, pipeline: str) -> Path:
    """Holds the ledger, the pipeline's lock, and the streams that are set aside."""
    return shm_dir / STATE_FOLDER / pipeline


def make_state_folder(shm_dir: Path, pipeline: str) -> Path:
    files.shared_folder(shm_dir / STATE_FOLDER)
    return files.shared_folder(state_folder(shm_dir, pipeline))


def read_ledger(shm_dir: Path, pipeline: str) -> Ledger | None:
    """None if it is missing, damaged or in a later format. Unknown fields are passed over."""
    record = files.read_json(state_folder(shm_dir, pipeline) / _FILE)
    if not record:
        return None
    try:
        version = record.get("format", 1)
        if version > FORMAT:
            return None
        streams = {name: _file_ids(rows, version) for name, rows in record["streams"].items()}
        return Ledger(streams, dict(record["links"]))
    except (KeyError, TypeError, ValueError, AttributeError):
        return None


def _file_ids(rows: list[Any], version: int) -> tuple[FileId, ...]:
    if version == 1:
        return tuple(FileId(inode, created_ns) for inode, created_ns in rows)
    return tuple(FileId(row["inode"], row["created_ns"]) for row in rows)


def write_ledger(shm_dir: Path, pipeline: str, ledger: Ledger) -> None:
    streams = {name: [file._asdict() for file in known] for name, known in ledger.streams.items()}
    record = {"format": FORMAT, "streams": streams, "links": dict(ledger.links)}
    files.write_atomic(make_state_folder(shm_dir, pipeline) / _FILE, json.dumps(record))
