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


def load(shape, axes, runs):
    folder = confdir(f'[streams.cube]\nsource = "cube.fits"\naxes = "{axes}"')
    (cube := folder / "data/cube.fits").parent.mkdir(exist_ok=True)
    fits.writeto(cube, np.random.default_rng(0).random(shape, "float32"), overwrite=True)
    pipeline = Pipeline(init(folder))
    if axes == "milk":
        peer, code, goal = "a plain copy", PLAIN.format(path=str(THEIRS), order="C"), {"within": 1.3}
    elif find_spec("pyMilk"):
        peer, code, goal = "astropy, pyMilk", PYMILK, {"faster": 5}
    else:
        peer, code, goal = "astropy, numpy", PLAIN.format(path=str(THEIRS), order="F"), {}
    ours = [pipeline.deploy, ["milk-pipes", "deploy", "-p", "b"]]
    theirs = [lambda: exec(code, {}), [sys.executable, "-c", code]]
    with redirect_stdout(None):
        results = race(
            runs,
            *(Job(work, lambda: pipeline.teardown(streams=True)) for work in ours),
            *(Job(work, lambda: THEIRS.unlink(missing_ok=True)) for work in theirs),
        )
    about = f"{cube.stat().st_size / 1e6:,.0f} MB of FITS, {axes} axes"
    row(f"`deploy()`, {about}", results[0], peer, results[2], **goal)
    # No peak: a command's would count the stream itself.
    row(f"`deploy`, {about}", Result(results[1].seconds), f"{peer}, as a script", Result(results[3].seconds))
    pipeline.nuke()


def rows(scale):
    runs = 7 if scale == 1 else 1
    for frames in [2500, 10_000] if scale == 1 else [25_000]:
        load((frames, 120, 120), "numpy", runs)
    load((256 * scale, 512, 512), "milk", runs)
