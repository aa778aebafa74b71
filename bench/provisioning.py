"""Finding that a large product is up to date, beside DVC."""

import json
import os

from bench.inputs import confdir
from bench.measure import race, row, run


def rows(scale):
    size = 500 * scale
    make = ["truncate", "-s", f"{size}MB", "big.bin"]
    hook = f'id = "big"\ntype = "command"\ncommand = {json.dumps(make)}\nproduct = "big.bin"'
    folder = confdir(f"[[hooks]]\n{hook}")
    run("milk-pipeinit", "init", folder)
    os.environ |= {"DVC_NO_ANALYTICS": "1", "DVC_SITE_CACHE_DIR": os.path.abspath("dvc-cache")}
    run("dvc", "init", "--no-scm")
    run("dvc", "config", "core.check_update", "false")
    run("dvc", "stage", "add", "-n", "big", "-o", "big.bin", " ".join(make))
    run("dvc", "repro")
    for verb, path, peer in [("consolidate", folder, "repro"), ("drift", "b-rootdir", "status")]:
        ours, theirs = race(11, ["milk-pipeinit", verb, path], ["dvc", peer])
        row(f"`{verb}`, nothing to do, {size:,} MB", ours, f"`dvc {peer}`", theirs, faster=4)

    # Late: what this process holds counts in its commands' peak memory.
    from milk_pipes import consolidate, drift

    calls = {"consolidate": lambda: consolidate(folder), "drift": lambda: drift("b-rootdir")}
    for verb, ours in zip(calls, race(11, *calls.values()), strict=True):
        row(f"`{verb}()`, nothing to do, {size:,} MB", ours)
