"""make_matrices.py modes|control: the mirror's modes, or a control matrix from a model of the bench."""

import sys

import numpy as np
from astropy.io import fits

ACTUATORS = 12
PUPIL = 24
ORDERS = 10


def modes():
    """Products of cosines, but for piston: one actuator map for each."""
    cosines = np.cos(np.pi * np.outer(np.arange(ORDERS), np.arange(ACTUATORS) + 0.5) / ACTUATORS)
    return np.einsum("ai,bj->abij", cosines, cosines).reshape(-1, ACTUATORS, ACTUATORS)[1:]


def control():
    """The model spreads each actuator evenly over its pixels, smoothed, and takes the slopes of that."""
    distance = (np.arange(PUPIL)[:, None] + 0.5) * ACTUATORS / PUPIL - np.arange(ACTUATORS) - 0.5
    spread = np.exp(-(distance**2))
    spread /= spread.sum(axis=1, keepdims=True)
    shapes = spread @ fits.getdata("modes.fits") @ spread.T
    response = np.zeros((*shapes.shape, 2))
    response[:, :-1, :, 0] = np.diff(shapes, axis=1)
    response[:, :, :-1, 1] = np.diff(shapes, axis=2)
    return np.linalg.pinv(response.reshape(len(shapes), -1)).T


name = sys.argv[1]
make = {"modes": modes, "control": control}[name]
fits.writeto(f"{name}.fits", make().astype(np.float32))
