"""Which streams and links are a pipeline's own. This outlives a teardown, as the streams do."""

import json
import os
from contextlib import suppress
from pathlib import Path

from milk_pipes.engine import header
from milk_pipes.engine.engines import STATE_FOLDER
from milk_pipes.system import files


def links_in(shm_dir: Path) -> dict[str, str]:
    """Every link in shared memory, whoever made it: its name, and the stream or path it points to."""
    links = {}
    with os.scandir(shm_dir) as entries:
        for entry in entries:
            with suppress(OSError):  # someone may remove it meanwhile
                if entry.name.endswith(header.SUFFIX) and entry.is_symlink():
                    folder, target = os.path.split(os.path.join(shm_dir, os.readlink(entry)))
                    inside = folder == str(shm_dir) or os.path.realpath(folder) == str(shm_dir)
                    remote = target.removesuffix(header.SUFFIX) if inside else os.path.join(folder, target)
                    links[entry.name.removesuffix(header.SUFFIX)] = remote
    return links


def _identity(path: Path) -> tuple[int, int | None]:
    """The inode, and the creation time unless the file is damaged: a disk reuses inodes at once."""
    found = header.peek(path)
    return path.lstat().st_ino, found.created_ns if found else None


class Ledger:
    def __init__(self, shm_dir: Path, pipeline: str) -> None:
        self.folder = shm_dir / STATE_FOLDER / pipeline
        self._path = self.folder / "streams.json"
        record = files.read_json(self._path) or {}
        self.recorded = bool(record)
        self._streams: dict[str, list[list[int]]] = record.get("streams", {})
        self.links: dict[str, str] = record.get("links", {})

    def names(self) -> list[str]:
        return list(self._streams)

    def aside_path(self, stream: str) -> Path:
        """Where our stream waits while a link covers its name."""
        return self.folder / "aside" / f"{stream}{header.SUFFIX}"

    def owns(self, stream: str, path: Path) -> bool:
        """Whether `path` is a real file, and one that this pipeline made as `stream`."""
        try:
            if stream not in self._streams or path.is_symlink():
                return False
            inode, created = _identity(path)
        except FileNotFoundError:
            return False
        return any(inode == known[0] and created in (None, known[1]) for known in self._streams[stream])

    def add(self, stream: str, path: Path) -> None:
        """Know the file at `path` as ours. Its last few forerunners stay known: one may be set aside."""
        inode, created = _identity(path)
        self._streams[stream] = [*self._streams.get(stream, [])[-15:], [inode, created or 0]]

    def forget(self, stream: str) -> None:
        self._streams.pop(stream, None)

    def make_folder(self) -> Path:
        files.shared_folder(self.folder.parent)
        return files.shared_folder(self.folder)

    def save(self) -> None:
        self.make_folder()
        files.write_atomic(self._path, json.dumps({"streams": self._streams, "links": self.links}))
        self.recorded = True
