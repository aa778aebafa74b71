"""What is printed, returned and journalled is what happened."""

import json
import os
import signal
import subprocess

import pytest

from milk_pipes import MilkPipesError, Pipeline
from milk_pipes.operate.carry.batches import carrier_of
from milk_pipes.operate.model import changes
from support import CHAIN, GAIN_UNIT, INPUT, delay, edit, eventually, gain, journal, pids, state

BROKEN = {"scripts/gain.py": GAIN_UNIT.replace('print("gain is ready")', 'raise SystemExit("no licence")')}
THREE = INPUT + gain() + delay("after", "scaled", "late") + delay("apart", "input", "copy")


def outcomes(pipeline, *verbs):
    entries = [entry for entry in journal(pipeline) if entry["verb"] in verbs]
    return {f"{entry['verb']} {entry['subject']}": entry["outcome"] for entry in entries}


def test_every_type_of_change_has_a_place_in_the_order_and_a_carrier():
    types = {each for each in vars(changes).values() if hasattr(each, "__dataclass_fields__")}
    types = {each for each in types if issubclass(each, changes.Change)}
    assert types == set(changes.ORDER)
    assert all(callable(carrier_of(object.__new__(each))) for each in types)


def test_a_start_that_fails(machine):
    confdir = machine.confdir(THREE, BROKEN)
    lines = machine.run("milk-pipes", "up", confdir, status=1).stdout.splitlines()
    assert lines[-3:] == ["start     apart", "FAILED    start amp", "SKIPPED   start after"]
    pipeline = Pipeline("demo")
    expected = {"start amp": "failed", "start apart": "done", "start after": "skipped"}
    assert outcomes(pipeline, "start") == expected
    whys = {entry["subject"]: entry["why"] for entry in journal(pipeline) if entry["verb"] == "start"}
    assert "no licence" in whys["amp"]
    assert "amp did not start" in whys["after"]
    assert whys["apart"] == ""


def test_the_json_of_a_command_that_fails_half_way(embedded):
    embedded.pipeline(THREE, BROKEN).deploy()
    found = json.loads(embedded.run("milk-pipes", "runstart", "-p", "demo", "--json", status=1).stdout)
    assert found["actions"] == [{"verb": "start", "subject": "apart", "detail": ""}]
    failures = [(each["verb"], each["subject"], each["outcome"]) for each in found["failures"]]
    assert failures == [("start", "amp", "failed"), ("start", "after", "skipped")]


def test_what_follows_a_failure_is_skipped(embedded):
    pipeline = embedded.running(CHAIN)
    (pipeline.rootdir / "work").rename(pipeline.rootdir / "elsewhere")
    (pipeline.rootdir / "work").touch()
    edit(
        embedded.folder / "demo-conf", "[compute_units.b]", delay("c", "output", "late") + "[compute_units.b]"
    )
    with pytest.raises(OSError, match="work"):
        pipeline.apply()
    found = outcomes(pipeline, "copy", "init", "confstart", "start")
    expected = {
        "copy conf/conf.toml": "done",
        "init c": "failed",
        "confstart c": "skipped",
        "start c": "skipped",
    }
    assert expected.items() <= found.items()


def test_a_teardown_that_fails(machine):
    pipeline = machine.running(
        CHAIN + '[plans.teardown]\nsteps = ["DestroyFPS", "ReleaseRundir"]\non_failure = "best_effort"'
    )
    done = machine.run("milk-pipes", "teardown", "-p", "demo", status=1)
    assert done.stdout.splitlines() == ["FAILED    destroy a, b", "FAILED    release demo"]
    assert set(outcomes(pipeline, "destroy", "release").values()) == {"failed"}
    assert state(pipeline) == "running"


def test_a_stop_that_fails(embedded):
    """As root, the command runs without the right to signal a unit that has become another user's."""
    nobodys = ["setpriv", "--reuid=65534", "sleep", "600"]
    powerless = ["setpriv", "--bounding-set=-kill", "--inh-caps=-kill"]
    if os.getuid() or subprocess.run([*powerless, *nobodys[:-1], "0"], capture_output=True).returncode:
        pytest.skip("needs the right to become another user")
    pipeline = embedded.running(f"{CHAIN}[compute_units.theirs]\ncommand = {json.dumps(nobodys)}")
    done = embedded.run(*powerless, "milk-pipes", "runstop", "-p", "demo", status=1)
    assert done.stdout.splitlines() == ["stop      b, a", "FAILED    stop theirs"]
    assert f"cannot stop theirs (pid {pids(pipeline)['theirs'][1]})" in done.stderr
    assert outcomes(pipeline, "stop") == {"stop a": "done", "stop b": "done", "stop theirs": "failed"}


