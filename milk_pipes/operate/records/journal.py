"""logs/journal.jsonl, in the rootdir: a line for each action, written once its outcome is known.

Lines are only ever added. One with no `format` is of format 1, which has no outcome.
"""

import json
import os
from datetime import UTC, datetime
from pathlib import Path

from milk_pipes.system.listener import Action, Outcome
from milk_pipes.system.locks import user_name

FORMAT = 2


def append_entry(rootdir: Path, command: str, action: Action, outcome: Outcome, why: str = "") -> None:
    entry = {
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
    line = json.dumps(entry, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
    (rootdir / "logs").mkdir(exist_ok=True)
    with open(rootdir / "logs/journal.jsonl", "a+b") as journal:
        size = journal.tell()
        if size and os.pread(journal.fileno(), 1, size - 1) != b"\n":
            line = b"\n" + line  # a full disk cut the last line short, and it must not spoil this one
        journal.write(line)
