"""Which engine to use, and where its shared memory is."""

import os
from importlib.util import find_spec

from milk_config import MilkPipesError

MILK = "milk"
EMBEDDED = "embedded"
FPS_SUFFIXES = {MILK: ".fps.shm", EMBEDDED: ".efps"}  # milk scans for the first only


def chosen_engine() -> str:
    if name := os.environ.get("MILK_PIPES_ENGINE"):
        if name not in (MILK, EMBEDDED):
            raise MilkPipesError(f"MILK_PIPES_ENGINE must be milk or embedded, not {name!r}")
        return name
    return MILK if os.environ.get("MILK_INSTALLDIR") or find_spec("pyMilk") else EMBEDDED


def shm_folder(engine: str) -> str:
    if folder := os.environ.get("MILK_SHM_DIR"):
        if not os.path.isdir(folder):
            raise MilkPipesError(f"MILK_SHM_DIR is {folder}, which is not a folder")
    elif engine == MILK:
        folder = "/milk/shm"
        if not os.path.isdir(folder):
            raise MilkPipesError("MILK_SHM_DIR is not set, and there is no /milk/shm")
    else:
        folder = f"/dev/shm/milk-pipes-{os.getuid()}"
        os.makedirs(folder, 0o700, exist_ok=True)
        if os.lstat(folder).st_uid != os.getuid():
            raise MilkPipesError(f"{folder} belongs to another user; set MILK_SHM_DIR")
    return os.path.realpath(folder)
