"""A FITS cube into a new stream, through `Pipeline.deploy()`: its check and its records are timed too."""

import mmap
import os
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from astropy.io import fits

from bench.inputs import confdir
from bench.measure import Job, race, row
from milk_pipes import Pipeline, init

THEIRS = Path(os.environ["MILK_SHM_DIR"], "theirs.im.shm")


def with_pymilk(path):
    from pyMilk.interfacing.shm import SHM

    with redirect_stdout(None):
        SHM("theirs", fits.getdata(path).astype("=f4"), symcode=0).close()


def plain_copy(path, order):
    """What astropy reads, assigned to a new mapping."""
    data = fits.getdata(path)
    with THEIRS.open("w+b") as file:
        file.truncate(data.nbytes)
        np.ndarray(data.shape, "float32", mmap.mmap(file.fileno(), 0), order=order)[...] = data


def load(shape, axes, runs):
    folder = confdir(f'[streams.cube]\nsource = "cube.fits"\naxes = "{axes}"')
    (folder / "data").mkdir(exist_ok=True)
    fits.writeto(folder / "data/cube.fits", np.random.default_rng(0).random(shape, "float32"), overwrite=True)
    pipeline = Pipeline(init(folder))
    path = pipeline.rootdir / "initdata/cube.fits"
    if axes == "milk":
        peer, work, goal = "a plain copy", lambda: plain_copy(path, "C"), {"within": 1.3}
    elif find_spec("pyMilk"):
        peer, work, goal = "astropy, pyMilk", lambda: with_pymilk(path), {"faster": 5}
    else:
        peer, work, goal = "astropy, numpy", lambda: plain_copy(path, "F"), {}
    ours, theirs = race(
        runs,
        Job(pipeline.deploy, lambda: pipeline.teardown(streams=True)),
        Job(work, lambda: THEIRS.unlink(missing_ok=True)),
    )
    row(f"load {path.stat().st_size / 1e6:,.0f} MB, {axes} axes", ours, peer, theirs, **goal)
    pipeline.nuke()


def rows(scale):
    runs = 7 if scale == 1 else 1
    for frames in [2500, 10_000] if scale == 1 else [25_000]:
        load((frames, 120, 120), "numpy", runs)
    load((256 * scale, 512, 512), "milk", runs)
