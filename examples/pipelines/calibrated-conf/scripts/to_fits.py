"""to_fits.py TABLE IMAGE [--mask]: write a table of numbers, or where it is not zero, as FITS."""

import sys

import numpy as np
from astropy.io import fits

values = np.loadtxt(sys.argv[1], np.float32, delimiter=",", encoding="utf-8-sig")
fits.writeto(sys.argv[2], (values != 0).astype(np.uint8) if "--mask" in sys.argv else values)
