"""A unit's output stream: reused when it fits, and never made at someone else's cost."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from milk_config.schema import DTYPES, STREAM_NAME
from milk_pipes.engine import header
from milk_pipes.engine.engines import open_engine
from milk_pipes.engine.header import StreamError
from milk_pipes.engine.ledger import Ledger, file_id, links_in, read_ledger
from milk_pipes.engine.stream import Stream


class OutputStream(Stream):
    """A stream that can be used once `create` has been called."""

    def __init__(self, engine: str, shm_dir: Path, name: str) -> None:
        if not STREAM_NAME.holds(name):
            raise StreamError(f"the output {name!r} is not {STREAM_NAME.what}")
        self.name = name
        self.created = False
        self._engine = engine
        self._path = shm_dir / f"{name}{header.SUFFIX}"

    def create(self, shape: tuple[int, ...], dtype: DTypeLike = "float32") -> None:
        """Make the stream, or take over one of this shape and type so that its readers keep it."""
        shape = tuple(int(size) for size in shape)
        dtype = np.dtype(dtype).name
        wanted = header.describe(shape, dtype)
        if not 1 <= len(shape) <= 3 or min(shape) < 1 or dtype not in DTYPES:
            raise StreamError(f"milk has no stream of {wanted}, as asked for {self.name}")
        found = header.peek(self._path)
        if not found or found.layout != (shape, dtype):
            if obstacle := self._obstacle():
                held = header.describe(*found.layout) if found else "missing or damaged"
                raise StreamError(f"stream {self.name} is {held}, not {wanted}, and {obstacle}")
            self._make_anew(shape, dtype)
        super().__init__(self._path)
        self.created = True

    def _make_anew(self, shape: tuple[int, ...], dtype: str) -> None:
        version = open_engine(self._engine, self._path.parent).stream_version()
        partial = self._path.with_name(f".{self.name}.{os.getpid()}.partial")
        try:
            header.create_file(partial, self.name, header.Header(version, shape, dtype))
            partial.replace(self._path)
        finally:
            partial.unlink(missing_ok=True)

    def _obstacle(self) -> str:
        """Why what has the name now may not be replaced. Outside a pipeline a stream may, as in milk."""
        if self._path.is_symlink():
            return f"it is a link to {self._path.readlink().name}"
        pipeline = os.environ.get("MILK_PIPES_NAME")
        if not pipeline or not self._path.exists():
            return ""
        ledger = read_ledger(self._path.parent, pipeline) or Ledger()
        if not ledger.owns(self.name, file_id(self._path)):
            return f"it is not {pipeline}'s to replace"
        for local, remote in links_in(self._path.parent).items():
            if remote == self.name and ledger.links.get(local) != remote:
                return f"someone else links to it as {local}"
        return ""