def test_a_start_that_is_interrupted(embedded):
    slow = GAIN_UNIT.replace('print("gain is ready")', 'print("warming up"); __import__("time").sleep(600)')
    text = 'runstart = ["first", "amp", "last"]\n' + INPUT + gain()
    pipeline = embedded.pipeline(
        text + delay("first", "input", "x") + delay("last", "input", "y"), {"scripts/gain.py": slow}
    )
    pipeline.deploy()
    quiet = subprocess.DEVNULL
    with subprocess.Popen(["milk-pipes", "runstart", "-p", "demo"], stdout=quiet, stderr=quiet) as command:
        eventually(lambda: "warming up" in pipeline.logs("amp"))
        command.send_signal(signal.SIGINT)
    assert command.returncode == 130
    expected = {"start first": "done", "start amp": "interrupted", "start last": "skipped"}
    assert outcomes(pipeline, "start") == expected


def test_a_task_that_fails(embedded):
    files = {"scripts/plans.py": "def stumble(pipeline):\n    raise ValueError('shut')"}
    pipeline = embedded.running(CHAIN + '[plans.mine]\nsteps = ["stumble"]', files)
    assert embedded.run("milk-pipes", "mine", "-p", "demo", status=1).stdout == "FAILED    run stumble\n"
    assert outcomes(pipeline, "run") == {"run stumble": "failed"}


def test_a_hook_that_fails(embedded):
    hook = '[[hooks]]\nid = "{0}"\ntype = "command"\ncommand = ["{1}", "{0}"]\nproduct = "{0}"\n'
    confdir = embedded.confdir(hook.format("good", "touch") + hook.format("bad", "false"))
    assert embedded.run("milk-pipeinit", "consolidate", confdir, status=1).stdout.splitlines() == [
        "run       good: its product good is missing",
        "FAILED    run bad: its product bad is missing",
    ]


def test_a_snapshot_that_fails_keeps_a_value_from_being_overwritten(embedded):
    pipeline = embedded.running(CHAIN)
    pipeline.set({"a.delaysec": 0.5})
    (pipeline.rootdir / "snapshots").rmdir()
    for parent in (pipeline.rootdir, embedded.shm / "pipe_state/demo"):
        (parent / "snapshots").touch()
    edit(embedded.folder / "demo-conf", "0.001", "0.002")
    with pytest.raises(MilkPipesError, match="nothing is overwritten"):
        pipeline.apply()
    assert pipeline.get("a.delaysec") == 0.5
    assert outcomes(pipeline, "snapshot", "set")["snapshot 1 tuned value"] == "failed"
    assert outcomes(pipeline, "set")["set a.delaysec"] == "skipped"
    pipeline.teardown()
    assert embedded.heard.said("a.delaysec = 0.5")
    embedded.assert_cold()


def test_a_resync_is_journalled(embedded):
    pipeline = embedded.pipeline(CHAIN)
    edit(embedded.folder / "demo-conf", "0.001", "0.002")
    pipeline.resync()
    assert outcomes(pipeline, "copy") == {"copy conf/conf.toml": "done"}


def test_a_stop_that_is_interrupted(embedded):
    slow = ["sh", "-c", "trap 'touch asked' INT; while :; do sleep 1; done"]
    text = f'runstart = ["a", "b", "slow"]\n{CHAIN}[compute_units.slow]\ncommand = {json.dumps(slow)}'
    pipeline = embedded.running(text)
    quiet = subprocess.DEVNULL
    with subprocess.Popen(["milk-pipes", "runstop", "-p", "demo"], stdout=quiet, stderr=quiet) as command:
        eventually((pipeline.rootdir / "work/asked").exists)
        command.send_signal(signal.SIGINT)
    assert command.returncode == 130
    assert outcomes(pipeline, "stop") == {
        "stop slow": "interrupted",
        "stop b": "skipped",
        "stop a": "skipped",
    }
