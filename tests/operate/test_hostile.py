"""A hostile night. Each fault ends in the right state or a clear message, and teardown gets back to cold."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from milk_pipes import ConfigError, MilkPipesError, Pipeline, clone, deployed_pipelines, init
from milk_pipes.engine.engines import open_engine
from support import (
    CHAIN,
    INPUT,
    calibration,
    delay,
    edit,
    eventually,
    flows,
    gain,
    is_alive,
    kill,
    pids,
    state,
)

LINKED = CHAIN + '[streams.bench]\nshape = [4, 3]\ndtype = "float32"\n[systemlinkage.sim]\ninput = "bench"\n'


def at_once(*commands):
    started = [
        subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        for argv in commands
    ]
    outputs = [process.communicate()[0] for process in started]
    return sorted(zip((process.returncode for process in started), outputs, strict=True))


def test_two_operators_run_the_same_commands_at_once(machine):
    machine.confdir(LINKED)
    for argv in (["up", "demo-conf", "--link", "sim"], ["runstop", "-p", "demo"], ["runstart", "-p", "demo"]):
        ends = at_once(*[["milk-pipes", *argv]] * 2)
        assert [status for status, _ in ends] == [0, 0], ends
    assert len(machine.commands(":runstart")) == 2
    assert flows(Pipeline("demo"), "bench")
    assert [status for status, _ in at_once(*[["milk-pipes", "teardown", "-p", "demo"]] * 2)] == [0, 0]
    machine.assert_cold()


def test_a_second_caller_is_told_who_holds_the_lock(embedded):
    task = "import sys\ndef hold(pipeline):\n    print('holding', flush=True)\n    sys.stdin.read()\n"
    pipeline = embedded.running(CHAIN + '[plans.slow]\nsteps = ["hold"]', {"scripts/plans.py": task})
    argv = ["milk-pipes", "slow", "-p", "demo"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        assert "holding\n" in iter(holder.stdout.readline, "")
        hurried = {**os.environ, "MILK_PIPES_TIMEOUT": "0.2"}
        refusal = embedded.run("milk-pipes", "apply", "-p", "demo", status=1, env=hurried).stderr
        assert f"pid {holder.pid}" in refusal
        assert "slow -p demo" in refusal
        assert state(pipeline) == "running"
        assert pipeline.get("a.delaysec") == 0.001
        holder.communicate()


def test_pipelines_race_for_one_loop_number(machine):
    names = ["one", "two", "three"]
    for name in names:
        machine.pipeline(INPUT.replace("input", name) + delay("a", name, f"{name}_out"), name=name)
    ends = at_once(*(["milk-pipes", "deploy", "-p", name] for name in names))
    assert [status for status, _ in ends] == [0, 1, 1]
    for _, output in ends[1:]:
        assert "loop_number: 7 is taken by pipeline" in output
    assert sorted(state(Pipeline(name)) for name in names) == ["cold", "cold", "configured"]


def test_a_name_that_another_rootdir_holds(machine):
    first = machine.running(CHAIN)
    second = Pipeline(init("demo-conf", "elsewhere"))
    with pytest.raises(MilkPipesError, match="name demo is taken"):
        second.up()
    second.nuke()
    assert state(first) == "running"
    assert flows(first)


def test_four_pipelines_of_thirty_units(machine):
    for number in range(4):
        confdir = clone("large", machine.folder / f"loop{number}", example=True)
        edit(confdir, '\nname = "large"', f'\nname = "l{number}"')
        edit(confdir, "loop_number = 4", f"loop_number = {number}")
    ends = at_once(*(["milk-pipes", "up", f"loop{number}/large-conf"] for number in range(4)))
    assert [status for status, _ in ends] == [0] * 4, ends
    assert [found.state for found in deployed_pipelines()] == ["running"] * 4
    pipelines = [Pipeline(f"l{number}") for number in range(4)]
    streams = [pipeline.state(rates=False).streams.keys() for pipeline in pipelines]
    assert len(set().union(*streams)) == sum(map(len, streams))
    for pipeline in pipelines:
        assert flows(pipeline, f"{pipeline.name}_camera", f"{pipeline.name}_telemetry11")
        pipeline.teardown(streams=True)
    machine.assert_cold()


def test_the_tmux_server_dies(machine):
    pipeline = machine.running(CHAIN)
    pipeline.set({"a.delaysec": 0.002})
    kill(int(machine.tmux("display-message", "-p", "#{pid}")))
    eventually(lambda: state(pipeline) == "deployed")
    assert pipeline.state(rates=False).units["a"].run == "died: lost with its tmux window"
    pipeline.up()
    assert flows(pipeline)
    assert pipeline.get("a.delaysec") == 0.002
    kill(int(machine.tmux("display-message", "-p", "#{pid}")))
    pipeline.teardown(streams=True)
    machine.assert_cold()
    assert not list(machine.shm.glob("*.im.shm"))


def test_a_unit_that_ignores_signals(embedded):
    pipeline = embedded.running(
        """[compute_units.deaf]\ncommand = ["sh", "-c", "trap '' INT TERM HUP; sleep 600"]"""
    )
    pipeline.teardown()
    embedded.assert_cold()


def test_a_recorded_pid_that_now_belongs_to_something_else(machine):
    pipeline = machine.running(CHAIN)
    kill(old := pids(pipeline)["a"][1])
    eventually(lambda: "SIGKILL" in pipeline.state(rates=False).units["a"].run)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        record = machine.shm / "pipe_rundirs/demo/a.run"
        record.write_text(
            record.read_text().split("\n")[0].replace(f" {old} ", f" {stranger.pid} ", 1) + "\n"
        )
        with open_engine().fps_path("demo_a").open("r+b") as fps:
            head = fps.read()
            assert old.to_bytes(4, "little") in head
            os.pwrite(
                fps.fileno(), head.replace(*(pid.to_bytes(4, "little") for pid in (old, stranger.pid))), 0
            )
        assert pids(pipeline)["a"][1] is None
        pipeline.teardown()
        assert is_alive(stranger.pid)
    machine.assert_cold()


DAMAGED = [
    *(f"pipe_rundirs/demo/{name}" for name in ("claim.toml", "boot_id", "applied.json", "a.run", "b.conf")),
    *("demo_a.*fps*", "middle.im.shm", "bench.im.shm"),
]


@pytest.mark.parametrize("keep", [0, 0.5])
@pytest.mark.parametrize("pattern", DAMAGED)
def test_a_file_in_shared_memory_is_empty_or_cut_short(machine, pattern, keep):
    pipeline = machine.running(LINKED, link="sim")
    pipeline.set({"b.delaysec": 0.002})
    (path,) = machine.shm.glob(pattern)
    os.truncate(path, int(path.stat().st_size * keep))
    machine.run("milk-pipes", "state", "--no-rates", "-p", "demo")
    pipeline.teardown()
    machine.assert_cold()
    pipeline.up("sim")
    pipeline.restore("last")
    assert flows(pipeline, "bench")
    assert pipeline.get("b.delaysec") == 0.002


@pytest.mark.parametrize("name", ["provenance.toml", "conf/conf.toml", ".stamps.json"])
def test_a_file_of_the_rootdir_is_cut_short(embedded, name):
    pipeline = embedded.running(LINKED, link="sim")
    (pipeline.rootdir / name).write_text('{"x = [')
    assert embedded.json("milk-pipes", "state", "--no-rates", "-p", "demo")["state"] == "running"
    Pipeline("demo").teardown()
    embedded.assert_cold()


def test_without_its_record_of_streams_a_pipeline_unlinks_and_deletes_none(machine):
    pipeline = machine.running(LINKED, link="sim")
    (machine.shm / "pipe_state/demo/streams.json").write_text("")
    pipeline.teardown()
    machine.assert_cold()
    assert machine.read("input").shape == (4, 3)
    with pytest.raises(ConfigError, match="not this pipeline's"):
        pipeline.up()


def test_the_claim_is_gone(machine):
    pipeline = machine.running(LINKED, link="sim")
    pipeline.set({"a.procinfo.triggerdelay": 0.5})  # which is not configured
    shutil.rmtree(machine.shm / "pipe_rundirs/demo")
    assert state(pipeline) == "inconsistent"
    with pytest.raises(MilkPipesError, match=r"no claim.*teardown"):
        pipeline.deploy()
    pipeline.teardown()
    machine.assert_cold()
    assert pipeline.snapshots()[-1].values == {"a.procinfo.triggerdelay": 0.5}


def test_the_claim_is_from_an_earlier_boot(machine):
    pipeline = machine.pipeline(CHAIN)
    pipeline.deploy()
    machine.tmux("kill-server")
    (machine.shm / "pipe_rundirs/demo/boot_id").write_text("00000000-0000-0000-0000-000000000000\n")
    with pytest.raises(MilkPipesError, match=r"earlier boot.*teardown"):
        pipeline.up()
    pipeline.teardown()
    machine.assert_cold()
    pipeline.up()
    assert flows(pipeline)


@pytest.mark.parametrize("moved", [True, False])
def test_the_rootdir_was_moved_or_deleted(machine, moved):
    old = machine.running(LINKED, link="sim").rootdir
    Pipeline("demo").set({"a.delaysec": 0.002})
    old.rename("moved") if moved else shutil.rmtree(old)
    pipeline = Pipeline("moved" if moved else "demo", listener=machine.heard)
    found = pipeline.state(rates=False)
    assert found.state == "inconsistent"
    assert "moved or deleted" in found.reasons[0]
    saved = next(action for action in pipeline.teardown() if action.verb == "snapshot")
    machine.assert_cold()
    assert not old.exists()
    pipeline = pipeline if moved else Pipeline(init("demo-conf"))
    pipeline.up("sim")
    pipeline.restore("last" if moved else saved.detail.split()[-1].strip("`"))
    assert pipeline.get("a.delaysec") == 0.002


@contextmanager
def small_disk(folder):
    folder.mkdir(exist_ok=True)
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=8m", "none", folder], capture_output=True
    ).returncode:
        pytest.skip("needs the right to mount a small tmpfs")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder):
    with pytest.raises(OSError, match="No space"):
        (folder / "filler").write_bytes(bytes(9 * 2**20))
    return folder / "filler"


def test_shared_memory_fills(machine):
    with small_disk(machine.shm):
        pipeline = machine.pipeline(LINKED + gain())
        filler = fill(machine.shm)
        with pytest.raises(ConfigError, match="of shared memory"):
            pipeline.up("sim")
        filler.unlink()
        pipeline.up("sim")
        pipeline.set({"amp.loopON": True})
        fill(machine.shm)
        pipeline.set({"amp.loopON": False, "amp.gain": 0.5})
        pipeline.runstop("a")
        fill(machine.shm)  # a C unit frees its process record as it ends
        with pytest.raises(OSError, match="No space left"):
            pipeline.runstart()
        pipeline.teardown()
        machine.assert_cold()
        assert pipeline.snapshots()[-1].values == {"amp.gain": 0.5}


def test_the_disk_fills(machine):
    with small_disk(machine.folder / "disk") as disk:
        text, files = calibration([[1.0]])
        confdir = machine.confdir(CHAIN + text, files)
        filler = fill(disk)
        assert (
            "No space left"
            in machine.run("milk-pipeinit", "init", confdir, "--parent", disk, status=1).stderr
        )
        assert list(disk.iterdir()) == [filler]
        filler.unlink()
        pipeline = Pipeline(init(confdir, disk), listener=machine.heard)
        pipeline.up()
        pipeline.set({"b.delaysec": 0.5})
        fill(disk)
        edit(confdir, "0.001", "0.002")
        with pytest.raises(MilkPipesError, match="No space left"):
            pipeline.apply()
        assert pipeline.get("a.delaysec") == pipeline.config.compute_units["a"].fps["delaysec"] == 0.001
        saved = next(action for action in pipeline.teardown() if action.verb == "snapshot")
        machine.assert_cold()
        filler.unlink()
        pipeline.up()
        pipeline.restore(saved.detail.split()[-1].strip("`"))
        assert pipeline.get("b.delaysec") == 0.5


def test_a_user_who_is_not_root(machine):
    """As root, the commands run as `nobody`, who may read the installation wherever it is."""
    as_user = []
    if os.getuid() == 0:
        reading = [f"--{kind}-caps=+dac_read_search" for kind in ("inh", "ambient")]
        as_user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", *reading]
        if subprocess.run([*as_user, sys.executable, "-c", ""], capture_output=True).returncode:
            pytest.skip("needs the right to become another user")
        for folder in (machine.folder, machine.shm, machine.tmux_dir, machine.confdir(LINKED)):
            os.chown(folder, 65534, 65534)
    machine.confdir(LINKED)
    machine.run(*as_user, "milk-pipes", "up", "demo-conf", "--link", "sim")
    assert machine.json(*as_user, "milk-pipes", "state", "-p", "demo")["state"] == "running"
    assert flows(Pipeline("demo"), "bench")
    machine.run(*as_user, "milk-pipes", "nuke", "--yes", "-p", "demo")
    machine.assert_cold()


def test_restore_works_with_shared_memory_full(embedded):
    with small_disk(embedded.shm):
        pipeline = embedded.running(CHAIN)
        pipeline.set({"a.delaysec": 0.5})
        pipeline.teardown()
        pipeline.up()
        fill(embedded.shm)
        pipeline.restore("last")
        assert pipeline.get("a.delaysec") == 0.5
        pipeline.teardown()
