"""Tuned values, and the snapshot files that keep them."""

import re
from collections.abc import Iterator, Mapping, Sized
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from milk_config import MilkPipesError
from milk_config.errors import unknown
from milk_config.layout import read_toml
from milk_config.tree import leaves
from milk_pipes.engine.params import FLOATS, Value, is_output, same
from milk_pipes.operate.applied import UnitSpec
from milk_pipes.operate.observe import Live
from milk_pipes.system import files
from milk_pipes.system.locks import user_name

FORMAT = 1
LAST = "last"


class Difference(NamedTuple):
    key: str  # CU.PARAM
    configured: Value  # for a key that is not configured, its default
    live: Value


class Snapshot(NamedTuple):
    name: str
    path: Path
    time: datetime
    links: list[str]
    values: dict[str, Value]  # by CU.PARAM
    reason: str
    minor: bool  # `last` passes over it while there is another


def count_of(tuned: Sized) -> str:
    return f"{len(tuned)} tuned value{'s' * (len(tuned) != 1)}"


def differences(live: Live, specs: Mapping[str, UnitSpec]) -> Iterator[Difference]:
    """The live values that are not as `specs` has them."""
    for name, unit in live.units.items():
        if not unit.fps or name not in specs or (unit.spec and name not in live.applied.ready):
            continue
        wanted, signature = specs[name].values, specs[name].signature
        for key, value in unit.fps.values.items():
            param, base = unit.fps.params[key], wanted.get(key, signature and signature.defaults.get(key))
            if base is None or is_output(key) or same(param, base, value):
                continue
            if key in wanted or param.type in (*FLOATS, "ONOFF") or f"{name}.{key}" in live.applied.touched:
                yield Difference(f"{name}.{key}", base, value)


def write_snapshot(
    folder: Path, name: str | None, live: Live, values: Mapping[str, Value], reason: str, minor: bool = False
) -> Snapshot:
    """One that has the name already is kept, with its date added."""
    now = datetime.now(UTC)
    if name is not None and (name == LAST or not re.fullmatch(r"\w[\w.+-]{0,99}", name)):
        raise MilkPipesError(
            f"a snapshot's name is letters, digits and _ - + . and is not `{LAST}`: {name!r}"
        )
    folder.mkdir(exist_ok=True)
    path = folder / f"{name}.toml" if name else _free_path(folder, "", now)
    if path.exists():
        files.copy(path, _free_path(folder, f"{name}-until-", now))
    by_unit: dict[str, dict[str, Value]] = {}
    for dotted, value in values.items():
        unit, _, key = dotted.partition(".")
        by_unit.setdefault(unit, {})[key] = value
    about = {"format": FORMAT, "pipeline": live.site.name, "time": now, "user": user_name(), "reason": reason}
    files.write_toml(path, {**about, "minor": minor, "links": live.applied.modes, "values": by_unit})
    return Snapshot(path.stem, path, now, list(live.applied.modes), dict(values), reason, minor)


def _free_path(folder: Path, prefix: str, now: datetime) -> Path:
    path = folder / f"{prefix}{now:%Y-%m-%dT%H%M%S}Z.toml"
    return folder / f"{prefix}{now:%Y-%m-%dT%H%M%S.%f}Z.toml" if path.exists() else path


def _read(path: Path) -> Snapshot:
    record = read_toml(path)
    if isinstance(record.get("format"), int) and record["format"] > FORMAT:
        raise MilkPipesError(f"{path} has format {record['format']}; upgrade milk-pipes to open it")
    if any(
        type(record.get(key)) is not kind
        for key, kind in {"time": datetime, "links": list, "values": dict}.items()
    ):
        raise MilkPipesError(f"{path} is damaged: a snapshot has `time`, `links` and `values`")
    values = {".".join(map(str, keys)): value for keys, value in leaves(record["values"]) if value != {}}
    time, links = record["time"].astimezone(UTC), list(map(str, record["links"]))
    reason, minor = str(record.get("reason", "")), record.get("minor") is True
    return Snapshot(path.stem, path, time, links, values, reason, minor)


def all_snapshots(folder: Path) -> list[Snapshot]:
    """Those that can be read, oldest first."""
    found = []
    for path in folder.glob("*.toml"):
        with suppress(MilkPipesError):
            found.append(_read(path))
    return sorted(found, key=lambda snapshot: snapshot.time)


def find_snapshot(folder: Path, name: str) -> Snapshot:
    """By name, by path, or `last`."""
    if name == LAST:  # a damaged one might be the newest, so it is reported and not passed over
        if every := [_read(path) for path in folder.glob("*.toml")]:
            return max(every, key=lambda snapshot: (not snapshot.minor, snapshot.time))
        raise MilkPipesError(f"there is no snapshot in {folder} yet")
    for path in (folder / f"{name}.toml", folder / name, *[Path(name)] * ("/" in name)):
        if path.is_file():
            return _read(path)
    raise MilkPipesError(unknown("snapshot", name, sorted(path.stem for path in folder.glob("*.toml"))))
