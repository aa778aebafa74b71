"""Only `set` closes a loop: no stop, start or deploy gets round that, in any pipeline."""

import signal
from contextlib import suppress

import pytest

from milk_pipes import ConfigError, MilkPipesError, Pipeline
from rig import (
    FILES,
    INTEGRATOR_UNIT,
    camera,
    client,
    close,
    closed,
    in_background,
    is_closed,
    is_safe,
    linked,
    loop,
    refusal,
    signal_unit,
    trips,
)
from support import INPUT, delay, edit, eventually, flows, journal, kill, pids, state, verbs

UNGUARDED = "guard.enabled = false"
LOGGER = delay("log", "wfs", "logged")


@pytest.mark.parametrize("on_by", ["configuration", "default"])
def test_a_switch_that_is_configured_on_is_left_off(machine, on_by):
    files = dict(FILES)
    if on_by == "default":
        files["scripts/integrator.py"] = INTEGRATOR_UNIT.replace("Parameter(False)", "Parameter(True)")
    pipeline = machine.running(loop(integ="fps.loopON = true" if on_by == "configuration" else ""), files)
    assert not is_closed(pipeline)
    assert machine.heard.said("integ.loopON is a switch")
    assert pipeline.diff() == []
    assert not (pipeline.rootdir / "work/started-closed").exists()


def test_with_no_switches_it_is_an_ordinary_parameter(embedded):
    pipeline = embedded.running(loop(integ="fps.loopON = true\nswitches = []"), dict(FILES))
    pipeline.restart("cam")
    assert is_closed(pipeline)
    edit(embedded.folder / "demo-conf", "switches = []", "")
    pipeline.apply()
    assert not is_closed(pipeline)


def test_every_stop_and_start_on_the_path_opens_the_loop_and_a_loggers_does_not(machine):
    text = loop(UNGUARDED, integ='fps.dm = "early"', rest=delay("driver", "early", "dm") + LOGGER)
    pipeline = closed(machine, text)
    assert verbs(pipeline.restart("log")) == ["stop log", "start log"]
    assert is_closed(pipeline)
    for unit in ("cam", "integ", "driver"):
        close(pipeline)
        assert str(pipeline.restart(unit)[0]) == f"set integ.loopON: true -> false, before {unit} stops"
        assert is_safe(machine)
        close(pipeline)
        kill(pids(pipeline)[unit][1])
        assert str(pipeline.runstart(unit)[0]) == f"set integ.loopON: true -> false, before {unit} starts"
    assert not (pipeline.rootdir / "work/started-closed").exists()


def test_a_switch_set_before_the_first_start_is_turned_off_by_it(embedded):
    pipeline = embedded.pipeline(loop(), dict(FILES))
    pipeline.deploy()
    pipeline.set({"integ.loopON": True})
    assert embedded.heard.said("integ is stopped")
    pipeline.runstart()
    assert not is_closed(pipeline)
    assert not (pipeline.rootdir / "work/started-closed").exists()


def test_apply_opens_the_loop_as_its_dry_run_says(embedded):
    pipeline = closed(embedded)
    edit(embedded.folder / "demo-conf/scripts/camera.py", "np.ones", "2 * np.ones")
    foretold = [action for action in pipeline.apply(dry_run=True, restart=True) if action.verb != "restart"]
    assert is_closed(pipeline)
    assert "set integ.loopON" in verbs(foretold)
    assert pipeline.apply(restart=True) == foretold
    assert not is_closed(pipeline)


def test_set_does_not_close_a_loop_while_a_unit_on_its_path_is_starting(embedded):
    slow = 'command = ["sh", "-c", "touch began; sleep 200"]\nwrites = ["wfs"]\nautostart = false\n'
    pipeline = closed(embedded, loop(rest=f'[compute_units.slow]\n{slow}ready.log = "never"\n'))
    with in_background("runstart", "slow", "-p", "demo"):
        eventually((pipeline.rootdir / "work/began").exists)
        assert "slow is being stopped or started" in refusal(pipeline)
        pipeline.set({"integ.gain": 0.5})


