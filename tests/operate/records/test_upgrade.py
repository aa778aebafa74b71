"""An upgrade under a running loop: the last release deploys, and this one takes over."""

import os
import subprocess
import sys

import numpy as np
import pytest

from milk_pipes import Pipeline
from support import CHAIN, GAIN_UNIT, REPOSITORY, calibration, edit, flows, gain, pids, state, verbs

LAST_RELEASE = "c330c5e"
FLAT = np.arange(12, dtype="float32").reshape(4, 3)
MORE = """
[compute_units.camera]
command = ["sleep", "600"]
[systemlinkage.sim]
input = "simcam"
[modes.sim.amp]
offset = 1.0
"""


@pytest.fixture
def deployed(machine):
    """A closed, tuned and linked loop, all of whose processes run the last release."""
    old = machine.folder / "last-release"
    old.mkdir()
    archive = subprocess.run(["git", "-C", REPOSITORY, "archive", LAST_RELEASE], capture_output=True)
    if archive.returncode:
        pytest.skip("needs the project's git history")
    subprocess.run(["tar", "-x", "-C", old], input=archive.stdout, check=True)
    env = {**os.environ, "PYTHONPATH": f"{old}:{os.environ.get('PYTHONPATH', '')}"}

    def run_old(*words):
        return machine.run(
            sys.executable, "-c", "from milk_pipes.cli.pipes import main; main()", *words, env=env
        )

    machine.foreign_stream("simcam")
    text, files = calibration(FLAT)
    files |= {"scripts/gain.py": f"import helper\n{GAIN_UNIT}", "scripts/helper.py": ""}
    run_old("up", machine.confdir(CHAIN + gain(fps="gain = 0.5") + text + MORE, files), "--link", "sim")
    run_old("set", "amp.gain=0.7", "amp.size=3", "a.delaysec=0.002", "amp.loopON=on", "-p", "demo")
    assert '"format"' not in (machine.shm / "pipe_rundirs/demo/applied.json").read_text()
    return Pipeline("demo", listener=machine.heard)


def test_it_is_torn_down_with_its_tuning_kept(machine, deployed):
    assert state(deployed) == "running"
    deployed.teardown(streams=True)
    machine.assert_cold()
    assert [path.name for path in machine.shm.glob("*.im.shm")] == ["simcam.im.shm"]
    deployed.up("sim")
    deployed.restore("last")
    tuning = {"a.delaysec": 0.002, "amp.gain": 0.7, "amp.size": 3}
    assert {change.key: change.live for change in deployed.diff()} == tuning


def test_it_is_operated_with_no_restart(machine, deployed):
    before = pids(deployed)
    assert deployed.up("sim") == []
    assert deployed.apply(restart=True) == []
    assert deployed.state(rates=False).units["amp"].warnings == ["size takes effect at its next start"]
    edit(machine.folder / "demo-conf", "gain = 0.5", "gain = 0.6")
    assert verbs(deployed.apply()) == ["copy conf/conf.toml", "snapshot 4 tuned values", "set amp.gain"]
    deployed.set({"amp.loopON": False})
    assert pids(deployed) == before
    deployed.runstop("a")
    deployed.runstart()
    assert flows(deployed, "simcam")
