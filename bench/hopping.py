"""One hop through a Python unit, beside a plain pyMilk loop: two of each pass a frame round a ring."""

import os
import statistics
import sys
import time
from contextlib import ExitStack
from importlib.util import find_spec
from subprocess import DEVNULL, PIPE, Popen

from bench.inputs import confdir
from bench.measure import ENGINE, Result, row
from milk_pipes import Pipeline

UNIT = """
from milk_pipes.unit import Output, Trigger, Unit

class Copy(Unit):
    source, result = Trigger(), Output()

    def step(self):
        self.result.write(self.source.data)

Copy.main()
"""
PYMILK_LOOP = """
import sys
from pyMilk.interfacing.shm import SHM
source, result = (SHM(name, symcode=0) for name in sys.argv[1:])
source.get_data(check=True, timeout=0.001)
print(flush=True)
while True:
    result.set_data(source.get_data(check=True, timeout=None, checkSemAndFlush=False))
"""


def hop(pipeline):
    with pipeline.stream("ping") as ping:
        ping.post()
        time.sleep(0.1)
        began = time.perf_counter()
        first = ping.count
        time.sleep(0.5)
        return (time.perf_counter() - began) / (ping.count - first) / 2


def pymilk_hop(pipeline):
    with ExitStack() as stack:
        for names in (["ping", "pong"], ["pong", "ping"]):
            loop = Popen([sys.executable, "-c", PYMILK_LOOP, *names], stdout=PIPE, stderr=DEVNULL)
            stack.enter_context(loop)
            stack.callback(loop.kill)
            while loop.stdout.readline().strip():
                pass
        return hop(pipeline)


def ring(shape):
    """A confdir of two units, each of which copies to the other."""
    text = '[defaults]\nexec = "scripts/copy_unit.py"\n'
    for source, result in (["ping", "pong"], ["pong", "ping"]):
        text += f'[streams.{source}]\nshape = {shape}\ndtype = "float32"\n'
        text += f'[compute_units.{source}.fps]\nsource = "{source}"\nresult = "{result}"\n'
    folder = confdir(text)
    (folder / "scripts").mkdir()
    (folder / "scripts/copy_unit.py").write_text(UNIT)
    return folder


def rows(scale):
    # On two cores a unit may get its answer before it has gone to sleep, which would hide half a hop.
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    height = 32 * scale
    pipeline = Pipeline.up_from(ring([height, 32]))
    ours = []
    theirs = []
    for _ in range(5):
        pipeline.runstart()
        ours.append(hop(pipeline))
        pipeline.runstop()
        if find_spec("pyMilk"):
            theirs.append(pymilk_hop(pipeline))
    job = f"one hop, {height}x32 float32, {ENGINE}"
    median = Result(statistics.median(ours))
    if theirs:
        row(job, median, "a pyMilk loop", Result(statistics.median(theirs)), within=1)
    else:
        row(job, median)
    pipeline.teardown()