@pytest.mark.parametrize("command", ["teardown", "runstop"])
def test_taking_the_mirrors_pipeline_down_opens_each_loop_that_is_linked_to_it(machine, command):
    bench, *loops = linked(machine, "one", "two")
    done = getattr(bench, command)()
    assert verbs(done)[:2] == ["set one/integ.loopON", "set two/integ.loopON"]
    for number, each in enumerate(loops):
        assert not is_closed(each)
        assert is_safe(machine, f"channel{number}")
        assert (command, "integ.loopON") in [(entry["command"], entry["subject"]) for entry in journal(each)]


def test_a_pipeline_that_only_provides_the_mirror_counts_too(embedded):
    mirror = embedded.running('[streams.channel]\nshape = [4, 3]\ndtype = "float32"', name="mirror", loop=2)
    text = loop(rest='[systemlinkage.real]\ndm = "channel"\n')
    pipeline = closed(embedded, text, link="real")
    mirror.teardown()
    assert not is_closed(pipeline)
    assert is_safe(embedded, "channel")
    mirror.up()
    assert (embedded.read("channel") == 0).all()


@pytest.mark.parametrize("autostart", ["true", "false"])
def test_two_loops_may_read_one_stream_and_not_write_one(embedded, autostart):
    _, one = linked(embedded, "one")
    two = embedded.pipeline(
        f"defaults.autostart = {autostart}\n" + client("two", "channel0"), dict(FILES), name="two", loop=3
    )
    with pytest.raises(ConfigError, match="integ of pipeline one writes channel0 too"):
        two.up("sim")
    assert state(two) == "cold"
    two.deploy()
    with pytest.raises(ConfigError, match="two loops must not drive one stream"):
        two.link("sim")
    assert is_closed(one)


def test_a_forgotten_linkage_is_refused_before_anything_runs(machine):
    text = (
        delay("a", "input", "output")
        + '[systemlinkage.sim]\ninput = "x"\n[systemlinkage.real]\ninput = "y"\n'
    )
    confdir = machine.confdir(text + delay("b", "output", "late"))
    with pytest.raises(ConfigError, match=r"up --link sim\|real"):
        Pipeline.up_from(confdir)
    machine.assert_cold()
    pipeline = machine.pipeline(text)
    pipeline.deploy()
    with pytest.raises(ConfigError, match=r"up --link sim\|real"):
        pipeline.runstart()
    assert state(pipeline) == "configured"


def test_a_cold_deploy_does_not_keep_last_nights_command(machine):
    pipeline = machine.running(INPUT + delay("a", "input", "output"))
    assert flows(pipeline)
    pipeline.up()
    assert machine.read("input").any()
    pipeline.teardown()
    pipeline.up()
    assert not machine.read("input").any()


def test_state_shows_a_unit_that_is_frozen_or_clocked_and_silent(embedded):
    pipeline = embedded.running(loop(), dict(FILES))
    assert pipeline.state().units["cam"].warnings == []
    pipeline.set({"cam.shutter": True})
    assert pipeline.state().units["cam"].warnings == ["is clocked, and silent: wfs does not advance"]
    signal_unit(pipeline, "cam", signal.SIGSTOP)
    eventually(
        lambda: "cam: is frozen" in embedded.run("milk-pipes", "state", "--no-rates", "-p", "demo").stdout
    )


def test_the_path_is_by_the_streams_that_a_unit_started_with(embedded):
    second = camera(frames="wfs2").replace("units.cam]", "units.cam2]")
    pipeline = embedded.running(loop("guard.stall = 2", rest=second), dict(FILES))
    pipeline.set({"integ.source": "wfs2"})
    pipeline.restart("integ")
    close(pipeline)
    pipeline.set({"integ.source": "wfs"})
    assert "set integ.loopON" in verbs(pipeline.restart("cam2"))
    close(pipeline)
    pipeline.set({"cam2.shutter": True})
    trips(pipeline, "wfs2 has stalled")


def test_a_start_that_waits_for_a_unit_off_the_path_does_not_keep_the_loop_open(embedded):
    slow = '[compute_units.slow]\ncommand = ["sleep", "200"]\nready = { log = "never", timeout = 200 }\n'
    pipeline = embedded.pipeline(loop(rest=slow), dict(FILES))

    def closes():
        with suppress(MilkPipesError):
            return state(pipeline) == "running" and pipeline.set({"integ.loopON": True})

    with in_background("up", "-p", "demo") as up:
        eventually(closes, 60)
        assert up.poll() is None
