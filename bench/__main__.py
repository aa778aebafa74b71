"""Each group runs in a process and a folder of its own, so that none inherits another's memory."""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from bench.measure import HEADING

GROUPS = ("resolving", "provisioning", "deploying", "operating", "guarding", "loading", "hopping")
ON_BOTH_ENGINES = ("deploying", "operating", "guarding", "hopping")


def run(group, engine, scale):
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory(dir="/dev/shm") as shm:
        env = {name: value for name, value in os.environ.items() if name != "TMUX"}
        env |= {
            "MILK_PIPES_ENGINE": engine,
            "MILK_SHM_DIR": shm,
            "MILK_PROC_DIR": shm,
            "TMUX_TMPDIR": folder,
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        }
        start = f"import sys; sys.path[0] = {os.getcwd()!r}; from bench.{group} import rows; rows({scale})"
        try:
            done = subprocess.run([sys.executable, "-c", start], cwd=folder, env=env, stderr=subprocess.PIPE)
            if done.returncode:  # otherwise it holds only the peers' chatter
                raise SystemExit(done.stderr.decode())
        finally:
            subprocess.run(["tmux", "kill-server"], env=env, capture_output=True)


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--usual", action="store_true", help="leave out the runs at ten times the size")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"no group {unknown.pop()}")
    has_milk = find_spec("pyMilk") and shutil.which("milk-fpsexec-mem-streamdelay")
    host = f"{len(os.sched_getaffinity(0))} {platform.machine()} cores, Python {platform.python_version()}"
    print(f"{host}, {'with' if has_milk else 'without'} milk\n\n{HEADING}", flush=True)
    scales = [1] if options.usual else [1, 10]
    for group in options.groups or GROUPS:
        engines = ["embedded", "milk"] if has_milk and group in ON_BOTH_ENGINES else ["embedded"]
        for engine in engines:
            for scale in scales:
                run(group, engine, scale)


main()
