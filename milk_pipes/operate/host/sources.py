"""The FITS files that streams are loaded from."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from milk_pipes.provision.rootdir import data_path

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from milk_pipes.engine.fits import Image


def open_source(source: str, axes: str, folder: Path) -> "AbstractContextManager[Image]":
    """A product, in a confdir or a rootdir."""
    from milk_pipes.engine.fits import open_image  # astropy is slow to load

    return open_image(data_path(folder, source), source, axes)


def read_source(source: str, axes: str, folder: Path, dtype: str | None = None) -> "NDArray[Any]":
    """The same, as a stream would hold it."""
    import numpy as np  # slow to load

    with open_source(source, axes, folder) as image:
        frame = np.empty(image.shape, dtype or image.dtype, order="F")
        image.copy_into(frame, lambda done, total: None)
    return frame
