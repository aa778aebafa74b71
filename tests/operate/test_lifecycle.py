"""From a rootdir to frames flowing, and back to cold."""

import json
import os
import shutil
import sys

import numpy as np
import psutil
import pytest
import tomli

from milk_pipes import ConfigError, MilkPipesError, Pipeline, deployed_pipelines, init
from support import (
    CHAIN,
    GAIN_UNIT,
    INPUT,
    PING_PONG,
    contents,
    delay,
    edit,
    eventually,
    flows,
    gain,
    is_alive,
    kill,
    passes,
    pids,
    state,
    verbs,
    write_confdir,
)


def test_the_minimal_configuration_deploys_links_and_tears_down(machine):
    pipeline = Pipeline(init(write_confdir(machine.folder / "pipelinebasic-conf", PING_PONG, identity="")))
    assert state(pipeline) == "cold"
    pipeline.deploy()
    assert state(pipeline) == "configured"
    assert pipeline.get("delay1.in_name") == pipeline.get("delay1.procinfo.triggersname") == "middle"
    assert sorted(machine.sessions()) == ["basic_delay0", "basic_delay1"]
    assert machine.tmux("list-windows", "-t", "=basic_delay0", "-F", "#W").split() == ["ctrl", "conf", "run"]
    pipeline.link("loopback")
    assert (
        machine.path("input").readlink() == machine.path("output").readlink() == machine.path("source_point")
    )
    pipeline.teardown()
    machine.assert_cold()


def test_each_state_on_the_way_up_and_down(machine):
    plan = '[plans.bare]\nsteps = ["ClaimRundir", "InitFPS", "LoadData"]\naccepts = "cold_or_consistent"\n'
    pipeline = machine.pipeline(CHAIN + plan)
    steps = [
        (lambda: pipeline.run_plan("bare"), "deployed"),
        (pipeline.deploy, "configured"),
        (lambda: pipeline.runstart("a"), "mixed"),
        (pipeline.runstart, "running"),
        (pipeline.runstop, "configured"),
        (pipeline.runstart, "running"),
    ]
    for step, expected in steps:
        step()
        assert state(pipeline) == expected
    assert flows(pipeline)
    assert [(found.name, found.state, found.engine) for found in deployed_pipelines()] == [
        ("demo", "running", machine.engine)
    ]
    assert verbs(pipeline.teardown())[:2] == ["stop b", "stop a"]
    machine.assert_cold()
    assert machine.path("output").exists()
    assert pipeline.teardown() == []


def test_the_claim_is_in_milks_form(machine):
    pipeline = machine.pipeline(CHAIN)
    pipeline.deploy()
    rundir = machine.shm / "pipe_rundirs/demo"
    claim = tomli.loads((rundir / "claim.toml").read_text())
    assert (claim["name"], claim["loop_number"], claim["rootdir"]) == ("demo", 7, str(pipeline.rootdir))
    assert claim.keys() >= {"deployed", "user", "pid", "engine"}
    assert (rundir / "boot_id").read_text()


def test_a_second_deploy_or_up_changes_nothing(machine):
    pipeline = machine.running(CHAIN)
    pipeline.set({"a.delaysec": 0.002})
    frame, _ = passes(pipeline)
    before, files = pids(pipeline), contents(pipeline.rootdir)
    assert pipeline.deploy() == pipeline.up() == []
    assert (pids(pipeline), contents(pipeline.rootdir)) == (before, files)
    assert pipeline.get("a.delaysec") == 0.002
    assert np.array_equal(machine.read("input"), frame)


def test_a_dry_run_lists_what_deploy_then_does(machine):
    pipeline = machine.pipeline(CHAIN)
    planned = pipeline.deploy(dry_run=True)
    machine.assert_cold()
    assert not machine.path("input").exists()
    assert pipeline.deploy() == planned != []


def test_deploy_restarts_only_a_dead_conf_process(machine):
    pipeline = machine.running(CHAIN)
    before = pids(pipeline)
    kill(before["a"][0])
    assert state(pipeline) == "mixed"
    assert verbs(pipeline.deploy()) == ["confstart a"]
    assert pids(pipeline)["b"] == before["b"]
    assert pids(pipeline)["a"][1] == before["a"][1]


