"""The two engines, as commands use them."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, closing, suppress
from importlib.util import find_spec
from pathlib import Path

from milk_config import MilkPipesError
from milk_pipes.engine import header
from milk_pipes.engine.choice import EMBEDDED, FPS_SUFFIXES, MILK, chosen_engine, shm_folder
from milk_pipes.engine.embedded_fps import EmbeddedFps
from milk_pipes.engine.params import Fps, FpsError, FpsState, Value, read_state, turn_off, write_values
from milk_pipes.system import files

STATE_FOLDER = "pipe_state"  # in shared memory: what outlives a teardown

Reading = FpsState | FpsError | None  # None if there is no such FPS
TurnedOff = Mapping[str, Value] | Exception  # the switches of an FPS that were on, or why none could be told


def turn_off_each(
    switches: Mapping[str, Sequence[str]], opened: Callable[[str], AbstractContextManager[Fps]]
) -> list[TurnedOff]:
    """`Engine.turn_off`, for an engine that opens each FPS in this process."""
    outcomes: list[TurnedOff] = []
    for fps_name, keys in switches.items():
        try:
            with opened(fps_name) as fps:
                outcomes.append(turn_off(fps, keys))
        except (MilkPipesError, OSError) as error:
            outcomes.append(error)
    return outcomes


class Engine(ABC):
    name: str
    by_default = False  # nobody asked for it: neither the environment nor a claim

    def __init__(self, shm_dir: Path) -> None:
        self.shm_dir = shm_dir

    def fps_path(self, fps_name: str, folder: Path | None = None) -> Path:
        return (folder or self.shm_dir) / f"{fps_name}{FPS_SUFFIXES[self.name]}"

    def stream_path(self, stream: str) -> Path:
        return self.shm_dir / f"{stream}{header.SUFFIX}"

    def read(self, fps_name: str, folder: Path | None = None) -> FpsState | None:
        """None if there is no such FPS. Raises FpsError for one that cannot be read."""
        with suppress(FileNotFoundError):
            if self.fps_path(fps_name, folder).exists():
                return self._read(str(folder or self.shm_dir), fps_name)
        return None

    def read_each(self, fps_names: Sequence[str]) -> list[Reading]:
        """As `read`, but an FpsError takes the place of its FPS."""
        readings: list[Reading] = []
        for fps_name in fps_names:
            try:
                readings.append(self.read(fps_name))
            except FpsError as error:
                readings.append(error)
        return readings

    def environment(self) -> dict[str, str]:
        """What a unit must find in its environment to use this engine."""
        return {"MILK_SHM_DIR": str(self.shm_dir), "MILK_PIPES_ENGINE": self.name}

    @abstractmethod
    def _read(self, folder: str, fps_name: str) -> FpsState: ...

    @abstractmethod
    def write(self, fps_name: str, values: Mapping[str, Value]) -> None:
        """Write every value exactly, or raise FpsError and write none."""

    @abstractmethod
    def turn_off(self, switches: Mapping[str, Sequence[str]]) -> list[TurnedOff]:
        """`params.turn_off`, for each FPS name. It reads no other parameter, and so is quick."""

    @abstractmethod
    def stream_version(self) -> str:
        """The version that a stream's header must carry."""


class EmbeddedEngine(Engine):
    name = EMBEDDED

    def _read(self, folder: str, fps_name: str) -> FpsState:
        with closing(EmbeddedFps(folder, fps_name)) as fps:
            return read_state(fps)

    def write(self, fps_name: str, values: Mapping[str, Value]) -> None:
        with closing(EmbeddedFps(str(self.shm_dir), fps_name)) as fps:
            write_values(fps, values)

    def turn_off(self, switches: Mapping[str, Sequence[str]]) -> list[TurnedOff]:
        return turn_off_each(switches, lambda name: closing(EmbeddedFps(str(self.shm_dir), name)))

    def stream_version(self) -> str:
        return header.VERSION


class MilkEngine(Engine):
    name = MILK

    def __init__(self, shm_dir: Path) -> None:
        from milk_pipes.engine.bridge import open_bridge  # loads pickle, which only this engine needs

        super().__init__(shm_dir)
        self._bridge = open_bridge()

    def _read(self, folder: str, fps_name: str) -> FpsState:
        state: FpsState = self._bridge.call("read", folder, fps_name)
        return state

    def read_each(self, fps_names: Sequence[str]) -> list[Reading]:
        """In one exchange, so that pyMilk reads the next while we take in the last."""
        present = [name for name in fps_names if self.fps_path(name).exists()]
        replies = self._bridge.call_each([("read", str(self.shm_dir), name, None) for name in present])
        readings = {}
        for name, reply in zip(present, replies, strict=True):
            if not isinstance(reply, OSError):
                readings[name] = reply
            elif not isinstance(reply, FileNotFoundError):
                raise reply
        return [readings.get(name) for name in fps_names]

    def write(self, fps_name: str, values: Mapping[str, Value]) -> None:
        self._bridge.call("write", str(self.shm_dir), fps_name, dict(values))

    def turn_off(self, switches: Mapping[str, Sequence[str]]) -> list[TurnedOff]:
        folder = str(self.shm_dir)
        return self._bridge.call_each([("turn off", folder, name, keys) for name, keys in switches.items()])

    def stream_version(self) -> str:
        """Learnt from a stream that pyMilk makes, once for each boot and pyMilk."""
        spec = find_spec("pyMilk")
        installed = os.stat(spec.origin).st_ctime_ns if spec and spec.origin else 0
        known = self.shm_dir / STATE_FOLDER / f".stream-version-{installed}"
        if record := files.read_json(known):
            return str(record["version"])
        version = self._version_of_a_sample()
        with suppress(OSError):
            folder = files.shared_folder(known.parent)
            files.write_atomic(folder / known.name, f'{{"version": "{version}"}}')
        return version

    def _version_of_a_sample(self) -> str:
        import tempfile  # slow to load, and needed once for each boot

        with tempfile.TemporaryDirectory() as folder:
            self._bridge.call("stream", folder, "sample")
            sample = Path(folder, f"sample{header.SUFFIX}")
            made = header.peek(sample)
            if made and made.layout == ((2, 3), "float32") and made.size == sample.stat().st_size:
                return made.version
        raise MilkPipesError("this pyMilk lays its streams out in a way that milk-pipes does not know")


def open_engine(name: str | None = None, shm_dir: Path | None = None) -> Engine:
    """The engine called `name`, or else the one that the environment chooses."""
    chosen = name or chosen_engine()
    folder = shm_dir or Path(shm_folder(chosen))
    engine = MilkEngine(folder) if chosen == MILK else EmbeddedEngine(folder)
    engine.by_default = not (name or os.environ.get("MILK_PIPES_ENGINE"))
    return engine
