"""Looking at a running pipeline beside resolving it, and one edit beside teardown and up."""

import itertools
import os

from bench.inputs import delays
from bench.measure import ENGINE, Job, race, row, run
from milk_pipes import Pipeline


def quick_commands(about):
    def unsettle():
        run("milk-pipes", "set", "u1.delaysec=1", "-p", "b")

    commands = {"state --no-rates": [], "get": ["u1.delaysec"], "set": ["u1.delaysec=0.001"]}
    jobs = [
        Job(["milk-pipes", *name.split(), *words, "-p", "b"], unsettle) for name, words in commands.items()
    ]
    resolve, *results = race(15, ["milk-pipeinit", "resolve", "b-rootdir"], *jobs)
    for name, ours in zip(commands, results, strict=True):
        row(f"`{name}`, {about}", ours, "`resolve`", resolve, within=2)


def one_edit(about, edit, runs):
    again = ["sh", "-c", "milk-pipes teardown -p b && milk-pipes up -p b"]
    ours, theirs = race(runs, Job(["milk-pipes", "apply", "-p", "b"], edit), again)
    row(f"`apply` of one value, {about}", ours, "`teardown`, `up`", theirs, faster=5)


def in_process(about, edit, values):
    pipeline = Pipeline("b")
    calls = {
        "state(rates=False)": lambda: pipeline.state(rates=False),
        "get()": lambda: pipeline.get("u1.delaysec"),
        "set()": lambda: pipeline.set({"u1.delaysec": next(values)}),
        "apply()": Job(pipeline.apply, edit),
    }
    for name, ours in zip(calls, race(9, *calls.values()), strict=True):
        row(f"`{name}`, {about}", ours)
    pipeline.teardown()


def rows(scale):
    count = 30 * scale
    if ENGINE == "milk":  # its conf processes poll, and 150 of them leave a core no time for anything else
        count = min(count, 50 * len(os.sched_getaffinity(0)))
    about = f"{count} units, {ENGINE}"
    folder = delays(count)
    text = (folder / "conf.toml").read_text()
    values = (number / 1e4 for number in itertools.count(20))

    def edit():
        (folder / "conf.toml").write_text(text.replace("0.001", str(next(values)), 1))

    run("milk-pipes", "up", folder)
    quick_commands(about)
    one_edit(about, edit, runs=5 if scale == 1 else 1)
    in_process(about, edit, values)
