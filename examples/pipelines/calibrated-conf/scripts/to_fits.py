"""to_fits.py TABLE IMAGE [--mask]: write a table of numbers, or where it is not zero, as FITS."""

import sys

import numpy as np
from astropy.io import fits

values = np.loadtxt(sys.argv[1], np.float32, delimiter=",", comments=None, encoding="utf-8-sig")
if not values.size or not np.isfinite(values).all():
    sys.exit(f"{sys.argv[1]} is empty, or holds a value that is not a finite number")
if "--mask" in sys.argv:
    values = (values != 0).astype(np.uint8)
fits.writeto(sys.argv[2], values)
