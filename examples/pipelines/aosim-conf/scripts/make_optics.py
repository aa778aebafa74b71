"""make_optics.py screen|influence: the turbulence, or how each actuator bends the mirror."""

import sys

import numpy as np
from astropy.io import fits

PUPIL = 24
ACTUATORS = 12
LENGTH = 512


def screen():
    """A strip of von Karman turbulence that repeats along its length, scaled to an rms of 1 over a pupil."""
    along, across = np.meshgrid(np.fft.fftfreq(LENGTH), np.fft.fftfreq(4 * PUPIL), indexing="ij")
    frequency = np.hypot(along, across)
    amplitude = (frequency**2 + (1 / 100) ** 2) ** (-11 / 12) * np.exp(-((frequency / 0.15) ** 2))
    noise = np.fft.fft2(np.random.default_rng(1).normal(size=frequency.shape))
    strip = np.fft.ifft2(noise * amplitude).real[:, :PUPIL]
    return strip / np.mean([strip[start : start + PUPIL].std() for start in range(0, LENGTH - PUPIL, 8)])


def influence():
    """Along one axis; the mirror is the same along the other."""
    distance = (np.arange(PUPIL)[:, None] + 0.5) * ACTUATORS / PUPIL - (np.arange(ACTUATORS) + 0.5)
    bumps = np.exp(-((distance / 0.9) ** 2))
    return bumps / bumps.sum(axis=1, keepdims=True)


name = sys.argv[1]
make = {"screen": screen, "influence": influence}[name]
fits.writeto(f"{name}.fits", make().astype(np.float32))
