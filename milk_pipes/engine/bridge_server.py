"""The child process in which pyMilk runs: it answers pickled requests until its input closes."""

import os
import pickle
from contextlib import closing
from typing import Any

from milk_pipes.engine.params import FpsError, read_state, turn_off, write_values


def _answer(verb: str, folder: str, name: str, values: Any) -> Any:
    os.chdir(folder)  # MILK_SHM_DIR is ".", since pyMilk reads it only once
    if verb == "stream":
        # The parent imports this module too, and must load neither numpy nor pyMilk.
        import numpy
        from pyMilk.interfacing.shm import SHM

        SHM(name, numpy.zeros((2, 3), numpy.float32), symcode=0).close()
        return None
    from milk_pipes.engine.milk_fps import MilkFps  # loads pyMilk

    with closing(MilkFps(".", name)) as fps:
        if verb == "read":
            return read_state(fps)
        if verb == "turn off":
            return turn_off(fps, values)
        write_values(fps, values)
        return None


def serve() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    requests = os.fdopen(0, "rb")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # pyMilk prints
    os.environ |= {"MILK_SHM_DIR": ".", "OPENBLAS_NUM_THREADS": "1"}
    try:
        import milk_pipes.engine.milk_fps  # noqa: F401  (now, while the parent is still busy)
    except ImportError as error:
        pickle.dump(ImportError(str(error)), replies)
        replies.flush()
        requests.read()
        return
    while requests.peek(1):
        for request in pickle.load(requests):
            try:
                reply = _answer(*request)
            except (FpsError, OSError) as error:
                reply = error
            except Exception as error:
                reply = FpsError(f"pyMilk failed on it: {error or type(error).__name__}")
            pickle.dump(reply, replies)
            replies.flush()  # before the next one can end this process


if __name__ == "__main__":
    serve()
    os._exit(0)
