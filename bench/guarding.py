"""How soon a loop opens, by `open` and by the guard, and what the guard costs meanwhile."""

import os
import random
import signal
import subprocess
import time
from contextlib import closing

import psutil

from bench.inputs import confdir
from bench.measure import ENGINE, Job, bound, race, row, run
from milk_pipes import Pipeline
from milk_pipes.engine.direct import fps_class
from milk_pipes.system.waiting import wait_for

TRIALS = 100
STALL = 0.2
IDLE_SECONDS = 30

UNIT = """
from milk_pipes.unit import Input, Output, Parameter, Unit

class Stage(Unit):
    source = Input()
    result = Output()
    gain = Parameter(0.5, min=0.0, max=1.0)
    loopON = Parameter(False)

    def step(self):
        if self.loopON or self.result.name != "mirror":
            self.result.write(self.source.data * self.gain)

Stage.main()
"""
PLANS = """
import time

def ramp(pipeline):
    print("ramping", flush=True)
    time.sleep(60)
"""


def chain(count):
    """A clock of 50 Hz, then one unit after another to a mirror. Each has a switch and a limit."""
    text = f"""
env.OPENBLAS_NUM_THREADS = 1
guard.stall = {STALL}
streams.out0 = {{ shape = [50, 50], dtype = "float32" }}
streams.mirror = {{ safe = 0.0, limits = [-1, 1] }}
plans.ramp.steps = ["ramp"]
defaults.exec = "scripts/stage.py"
defaults.fps.procinfo = {{ loopcntMax = -1, triggermode = 3, triggersname = "{{.fps.source}}" }}
compute_units.u1.fps.procinfo = {{ triggermode = 4, triggerdelay = 0.02 }}
"""
    for unit in range(1, count + 1):
        text += f'compute_units.u{unit}.fps.source = "out{unit - 1}"\n'
        text += f'compute_units.u{unit}.fps.result = "{"mirror" if unit == count else f"out{unit}"}"\n'
    folder = confdir(text)
    (folder / "scripts").mkdir()
    (folder / "scripts/stage.py").write_text(UNIT)
    (folder / "scripts/plans.py").write_text(PLANS)
    return folder


def opening(pipeline, about, switches):
    plans = []

    def close_and_ramp():
        for plan in plans:
            plan.wait()
        pipeline.set(switches)
        argv = ["milk-pipes", "ramp", "-p", "b"]
        plans.append(subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))
        plans[-1].stdout.readline()

    def at_rest():
        for plan in plans:
            plan.wait()

    resolve = Job(["milk-pipeinit", "resolve", "b-rootdir"], at_rest)
    command = Job(["milk-pipes", "open", "b"], close_and_ramp)
    theirs, ours, call = race(15, resolve, command, Job(pipeline.open, close_and_ramp))
    at_rest()
    row(f"`open` during a plan, {about}", ours, "`resolve`", theirs, within=1.5)
    row(f"`open()` during a plan, {about}", call)


def idle(pipeline, about, switches):
    pipeline.set(switches)
    guard = psutil.Process(pipeline.state(rates=False).guard.pid)
    time.sleep(1)
    before = sum(guard.cpu_times()[:2])
    time.sleep(IDLE_SECONDS)
    share = 100 * (sum(guard.cpu_times()[:2]) - before) / IDLE_SECONDS
    assert all(pipeline.state(rates=False).loops[switch] for switch in switches)
    bound(f"the idle guard, {about}", share, "% of a core", at_most=1, peak=guard.memory_info().rss)
    pipeline.open()


def moment_of_opening(fps):
    while fps.get("loopON"):
        time.sleep(0.0002)
    return time.monotonic()


def delays(pipeline, count, harm):
    """`harm` is given the clock's pid, and returns the moment from which the loop should be open."""
    found = []
    with closing(fps_class(ENGINE)(os.environ["MILK_SHM_DIR"], f"b_u{count}")) as fps:
        for _ in range(TRIALS):
            pipeline.runstart("u1")
            clock = pipeline.state(rates=False).units["u1"].run_pid
            with pipeline.stream(f"out{count - 1}") as trigger:
                assert trigger.wait()
            pipeline.set({f"u{count}.loopON": True})
            time.sleep(random.uniform(0, 0.5))  # at any point of the guard's rounds
            due = harm(clock)
            found.append(moment_of_opening(fps) - due)
            if psutil.pid_exists(clock):
                os.kill(clock, signal.SIGCONT)
            wait_for(lambda: pipeline.state(rates=False).guard.trip, 1)
    return 1000 * sorted(found)[round(0.99 * TRIALS) - 1]


def rows(scale):
    count = 30 if scale == 1 else 100  # each is two Pythons
    about = f"{count} units, {ENGINE}"
    run("milk-pipes", "up", chain(count))
    pipeline = Pipeline("b")
    one = {f"u{count}.loopON": True}
    every = {f"u{unit}.loopON": True for unit in range(1, count + 1)}

    def kill(clock):
        now = time.monotonic()
        os.kill(clock, signal.SIGKILL)
        return now

    def freeze(clock):
        os.kill(clock, signal.SIGSTOP)
        time.sleep(STALL / 2)
        with pipeline.stream(f"out{count - 1}") as trigger:
            return time.monotonic() - trigger.age + STALL

    opening(pipeline, about, one)
    idle(pipeline, f"{about}, every loop closed", every)
    for what, harm in (("a death", kill), ("a stall's limit", freeze)):
        bound(f"from {what} to the switch off, 99 of 100, {about}", delays(pipeline, count, harm), "ms", 20)
    pipeline.teardown()