def test_every_mistake_is_told_at_once_and_nothing_is_done(machine):
    text = CHAIN + delay("c", "input", "x", fps="delaysek = 1") + '[compute_units.d]\nexec = "no-such-unit"'
    pipeline = machine.pipeline(text)
    with pytest.raises(ConfigError) as caught:
        pipeline.deploy()
    assert [problem.key for problem in caught.value.problems] == [
        "compute_units.c.fps.delaysek",
        "compute_units.d.exec",
    ]
    machine.assert_cold()
    assert not machine.path("input").exists()


def test_a_unit_that_dies_at_start_is_named_with_its_output(machine):
    unit = GAIN_UNIT.replace('print("gain is ready")', 'raise SystemExit("no licence for the mirror")')
    text = INPUT + gain() + delay("after", "scaled", "late") + delay("apart", "input", "copy")
    pipeline = machine.pipeline(text, {"scripts/gain.py": unit})
    with pytest.raises(MilkPipesError, match=r"(?s)amp ended .*status 1.*no licence.*after was not started"):
        pipeline.up()
    assert [name for name, (_, run) in pids(pipeline).items() if run] == ["apart"]
    pipeline.teardown()
    assert "no licence for the mirror" in pipeline.logs("amp")


def test_a_unit_without_its_input_is_not_called_started(machine):
    text = CHAIN.replace('in_name = "middle"', 'in_name = "absent"').replace("{.fps.in_name}", "input")
    pipeline = machine.pipeline(text)
    with pytest.raises(MilkPipesError, match="b ended as it started"):
        pipeline.up()


def test_a_trigger_stream_that_never_comes(machine, monkeypatch):
    pipeline = machine.pipeline(delay("a", "camera", "late"))
    pipeline.deploy()
    assert machine.heard.said("nothing provides the trigger stream camera")
    with monkeypatch.context() as patch, pytest.raises(MilkPipesError, match=r"a was not started.*camera"):
        patch.setenv("MILK_PIPES_TIMEOUT", "0.5")
        pipeline.runstart()
    machine.foreign_stream("camera")
    pipeline.runstart()
    assert flows(pipeline, "camera", "late")


def test_writers_start_before_their_readers_whatever_the_order_in_the_file(machine):
    pipeline = machine.running(INPUT + delay("last", "middle", "output") + delay("first", "input", "middle"))
    assert flows(pipeline)
    assert verbs(pipeline.runstop()) == ["stop last", "stop first"]


def test_runstart_autostart_and_enabled(machine):
    units = [delay(name, "input", f"from_{name}") for name in "abc"]
    units += [
        delay("poke", "input", "p", more="autostart = false"),
        delay("off", "x", "y", more="enabled = false"),
    ]
    pipeline = machine.running('runstart = ["c", "a"]\n' + INPUT + "".join(units))
    found = pids(pipeline)
    assert [name for name, (_, run) in found.items() if not run] == ["b", "poke"]
    assert "off" not in found
    assert psutil.Process(found["c"][1]).create_time() <= psutil.Process(found["a"][1]).create_time()
    assert state(pipeline) == "running"
    pipeline.runstart("poke")
    assert verbs(pipeline.runstop()) == ["stop poke", "stop a", "stop c"]


def test_a_unit_that_runs_once_is_finished_and_not_dead(machine):
    pipeline = machine.running(INPUT + gain(fps="procinfo.enabled = false\noffset = 2"))
    eventually(lambda: pipeline.state(rates=False).units["amp"].run == "finished")
    assert machine.read("scaled").tolist() == [[2] * 3] * 4


def test_an_unconfigured_triggersname_follows_the_trigger_parameter(machine):
    pipeline = machine.running(INPUT.replace("input", "camera") + gain(fps='source = "camera"'))
    assert pipeline.get("amp.procinfo.triggersname") == "camera"
    assert flows(pipeline, "camera", "scaled")


def test_teardown_keeps_the_sessions_unless_configured_and_deploy_reuses_them(machine):
    confdir = machine.confdir(CHAIN)
    edit(confdir, "teardown_kill_tmux = true", "")
    pipeline = Pipeline.up_from(confdir)
    workers = [pid for pair in pids(pipeline).values() for pid in pair]
    pipeline.teardown()
    assert not any(map(is_alive, workers))
    assert state(pipeline) == "cold"
    assert sorted(machine.sessions()) == ["demo_a", "demo_b"]
    pipeline.up()
    assert flows(pipeline)
    assert machine.tmux("list-windows", "-t", "=demo_a", "-F", "#W").split() == ["ctrl", "conf", "run"]
    pipeline.nuke()
    machine.assert_cold()
    assert not pipeline.rootdir.exists()
    assert not list(machine.shm.glob("*.im.shm"))
    assert (confdir / "conf.toml").exists()


