"""Where one pipeline lives on this machine."""

from binascii import crc32
from functools import cached_property
from pathlib import Path

from milk_pipes.engine.choice import chosen_engine, shm_folder
from milk_pipes.engine.engines import Engine, open_engine
from milk_pipes.operate.claim import Claim, read_claim, rundir_of


def machine_shm_dir() -> Path:
    return Path(shm_folder(chosen_engine()))


class Site:
    def __init__(self, name: str, rootdir: Path) -> None:
        self.name, self.rootdir = name, rootdir
        self.shm_dir = machine_shm_dir()
        self.rundir = rundir_of(self.shm_dir, name)
        self._engine: Engine | None = None

    def claim(self) -> Claim | None:
        """The claim on this name, whichever rootdir holds it."""
        return read_claim(self.shm_dir, self.name)

    def engine(self, claim: Claim | None) -> Engine:
        """A deployed pipeline keeps its claim's engine."""
        claimed = claim.engine if claim else None
        if not self._engine or self._engine.name != (claimed or chosen_engine()):
            self._engine = open_engine(claimed, self.shm_dir)
        return self._engine

    def fps_name(self, unit: str) -> str:
        return f"{self.name}_{unit}"

    @cached_property
    def tmux_mark(self) -> str:
        """What our tmux sessions carry, so that they are known from anyone else's of the same name."""
        return f"{self.name}@{crc32(bytes(self.shm_dir)):x}"
