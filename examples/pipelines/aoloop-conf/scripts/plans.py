"""Tasks for the plans in conf.toml. Each is given the pipeline."""

import numpy as np
from astropy.io import fits

AMPLITUDE = 0.5
SETTLING_FRAMES = 3


def measure_response(pipeline):
    """Push and pull each mode, so that the slow turbulence cancels, and invert what the sensor saw."""
    wfs = pipeline.stream(pipeline.get("reconstruct.slopes"))
    dm = pipeline.stream(pipeline.get("integrate.dm"))
    modes = pipeline.stream(pipeline.get("integrate.modes")).read()
    amplitude = min(AMPLITUDE, pipeline.get("integrate.limit"))

    def seen(command):
        dm.write(command)
        settled = wfs.count + SETTLING_FRAMES
        while wfs.count < settled:
            if not wfs.wait():
                raise TimeoutError(f"{wfs.name} gives no frames")
        return wfs.read().ravel()

    with wfs, dm:
        try:
            response = np.array([seen(amplitude * mode) - seen(-amplitude * mode) for mode in modes])
        finally:
            dm.write(np.zeros(dm.shape))
    response /= 2 * amplitude
    fits.writeto(pipeline.rootdir / "work/response.fits", response, overwrite=True)
    fits.writeto(pipeline.rootdir / "work/control.fits", np.linalg.pinv(response).T, overwrite=True)
