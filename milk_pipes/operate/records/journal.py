"""logs/journal.jsonl, in the rootdir: a line for each action, written once its outcome is known.

Lines are only ever added. One with no `format` is of format 1, which has no outcome.
"""

import json
import math
import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from milk_pipes.engine.params import Value
from milk_pipes.system.listener import Action, Outcome
from milk_pipes.system.locks import user_name

FORMAT = 2
_FILE = "logs/journal.jsonl"


def append_entry(
    rootdir: Path, command: str, action: Action, outcome: Outcome, why: str = "", value: Value | None = None
) -> None:
    """`value` is what a parameter was given, if the action wrote one."""
    entry: dict[str, Any] = {
        "format": FORMAT,
        "time": f"{datetime.now(UTC):%FT%T.%f}Z",
        "user": user_name(),
        "command": command,
        "verb": action.verb,
        "subject": action.subject,
        "detail": action.detail,
        "outcome": outcome,
        "why": why,
    }
    if value is not None:
        entry["value"] = value if not isinstance(value, float) or math.isfinite(value) else str(value)
    line = json.dumps(entry, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
    (rootdir / "logs").mkdir(exist_ok=True)
    with open(rootdir / _FILE, "a+b") as journal:
        size = journal.tell()
        if size and os.pread(journal.fileno(), 1, size - 1) != b"\n":
            line = b"\n" + line  # a full disk cut the last line short, and it must not spoil this one
        journal.write(line)


class JournalFollower:
    """Reads what is added to a journal from now on."""

    def __init__(self, rootdir: Path) -> None:
        self._path = rootdir / _FILE
        self._read_to = 0
        with suppress(OSError):
            self._read_to = self._path.stat().st_size

    def new_entries(self) -> list[dict[str, Any]]:
        added = b""
        with suppress(OSError), self._path.open("rb") as journal:
            if journal.seek(0, os.SEEK_END) < self._read_to:  # it was rotated
                self._read_to = 0
            journal.seek(self._read_to)
            added = journal.read()
        whole, newline, _ = added.rpartition(b"\n")
        self._read_to += len(whole + newline)
        entries = []
        for line in whole.splitlines():
            with suppress(ValueError):
                entries.append(json.loads(line))
        return [entry for entry in entries if isinstance(entry, dict)]
