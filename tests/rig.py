"""A small real loop for the tests of safety: a clocked camera, an integrator and a mirror's stream."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from milk_pipes import MilkPipesError
from milk_pipes.engine.engines import open_engine
from support import eventually, journal, pids

SAFE = 0.25
CAMERA_UNIT = """
import numpy as np
from milk_pipes.unit import Output, Parameter, Unit

class Camera(Unit):
    frames = Output("wfs")
    shutter = Parameter(False)

    def setup(self):
        self.frames.create((4, 3))

    def step(self):
        if not self.shutter:
            self.frames.write(np.ones((4, 3), "float32"))

Camera.main()
"""
INTEGRATOR_UNIT = """
import time
from pathlib import Path
from milk_pipes.unit import Output, Parameter, Trigger, Unit

class Integrator(Unit):
    source = Trigger("wfs")
    dm = Output("dm")
    loopON = Parameter(False)
    gain = Parameter(0.1, type="FLOAT32", min=0.0, max=2.0)
    stroke = Parameter(3.0)
    lag = Parameter(0.0)
    size = Parameter(1, live=False)

    def setup(self):
        if self.loopON:
            Path("started-closed").touch()

    def step(self):
        if self.loopON:
            command = (self.dm.data + self.gain * self.source.data + 1).clip(-self.stroke, self.stroke)
            time.sleep(self.lag)
            self.dm.write(command)

Integrator.main()
"""
TASKS = """
import time
from pathlib import Path

def poke(pipeline):
    with pipeline.stream("dm") as dm:
        try:
            dm.write(dm.data * 0 + 2)
            print("poking", flush=True)
            time.sleep(200)
        finally:
            dm.write(dm.data * 0 + 1)
            (pipeline.rootdir / "work/cleaned").touch()

def close_again(pipeline):
    try:
        print("poking", flush=True)
        time.sleep(200)
    finally:
        pipeline.set({"integ.loopON": True})

def stubborn(pipeline):
    while True:
        try:
            print("poking", flush=True)
            time.sleep(200)
        except KeyboardInterrupt:
            pass
"""
FILES = {
    "scripts/camera.py": CAMERA_UNIT,
    "scripts/integrator.py": INTEGRATOR_UNIT,
    "scripts/plans.py": TASKS,
}
SLOW_HOOK = """
[[hooks]]
id = "slow"
type = "command"
command = ["sh", "-c", "touch ../../hook-began; sleep 200"]
product = "never"
"""
ONE_THREAD = "env.OPENBLAS_NUM_THREADS = 1\n"
PLANS = "".join(f'[plans.{name}]\nsteps = ["{name}"]\n' for name in ("poke", "close_again", "stubborn"))
MIRROR = f'[streams.dm]\nshape = [4, 3]\ndtype = "float32"\nsafe = {SAFE}\nlimits = [-4, 4]\n'


def camera(more="", frames="wfs"):
    clock = "procinfo = { loopcntMax = -1, triggermode = 4, triggerdelay = 0.005 }"
    return f'[compute_units.cam]\nexec = "scripts/camera.py"\n{more}\nfps.frames = "{frames}"\nfps.{clock}\n'


def integrator(more="", name="integ"):
    return f'[compute_units.{name}]\nexec = "scripts/integrator.py"\n{more}\n'


def loop(top="", cam="", integ="", rest=""):
    """The TOML of one pipeline that holds it all."""
    return ONE_THREAD + f"{top}\n" + MIRROR + camera(cam) + integrator(integ) + PLANS + rest


def closed(machine, text=None, **options):
    """A pipeline whose loop is closed, and has moved the mirror."""
    pipeline = machine.running(text or loop(), dict(FILES), **options)
    close(pipeline)
    return pipeline


def close(pipeline, unit="integ"):
    pipeline.set({f"{unit}.loopON": True})
    with pipeline.stream(pipeline.get(f"{unit}.dm")) as dm:
        eventually(lambda: dm.data.min() > 1)


def linked(machine, *names):
    """A bench, and for each name a pipeline with a closed loop on a channel of its own."""
    channels = "".join(
        f'[streams.channel{n}]\nshape = [4, 3]\ndtype = "float32"\n' for n in range(len(names))
    )
    bench = machine.running(
        ONE_THREAD + channels + camera(frames="camera"), dict(FILES), name="bench", loop=1
    )
    loops = [
        machine.running(client(name, f"channel{n}"), dict(FILES), name=name, loop=10 + n, link="sim")
        for n, name in enumerate(names)
    ]
    for each in loops:
        close(each)
    return bench, *loops


def client(name, channel):
    unit = integrator(f'fps = {{ source = "{name}_wfs", dm = "{name}_dm" }}')
    links = f'[systemlinkage.sim]\n{name}_wfs = "camera"\n{name}_dm = "{channel}"\n'
    return f"{ONE_THREAD}[streams.{name}_dm]\nsafe = {SAFE}\n{unit}{links}"


def is_closed(pipeline, unit="integ"):
    return pipeline.get(f"{unit}.loopON")


def is_safe(machine, stream="dm"):
    return (machine.read(stream) == SAFE).all()


def guard_of(pipeline):
    return pipeline.state(rates=False).guard


def trips(pipeline, because):
    """It waits for the guard to open the loop, and to say why."""
    eventually(lambda: not is_closed(pipeline))
    eventually(lambda: because in (guard_of(pipeline).trip or ("", ""))[1])


def refusal(pipeline, values=None):
    with pytest.raises(MilkPipesError) as caught:
        pipeline.set(values or {"integ.loopON": True})
    assert not is_closed(pipeline)
    return str(caught.value)


def signal_unit(pipeline, unit, number):
    os.kill(pids(pipeline)[unit][1], number)


def write_from_outside(fps_name, **values):
    open_engine().write(fps_name, values)


def by_the_guard(pipeline, verb):
    entries = [entry for entry in journal(pipeline) if (entry["command"], entry["verb"]) == ("guard", verb)]
    return [f"{entry['subject']}: {entry['detail'] or entry['why']}" for entry in entries]


@contextmanager
def in_background(*words, until=None):
    """A command, once it has printed the line `until`. It is killed if it outlasts the block."""
    pipe = subprocess.PIPE
    with subprocess.Popen(["milk-pipes", *words], stdout=pipe, stderr=pipe, text=True) as process:
        try:
            assert not until or f"{until}\n" in iter(process.stdout.readline, "")
            yield process
        finally:
            process.kill()
