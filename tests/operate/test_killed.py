"""Any command can be killed, and run again. KILL_ROUNDS=36 makes it about 500 kills on each engine."""

import os
import random
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest

from milk_pipes import Pipeline, consolidate, drift, init
from support import CHAIN, calibration, delay, edit, flows, gain, state

ROUNDS = int(os.environ.get("KILL_ROUNDS", "1"))
FLAT = np.arange(200_000, dtype="float32").reshape(400, 500)
LINKS = '[systemlinkage.sim]\ninput = "camera"\nflat = "mirror"\n[modes.sim.amp]\noffset = 1.0\n'


class Night:
    """Each case prepares for a command, gives its arguments, and then checks where it ended."""

    def __init__(self, machine):
        self.machine, self.rootdir = machine, machine.folder / "demo-rootdir"
        text, files = calibration(FLAT)
        self.confdir = machine.confdir(CHAIN + gain(fps="gain = 0.5") + text + LINKS, files)
        for name in ("camera", "mirror"):
            machine.foreign_stream(name)

    def change(self):
        (self.confdir / "scripts/flat.fits").write_bytes(calibration(-FLAT)[1]["scripts/flat.fits"])
        edit(self.confdir, "gain = 0.5", "gain = 1.0\nsize = 2")
        edit(self.confdir, delay("b", "middle", "output"), delay("c", "middle", "output"))

    def has_product(self, path, array):
        return path.read_bytes() == calibration(array)[1]["scripts/flat.fits"]

    def consolidate(self):
        consolidate(self.confdir)
        self.change()
        yield "milk-pipeinit", "consolidate", self.confdir
        assert self.has_product(self.confdir / "data/flat.fits", -FLAT)
        assert consolidate(self.confdir) == []
        assert sorted(os.listdir(self.confdir / "data")) == ["flat.fits", "flat.fits.tag"]

    def init(self):
        yield "milk-pipeinit", "init", self.confdir
        assert drift(self.rootdir).to_dict()["clean"]
        assert sorted(os.listdir(self.machine.folder)) == ["demo-conf", "demo-rootdir"]

    def resync(self):
        init(self.confdir)
        self.change()
        (self.rootdir / "conf/scripts/notes.txt").write_text("by hand")
        yield "milk-pipeinit", "resync", self.rootdir
        assert drift(self.rootdir).source_changes == []
        assert self.has_product(self.rootdir / "initdata/flat.fits", -FLAT)
        assert (self.rootdir / "conf/scripts/notes.txt").read_text() == "by hand"

    def deploy(self):
        pipeline = Pipeline(init(self.confdir))
        yield "milk-pipes", "deploy", "-p", "demo"
        assert state(pipeline) == "configured"
        assert pipeline.get("amp.gain") == 0.5
        assert pipeline.diff() == []
        assert np.array_equal(self.machine.read("flat"), FLAT)
        assert self.workers("confstart") == 3

    def link(self):
        (pipeline := Pipeline(init(self.confdir))).deploy()
        pipeline.set({"amp.offset": 7.0})
        yield "milk-pipes", "link", "sim", "-p", "demo"
        assert state(pipeline) == "configured"
        assert pipeline.get("amp.offset") == 1.0
        assert self.machine.path("flat").resolve() == self.machine.path("mirror")
        assert (pipeline.snapshots()[-1].values, pipeline.snapshots()[-1].links) == ({"amp.offset": 7.0}, [])
        pipeline.unlink()
        assert np.array_equal(self.machine.read("flat"), FLAT)

    def apply(self):
        pipeline = Pipeline.up_from(self.confdir)
        pipeline.set({"amp.gain": 0.7, "a.delaysec": 0.002})
        self.change()
        yield "milk-pipes", "apply", "--restart", "-p", "demo"
        assert state(pipeline) == "running"
        assert flows(pipeline)
        assert flows(pipeline, result="scaled")
        assert pipeline.diff() == [("a.delaysec", 0.001, 0.002)]
        assert pipeline.apply() == []
        assert pipeline.snapshots()[-1].values == {"amp.gain": 0.7, "a.delaysec": 0.002}
        assert np.array_equal(self.machine.read("flat"), -FLAT)
        assert self.workers("runstart") == self.workers("confstart") == len(self.machine.sessions()) == 3

    def teardown(self):
        pipeline = Pipeline.up_from(self.confdir, "sim")
        pipeline.set({"amp.gain": 0.7, "a.delaysec": 0.002})
        yield "milk-pipes", "teardown", "-p", "demo"
        self.machine.assert_cold()
        assert np.array_equal(self.machine.read("flat"), FLAT)
        last = pipeline.snapshots()[-1]
        assert (last.values, last.links) == ({"amp.gain": 0.7, "a.delaysec": 0.002}, ["sim"])

    def workers(self, command):
        return len(self.machine.commands(command))

    def end(self):
        if self.rootdir.exists():
            Pipeline(self.rootdir).nuke()
        self.machine.assert_cold()
        assert sorted(path.name for path in self.machine.shm.glob("*.im.shm")) == [
            "camera.im.shm",
            "mirror.im.shm",
        ]
        assert (self.machine.read("camera") == 5).all()
        assert (self.machine.read("mirror") == 5).all()
        shutil.rmtree(self.confdir)


def play(machine, case, number=None, moment=None):
    """The seconds that the command took or, with a signal's `number`, None if that cut it short."""
    night = Night(machine)
    steps = getattr(night, case)()
    argv, quiet = next(steps), subprocess.DEVNULL
    began = time.monotonic()
    with subprocess.Popen(argv, stdout=quiet, stderr=quiet, process_group=0) as process:
        try:
            assert process.wait(moment) == 0
            took = time.monotonic() - began
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, number)
            took = None if process.wait() else time.monotonic() - began
    again = machine.run(*argv, status=None)
    assert again.returncode == 0 or (case == "init" and "already exists" in again.stderr), again.stderr
    assert next(steps, None) is None
    night.end()
    return took


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("case", ["consolidate", "init", "resync", "deploy", "link", "apply", "teardown"])
def test_killed_at_a_random_moment(machine, case, seed):
    rng, span = random.Random(f"{case} {seed}"), play(machine, case)
    for number in (signal.SIGKILL, signal.SIGINT):
        while took := play(machine, case, number, span * rng.uniform(0.3, 1)):
            span = took
