"""snapshots/<name>.toml, in the rootdir: tuned values, with the linkages that they go with."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from milk_config import MilkPipesError
from milk_config.errors import unknown
from milk_config.layout import read_toml
from milk_config.tree import leaves
from milk_pipes.engine.params import Value
from milk_pipes.operate.model.units import ParamRef
from milk_pipes.system import files
from milk_pipes.system.locks import user_name

FORMAT = 1
LAST = "last"
_REQUIRED_FIELDS = {"time": datetime, "links": list, "values": dict}


class Snapshot(NamedTuple):
    name: str
    path: Path
    time: datetime
    links: list[str]
    values: dict[str, Value]  # by CU.PARAM
    reason: str
    minor: bool  # `last` passes over it while there is another; the file's field has this name


def snapshot_folder(parent: Path) -> Path:
    return parent / "snapshots"


def new_path(folder: Path, name: str | None) -> Path:
    """Where a snapshot of this name goes. Without a name, it is called by its date."""
    if name is None:
        return _dated_path(folder, "")
    if name == LAST or not re.fullmatch(r"\w[\w.+-]{0,99}", name):
        raise MilkPipesError(
            f"a snapshot's name is letters, digits and _ - + . and is not `{LAST}`: {name!r}"
        )
    return folder / f"{name}.toml"


def _dated_path(folder: Path, prefix: str) -> Path:
    now = datetime.now(UTC)
    path = folder / f"{prefix}{now:%Y-%m-%dT%H%M%S}Z.toml"
    if path.exists():
        return folder / f"{prefix}{now:%Y-%m-%dT%H%M%S.%f}Z.toml"
    return path


def write_snapshot(
    path: Path,
    pipeline: str,
    values: Mapping[ParamRef, Value],
    modes: Iterable[str],
    reason: str,
    passed_over: bool = False,
) -> Snapshot:
    """An earlier snapshot at `path` is kept, as <name>-until-<date>."""
    path.parent.mkdir(exist_ok=True)
    if path.exists():
        files.copy(path, _dated_path(path.parent, f"{path.stem}-until-"))
    by_unit: dict[str, dict[str, Value]] = {}
    for ref, value in values.items():
        by_unit.setdefault(ref.unit, {})[ref.key] = value
    record = {
        "format": FORMAT,
        "pipeline": pipeline,
        "time": datetime.now(UTC),
        "user": user_name(),
        "reason": reason,
        "minor": passed_over,
        "links": list(modes),
        "values": by_unit,
    }
    files.write_toml(path, record)
    return read_snapshot(path)


def read_snapshot(path: Path) -> Snapshot:
    record = read_toml(path)
    if isinstance(record.get("format"), int) and record["format"] > FORMAT:
        raise MilkPipesError(f"{path} has format {record['format']}; upgrade milk-pipes to open it")
    if any(type(record.get(key)) is not kind for key, kind in _REQUIRED_FIELDS.items()):
        raise MilkPipesError(f"{path} is damaged: a snapshot has `time`, `links` and `values`")
    return Snapshot(
        name=path.stem,
        path=path,
        time=record["time"].astimezone(UTC),
        links=[str(mode) for mode in record["links"]],
        values={".".join(map(str, keys)): value for keys, value in leaves(record["values"]) if value != {}},
        reason=str(record.get("reason", "")),
        minor=record.get("minor") is True,
    )


def all_snapshots(folder: Path) -> list[Snapshot]:
    """Those that can be read, oldest first."""
    found = []
    for path in folder.glob("*.toml"):
        with suppress(MilkPipesError):
            found.append(read_snapshot(path))
    return sorted(found, key=lambda snapshot: snapshot.time)


def find_snapshot(folder: Path, name: str) -> Snapshot:
    """By name, by path, or `last`."""
    if name == LAST:
        return _last_snapshot(folder)
    candidates = [folder / f"{name}.toml", folder / name]
    if "/" in name:
        candidates.append(Path(name))
    for path in candidates:
        if path.is_file():
            return read_snapshot(path)
    raise MilkPipesError(unknown("snapshot", name, sorted(path.stem for path in folder.glob("*.toml"))))


def _last_snapshot(folder: Path) -> Snapshot:
    # A damaged one might be the newest, so it is reported and not passed over.
    every = [read_snapshot(path) for path in folder.glob("*.toml")]
    if not every:
        raise MilkPipesError(f"there is no snapshot in {folder} yet")
    return max(every, key=lambda snapshot: (not snapshot.minor, snapshot.time))
