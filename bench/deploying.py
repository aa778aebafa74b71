"""Deploy from a cold tmux server, beside tmuxp making the same sessions with nothing in them."""

import json
import os
import subprocess
from pathlib import Path

from bench.inputs import delays
from bench.measure import ENGINE, Job, race, row, run
from milk_pipes import Pipeline


def cold():
    run("milk-pipes", "teardown", "--streams", "-p", "b")
    subprocess.run(["tmux", "kill-server"], capture_output=True)
    while True:
        said = subprocess.run(["tmux", "ls"], capture_output=True).stderr
        if b"no server running" in said or b"No such file" in said:
            break


def tmuxp_sessions(count):
    windows = [{"window_name": name, "panes": [None]} for name in ("ctrl", "conf", "run")]
    sessions = [Path(f"s{number}.json") for number in range(count)]
    for path in sessions:
        path.write_text(json.dumps({"session_name": path.stem, "windows": windows}))
    return sessions


def goal_for(count):
    if count < 20:
        return None
    return 4.5 if ENGINE == "milk" else 2


def rows(scale):
    os.environ |= {"SHELL": "/bin/sh", "HOME": os.getcwd()}  # so that tmuxp's windows read no profile
    counts = [9, 20] if ENGINE == "milk" and scale == 1 else [20 * scale]
    runs = 7 if scale == 1 else 1
    for count in counts:
        run("milk-pipeinit", "init", delays(count))
        command, python, theirs = race(
            runs,
            Job(["milk-pipes", "deploy", "-p", "b"], cold),
            Job(lambda: Pipeline("b").deploy(), cold),
            Job(["tmuxp", "load", "-d", *tmuxp_sessions(count)], cold),
        )
        for name, ours in (("deploy", command), ("deploy()", python)):
            row(f"`{name}`, {count} units, {ENGINE}", ours, "tmuxp", theirs, faster=goal_for(count))
        run("milk-pipes", "nuke", "--yes", "-p", "b")
