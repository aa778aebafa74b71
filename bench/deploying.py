"""Deploy from a cold tmux server, beside tmuxp making the same sessions with nothing in them."""

import json
import os
import subprocess
from pathlib import Path

from bench.inputs import delays
from bench.measure import ENGINE, Job, race, row, run


def cold():
    run("milk-pipes", "teardown", "--streams", "-p", "b")
    subprocess.run(["tmux", "kill-server"], capture_output=True)
    while b"no server running" not in (said := subprocess.run(["tmux", "ls"], capture_output=True).stderr):
        if b"No such file" in said:
            break


def rows(scale):
    from milk_pipes import Pipeline

    os.environ |= {"SHELL": "/bin/sh", "HOME": os.getcwd()}  # so that tmuxp's windows read no profile
    for count in [9, 20] if (ENGINE, scale) == ("milk", 1) else [20 * scale]:
        run("milk-pipeinit", "init", delays(count))
        sessions = [Path(f"s{number}.json") for number in range(count)]
        for path in sessions:
            windows = [{"window_name": name, "panes": [None]} for name in ("ctrl", "conf", "run")]
            path.write_text(json.dumps({"session_name": path.stem, "windows": windows}))
        jobs = (
            ["milk-pipes", "deploy", "-p", "b"],
            lambda: Pipeline("b").deploy(),
            ["tmuxp", "load", "-d", *sessions],
        )
        command, python, theirs = race(7 if scale == 1 else 1, *(Job(job, cold) for job in jobs))
        for name, ours in (("deploy", command), ("deploy()", python)):
            goal = None if count < 20 else 5 if ENGINE == "milk" else 2
            row(f"`{name}`, {count} units, {ENGINE}", ours, "tmuxp", theirs, faster=goal)
        run("milk-pipes", "nuke", "--yes", "-p", "b")
