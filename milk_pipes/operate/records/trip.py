"""trip.json, in the rundir: the last time that the guard opened a loop."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from milk_pipes.system import files

FORMAT = 1
_FILE = "trip.json"


class Trip(NamedTuple):
    time: str  # ISO 8601, in UTC
    why: str


def read_trip(rundir: Path) -> Trip | None:
    record = files.read_json(rundir / _FILE) or {}
    if "time" in record and "why" in record:
        return Trip(str(record["time"]), str(record["why"]))
    return None


def write_trip(rundir: Path, why: str) -> None:
    record = {"format": FORMAT, "time": f"{datetime.now(UTC):%FT%T.%f}Z", "why": why}
    files.write_atomic(rundir / _FILE, json.dumps(record))