def test_up_refuses_a_changed_or_another_confdir(machine):
    confdir = machine.confdir(CHAIN)
    pipeline = Pipeline.up_from(confdir)
    other = write_confdir(machine.folder / "other-conf", CHAIN)
    with pytest.raises(MilkPipesError, match=r"another confdir.*apply"):
        Pipeline.up_from(other)
    edit(confdir, "0.001", "0.002")
    with pytest.raises(MilkPipesError, match=r"has changed.*conf/conf.toml.*apply"):
        Pipeline.up_from(confdir)
    assert pipeline.get("a.delaysec") == 0.001


def test_up_works_once_a_refused_confdir_is_mended(embedded):
    confdir = embedded.confdir(CHAIN.replace("naive_mode", "naive"))
    with pytest.raises(ConfigError, match="naive_mode"):
        Pipeline.up_from(confdir)
    edit(confdir, "naive", "naive_mode")
    assert flows(Pipeline.up_from(confdir))


def test_a_pipeline_is_found_by_path_by_name_or_from_inside(embedded, monkeypatch):
    rootdir = embedded.running(CHAIN).rootdir
    assert Pipeline("demo").rootdir == Pipeline("demo-rootdir").rootdir == rootdir
    monkeypatch.chdir(rootdir)
    assert Pipeline().rootdir == Pipeline("demo").rootdir == rootdir
    with pytest.raises(MilkPipesError, match="did you mean demo"):
        Pipeline("demoo")


def test_the_live_system_reads_only_the_rootdir(embedded):
    pipeline = embedded.pipeline(INPUT + gain())
    shutil.rmtree(embedded.folder / "demo-conf")
    pipeline.up()
    assert flows(pipeline, result="scaled")
    assert psutil.Process(pids(pipeline)["amp"][1]).cwd() == str(pipeline.rootdir / "work")


def test_each_change_is_in_the_journal(embedded):
    pipeline = embedded.pipeline(CHAIN)
    done = [*pipeline.up(), *pipeline.set({"a.delaysec": 0.5}), *pipeline.teardown()]
    entries = list(map(json.loads, (pipeline.rootdir / "logs/journal.jsonl").read_text().splitlines()))
    assert [(entry["verb"], entry["subject"], entry["detail"]) for entry in entries] == done
    assert all(entry["time"].endswith("Z") for entry in entries)
    assert all(entry["user"] for entry in entries)


def test_a_deployed_pipeline_keeps_its_engine(milk, monkeypatch):
    pipeline = milk.running(CHAIN)
    monkeypatch.setenv("MILK_PIPES_ENGINE", "embedded")
    assert Pipeline("demo").state(rates=False).engine == "milk"
    with pytest.raises(ConfigError, match="holds milk's FPS files"):
        milk.pipeline(INPUT.replace("input", "other"), name="other", loop=8).deploy()
    Pipeline("demo").teardown()
    assert state(pipeline) == "cold"


def test_a_real_executable_without_pymilk_is_an_error(embedded):
    (tools := embedded.folder / "bin").mkdir()
    (tools / "milk-fpsexec-mem-streamdelay").symlink_to("/bin/true")
    env = {
        name: value for name, value in os.environ.items() if name not in ("MILK_PIPES_ENGINE", "PYTHONPATH")
    }
    env["PATH"] = f"{tools}:{os.path.dirname(sys.executable)}:/usr/bin:/bin"
    done = embedded.run("milk-pipes", "up", embedded.confdir(CHAIN), status=1, env=env)
    assert "is a real milk executable" in done.stderr
    assert "pyMilk" in done.stderr


def test_a_unit_that_dies_of_its_first_step_is_not_called_started(machine):
    unit = GAIN_UNIT.replace("* self.gain", "* self.gian")
    with pytest.raises(MilkPipesError, match=r"(?s)amp ended as it started.*gian"):
        machine.running(INPUT + gain(fps="procinfo.triggermode = 0"), {"scripts/gain.py": unit})


def test_teardown_typed_in_one_of_the_pipelines_own_windows(machine):
    pipeline = machine.running(CHAIN)
    machine.tmux("send-keys", "-t", "=demo_a:=ctrl", "milk-pipes teardown -p ..", "Enter")
    eventually(lambda: state(pipeline) == "cold")
    machine.assert_cold()
