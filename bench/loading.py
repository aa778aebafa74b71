"""A FITS cube into a new stream, through deploy: its check and its records are timed too."""

import os
import sys
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from astropy.io import fits

from bench.inputs import confdir
from bench.measure import Job, Result, race, row
from milk_pipes import Pipeline, init

THEIRS = Path(os.environ["MILK_SHM_DIR"], "theirs.im.shm")
PYMILK = """
from astropy.io import fits
from pyMilk.interfacing.shm import SHM
SHM("theirs", fits.getdata("b-conf/data/cube.fits").astype("=f4"), symcode=0).close()
"""
PLAIN = """
import numpy
from astropy.io import fits
data = fits.getdata("b-conf/data/cube.fits")
numpy.memmap({path!r}, "float32", "w+", shape=data.shape, order={order!r})[...] = data
"""


def peer_for(axes):
    """The peer's name, its code, and the goal against it."""
    if axes == "milk":
        return "a plain copy", PLAIN.format(path=str(THEIRS), order="C"), {"within": 1.3}
    if find_spec("pyMilk"):
        return "astropy, pyMilk", PYMILK, {"faster": 5}
    return "astropy, numpy", PLAIN.format(path=str(THEIRS), order="F"), {}


def load(shape, axes, runs):
    folder = confdir(f'[streams.cube]\nsource = "cube.fits"\naxes = "{axes}"')
    cube = folder / "data/cube.fits"
    cube.parent.mkdir(exist_ok=True)
    fits.writeto(cube, np.random.default_rng(0).random(shape, "float32"), overwrite=True)
    pipeline = Pipeline(init(folder))
    peer, code, goal = peer_for(axes)

    def clear_ours():
        pipeline.teardown(streams=True)

    def clear_theirs():
        THEIRS.unlink(missing_ok=True)

    with redirect_stdout(None):
        our_call, our_command, their_call, their_script = race(
            runs,
            Job(pipeline.deploy, clear_ours),
            Job(["milk-pipes", "deploy", "-p", "b"], clear_ours),
            Job(lambda: exec(code, {}), clear_theirs),
            Job([sys.executable, "-c", code], clear_theirs),
        )
    about = f"{cube.stat().st_size / 1e6:,.0f} MB of FITS, {axes} axes"
    row(f"`deploy()`, {about}", our_call, peer, their_call, **goal)
    # No peak: a command's would count the stream itself.
    row(
        f"`deploy`, {about}",
        Result(our_command.seconds),
        f"{peer}, as a script",
        Result(their_script.seconds),
    )
    pipeline.nuke()


def rows(scale):
    runs = 7 if scale == 1 else 1
    lengths = [2500, 10_000] if scale == 1 else [25_000]
    for frames in lengths:
        load((frames, 120, 120), "numpy", runs)
    load((256 * scale, 512, 512), "milk", runs)
