""".deployed/, in the rootdir: where it is deployed, and spare copies of its workers' records.

With it a pipeline is found from a shell with another MILK_SHM_DIR, and after its shared memory was emptied.
"""

import json
from pathlib import Path
from typing import NamedTuple

from milk_config.layout import is_rootdir
from milk_pipes.system import files
from milk_pipes.system.locks import user_name
from milk_pipes.system.processes import boot_id

FORMAT = 1
_FILE = "where.json"


class Whereabouts(NamedTuple):
    shm_dir: Path
    user: str


def spare_folder(rootdir: Path) -> Path:
    return rootdir / ".deployed"


def read_whereabouts(rootdir: Path) -> Whereabouts | None:
    """None if there is no record from this boot, or if it came with a copy of another rootdir."""
    try:
        record = files.read_json(spare_folder(rootdir) / _FILE) or {}
        if record["boot_id"] != boot_id():
            return None
        if record["rootdir"] != str(rootdir) and is_rootdir(record["rootdir"]):
            return None
        return Whereabouts(Path(record["shm_dir"]), record["user"])
    except (OSError, KeyError, TypeError):
        return None


def write_whereabouts(rootdir: Path, shm_dir: Path) -> None:
    record = {
        "format": FORMAT,
        "boot_id": boot_id(),
        "rootdir": str(rootdir),
        "shm_dir": str(shm_dir),
        "user": user_name(),
    }
    remove_whereabouts(rootdir)
    files.write_atomic(files.shared_folder(spare_folder(rootdir)) / _FILE, json.dumps(record))


def remove_whereabouts(rootdir: Path) -> None:
    files.remove(spare_folder(rootdir))
