"""python -m milk_pipes.guard NAME ROOTDIR [respawn UNIT | crashed SIGNAL]: the guard, and its two errands."""

import os
import resource
import sys
from pathlib import Path

import milk_pipes
from milk_pipes.guard.crash import become_opener_on_a_crash, open_after_a_crash
from milk_pipes.guard.held import HeldMemory
from milk_pipes.guard.watch import Watch
from milk_pipes.operate.host.guard_line import Post
from milk_pipes.operate.host.site import Site, machine_shm_dir


def guard(name: str, rootdir: Path) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # it needs a few for each unit
    site = Site(name, rootdir, HeldMemory(machine_shm_dir()))
    try:
        post = Post(site)
    except BlockingIOError:  # another command has started one too
        return
    become_opener_on_a_crash(site)
    environment = dict(os.environ)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # numpy would start an idle thread for each core
    watch = Watch(site, post, environment)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # which tells whoever started us that we are watching
    watch.run()


def respawn(rootdir: str, unit: str) -> None:
    try:
        milk_pipes.Pipeline(rootdir).respawn(unit)
    except (milk_pipes.MilkPipesError, OSError) as error:
        sys.exit(f"{unit} was not respawned: {error}")
    except KeyboardInterrupt as interrupt:
        sys.exit(f"{unit} was not respawned: interrupted by {interrupt}")


match sys.argv[1:]:
    case [name, rootdir]:
        guard(name, Path(rootdir))
    case [name, rootdir, "crashed", how]:
        open_after_a_crash(Site(name, Path(rootdir)), how)
    case [_, rootdir, "respawn", unit]:
        respawn(rootdir, unit)
    case _:
        sys.exit(__doc__)
