"""Where one pipeline lives on this machine."""

from binascii import crc32
from pathlib import Path
from typing import TYPE_CHECKING

from milk_pipes.engine import header
from milk_pipes.engine.choice import chosen_engine, shm_folder
from milk_pipes.engine.engines import Engine, open_engine
from milk_pipes.engine.ledger import state_folder
from milk_pipes.operate.model.applied import Claim
from milk_pipes.operate.records.claim import rundir_of
from milk_pipes.system.flags import pid_that_locks

if TYPE_CHECKING:
    from milk_pipes.engine.raw_stream import RawStream

NO_ROOTDIR = Path("/nonexistent")


def machine_shm_dir() -> Path:
    return Path(shm_folder(chosen_engine()))


class SharedMemory:
    """One MILK_SHM_DIR, which all its pipelines share. Its engines stay open, as pyMilk is slow to load."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._engines: dict[str, Engine] = {}

    def engine(self, claimed: str | None) -> Engine:
        name = claimed or chosen_engine()
        if name not in self._engines:
            self._engines[name] = open_engine(claimed, self.folder)
        return self._engines[name]

    def stream_path(self, stream: str) -> Path:
        return self.folder / f"{stream}{header.SUFFIX}"

    def stream(self, name: str) -> "RawStream | None":
        """None if there is none, or its link dangles. Raises StreamError if it is damaged."""
        from milk_pipes.engine.raw_stream import RawStream  # loads ctypes, which few commands need

        return RawStream(self.stream_path(name)) if self.stream_path(name).exists() else None


class Site:
    def __init__(self, name: str, rootdir: Path, shm: SharedMemory | None = None) -> None:
        self.name = name
        self.rootdir = rootdir
        self.shm = shm or SharedMemory(machine_shm_dir())
        self.shm_dir = self.shm.folder
        self.rundir = rundir_of(self.shm_dir, name)  # goes at teardown
        self.guard_lock = self.rundir / "guard.lock"
        self.state_folder = state_folder(self.shm_dir, name)  # outlives it
        self.aside_folder = self.state_folder / "aside"  # our streams, while links have their names
        self.lock_door = self.state_folder / "interrupt"  # to whatever holds the lock
        self.plan_door = self.state_folder / "interrupt-plan"  # to it, only while it runs a confdir's plan
        #: What our tmux sessions and our workers carry, so that they are known from anyone else's.
        self.mark = f"{name}@{crc32(bytes(self.shm_dir)):x}"

    def neighbour(self, claim: Claim) -> "Site":
        """The site of any pipeline in the same shared memory."""
        return Site(claim.name, claim.rootdir or NO_ROOTDIR, self.shm)

    def guard_pid(self) -> int | None:
        return pid_that_locks(self.guard_lock)

    def engine(self, claim: Claim | None) -> Engine:
        """A deployed pipeline keeps its claim's engine."""
        return self.shm.engine(claim.engine if claim else None)

    def stream_path(self, stream: str) -> Path:
        return self.shm.stream_path(stream)

    def aside_path(self, stream: str) -> Path:
        return self.aside_folder / f"{stream}{header.SUFFIX}"
