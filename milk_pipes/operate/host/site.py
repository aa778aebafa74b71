"""Where one pipeline lives on this machine."""

from binascii import crc32
from pathlib import Path

from milk_pipes.engine import header
from milk_pipes.engine.choice import chosen_engine, shm_folder
from milk_pipes.engine.engines import Engine, open_engine
from milk_pipes.engine.ledger import state_folder
from milk_pipes.operate.model.applied import Claim
from milk_pipes.operate.records.claim import rundir_of


def machine_shm_dir() -> Path:
    return Path(shm_folder(chosen_engine()))


class Site:
    def __init__(self, name: str, rootdir: Path) -> None:
        self.name = name
        self.rootdir = rootdir
        self.shm_dir = machine_shm_dir()
        self.rundir = rundir_of(self.shm_dir, name)  # goes at teardown
        self.state_folder = state_folder(self.shm_dir, name)  # outlives it
        self.aside_folder = self.state_folder / "aside"  # our streams, while links have their names
        #: What our tmux sessions carry, so that they are known from anyone else's of the same name.
        self.tmux_mark = f"{name}@{crc32(bytes(self.shm_dir)):x}"
        self._engine: Engine | None = None

    def engine(self, claim: Claim | None) -> Engine:
        """A deployed pipeline keeps its claim's engine. It stays open, as pyMilk is slow to load."""
        claimed = claim.engine if claim else None
        if not self._engine or self._engine.name != (claimed or chosen_engine()):
            self._engine = open_engine(claimed, self.shm_dir)
        return self._engine

    def stream_path(self, stream: str) -> Path:
        return self.shm_dir / f"{stream}{header.SUFFIX}"

    def aside_path(self, stream: str) -> Path:
        return self.aside_folder / f"{stream}{header.SUFFIX}"
