"""The FITS files that streams are loaded from."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from milk_config.model import StreamSpec
from milk_pipes.provision.rootdir import data_path

if TYPE_CHECKING:
    from milk_pipes.engine.fits import Image


def open_source(spec: StreamSpec, folder: Path) -> "AbstractContextManager[Image]":
    """A stream's source, in a confdir or a rootdir."""
    from milk_pipes.engine.fits import open_image  # astropy is slow to load

    assert spec.source
    return open_image(data_path(folder, spec.source), spec.source, spec.axes)
