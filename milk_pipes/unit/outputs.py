"""A unit's output stream: reused when it fits, and never made at someone else's cost."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from milk_config.schema import DTYPES, STREAM_NAME
from milk_pipes.engine import header
from milk_pipes.engine.engines import open_engine
from milk_pipes.engine.header import StreamError
from milk_pipes.engine.ledger import Ledger, links_in
from milk_pipes.engine.stream import Stream


class OutputStream(Stream):
    """A stream that can be used once `create` has been called."""

    def __init__(self, engine: str, shm_dir: Path, name: str) -> None:
        if not STREAM_NAME.holds(name):
            raise StreamError(f"the output {name!r} is not {STREAM_NAME.what}")
        self.name, self.created = name, False
        self._engine, self._path = engine, shm_dir / f"{name}{header.SUFFIX}"

    def create(self, shape: tuple[int, ...], dtype: DTypeLike = "float32") -> None:
        """Make the stream, or take over one of this shape and type so that its readers keep it."""
        wanted = tuple(map(int, shape)), np.dtype(dtype).name
        if not 1 <= len(shape) <= 3 or min(shape) < 1 or wanted[1] not in DTYPES:
            raise StreamError(f"milk has no stream of {header.describe(*wanted)}, as asked for {self.name}")
        found = header.peek(self._path)
        if not found or found.layout != wanted:
            if os.path.lexists(self._path) and (obstacle := self._obstacle()):
                held = header.describe(*found.layout) if found else "missing or damaged"
                raise StreamError(
                    f"stream {self.name} is {held}, not {header.describe(*wanted)}, and {obstacle}"
                )
            version = open_engine(self._engine, self._path.parent).stream_version()
            partial = self._path.with_name(f".{self.name}.{os.getpid()}.partial")
            try:
                header.create_file(partial, self.name, header.Header(version, *wanted))
                partial.replace(self._path)
            finally:
                partial.unlink(missing_ok=True)
        super().__init__(self._path)
        self.created = True

    def _obstacle(self) -> str:
        """Why the existing stream may not be replaced. Outside a pipeline it may, as in milk."""
        if self._path.is_symlink():
            return f"it is a link to {self._path.readlink().name}"
        if pipeline := os.environ.get("MILK_PIPES_NAME"):
            ledger = Ledger(self._path.parent, pipeline)
            if not ledger.owns(self.name, self._path):
                return f"it is not {pipeline}'s to replace"
            for local, remote in links_in(self._path.parent).items():
                if remote == self.name and ledger.links.get(local) != remote:
                    return f"someone else links to it as {local}"
        return ""
