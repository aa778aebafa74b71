"""Making safe never waits, and `set` is not held up by long work."""

import os
import shutil
import signal
import threading

import pytest

from milk_pipes import MilkPipesError, Pipeline, open_all
from milk_pipes.engine.engines import open_engine
from rig import (
    FILES,
    MIRROR,
    SAFE,
    SLOW_HOOK,
    close,
    closed,
    in_background,
    is_closed,
    is_safe,
    linked,
    loop,
)
from support import calibration, delay, edit, eventually, journal, pids, state, verbs

SLOW_START = """
[compute_units.late]
command = ["sh", "-c", "touch ../../start-began; sleep 200"]
autostart = false
ready = { log = "never", timeout = 200 }
"""


def test_open_turns_switches_off_and_leaves_the_safe_frame(machine):
    pipeline = closed(machine)
    pipeline.set({"integ.gain": 0.5})
    assert list(map(str, pipeline.open())) == ["set integ.loopON: true -> false", "safe dm: 0.25"]
    assert not is_closed(pipeline)
    assert is_safe(machine)
    assert pipeline.get("integ.gain") == 0.5
    assert state(pipeline) == "running"
    assert [entry["command"] for entry in journal(pipeline)[-2:]] == ["open", "open"]
    assert verbs(pipeline.open()) == ["safe dm"]
    pipeline.teardown()
    machine.assert_cold()
    assert pipeline.open() == []


@pytest.mark.parametrize("through", ["a slow step", "a later unit"])
def test_a_frame_on_its_way_does_not_land_on_the_safe_frame(embedded, through):
    if through == "a slow step":
        pipeline = closed(embedded, loop(integ="fps.lag = 0.05"))
    else:
        pipeline = closed(embedded, loop(integ='fps.dm = "early"', rest=delay("late", "early", "dm", 0.04)))
    eventually(lambda: not is_safe(embedded))
    pipeline.open()
    pipeline.state()  # which takes half a second
    assert is_safe(embedded)


def test_open_interrupts_a_plan_and_has_the_last_word(machine):
    pipeline = closed(machine)
    with in_background("poke", "-p", "demo", until="poking") as plan:
        assert "interrupt plan" in machine.run("milk-pipes", "open", "-p", "demo").stdout
        assert not is_closed(pipeline)
        assert plan.wait(30) == 130
        assert "Interrupted by `milk-pipes open`" in plan.stderr.read()
    assert (pipeline.rootdir / "work/cleaned").exists()
    assert is_safe(machine)
    assert ("poke", "interrupted") in [(entry["subject"], entry["outcome"]) for entry in journal(pipeline)]


def test_the_cleanup_of_an_interrupted_plan_cannot_close_the_loop_again(embedded):
    pipeline = closed(embedded)
    with in_background("close_again", "-p", "demo", until="poking") as plan:
        pipeline.open()
        assert plan.wait(30) == 130
        assert "integ.loopON is not turned on" in plan.stderr.read()
    assert not is_closed(pipeline)


def test_open_interrupts_a_plan_in_another_thread(embedded):
    task = "import time\ndef spin(pipeline):\n    (pipeline.rootdir / 'spinning').touch()\n"
    task += "    while True:\n        time.sleep(0.01)\n"
    pipeline = embedded.running(
        loop(rest='[plans.spin]\nsteps = ["spin"]'),
        {**FILES, "scripts/plans.py": FILES["scripts/plans.py"] + task},
    )
    ended = []

    def run():
        try:
            pipeline.run_plan("spin")
        except KeyboardInterrupt as interrupt:
            ended.append(str(interrupt))

    (thread := threading.Thread(target=run, daemon=True)).start()
    eventually((pipeline.rootdir / "spinning").exists)
    pipeline.open()
    thread.join(30)
    assert ended == ["`milk-pipes open`"]
    assert verbs(pipeline.restart("integ")) == ["stop integ", "start integ"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_runs_a_tasks_finally_and_stops_the_units_that_the_plan_started(embedded, number):
    helper = '[compute_units.helper]\ncommand = ["sleep", "200"]\nautostart = false\n'
    plan = '[plans.measure]\nsteps = ["RunStart[helper]", "poke"]\n'
    pipeline = embedded.running(loop(rest=helper + plan), dict(FILES))
    with in_background("measure", "-p", "demo", until="poking") as running:
        running.send_signal(number)
        assert running.wait(30) == 130
    assert (embedded.read("dm") == 1).all()
    assert pids(pipeline)["helper"] == (None, None)
    assert journal(pipeline)[-2]["why"] == number.name


@pytest.mark.parametrize("work", ["plan", "hook", "start"])
def test_set_open_and_runstop_do_not_wait_for_long_work(embedded, work):
    pipeline = closed(embedded, loop(rest=SLOW_START))
    if work == "hook":
        edit(embedded.folder / "demo-conf", "[streams.dm]", SLOW_HOOK + "[streams.dm]")
    words = {"plan": ["poke"], "hook": ["apply"], "start": ["runstart", "late"]}[work]
    with in_background(*words, "-p", "demo", until="poking" if work == "plan" else None) as busy:
        if work != "plan":
            eventually((embedded.folder / f"{work}-began").exists)
        pipeline.set({"integ.loopON": False, "integ.size": 2})
        close(pipeline)
        if work != "plan":
            pipeline.open()
            assert not is_closed(pipeline)
            close(pipeline)
        assert busy.poll() is None
        pipeline.runstop()
        assert busy.wait(30) == 130
    assert not embedded.heard.said("does not let go")
    assert not is_closed(pipeline)
    assert is_safe(embedded)
    assert state(pipeline) == "configured"
    assert pipeline.diff() == [("integ.size", 1, 2)]
    assert embedded.commands("sleep 200") == []


@pytest.mark.parametrize("how", ["stubborn", "frozen"])
def test_a_holder_that_does_not_let_go_keeps_nothing_from_being_made_safe(embedded, monkeypatch, how):
    pipeline = closed(embedded)
    with in_background("stubborn", "-p", "demo", until="poking") as plan:
        if how == "frozen":
            plan.send_signal(signal.SIGSTOP)
        pipeline.open()
        assert not is_closed(pipeline)
        assert is_safe(embedded)
        monkeypatch.setenv("MILK_PIPES_TIMEOUT", "2")
        pipeline.teardown()
        assert embedded.heard.said(f"pid {plan.pid}")
    embedded.assert_cold()


@pytest.mark.parametrize("lost", ["rootdir", "configuration", "record", "tmux", "timeout"])
def test_open_needs_little(embedded, monkeypatch, lost):
    pipeline = closed(embedded)
    if lost == "rootdir":
        shutil.rmtree(pipeline.rootdir)
    elif lost == "configuration":
        (pipeline.rootdir / "conf/conf.toml").write_text("[[")
    elif lost == "record":
        (embedded.shm / "pipe_rundirs/demo/applied.json").write_text("{")
    elif lost == "tmux":
        os.kill(int(embedded.tmux("display", "-p", "#{pid}")), signal.SIGSTOP)
    else:
        monkeypatch.setenv("MILK_PIPES_TIMEOUT", "soon")
    server = [each.pid for each in embedded.processes() if each.command.startswith("tmux")]
    try:
        embedded.run("milk-pipes", "open", "-p", "demo")
    finally:
        for pid in server:
            os.kill(pid, signal.SIGCONT)
    assert not is_closed(Pipeline("demo"))
    assert is_safe(embedded)


def test_a_switch_that_cannot_be_reached_is_stopped(machine):
    pipeline = closed(machine, loop("guard.enabled = false"))
    open_engine().fps_path("demo_integ").unlink()
    assert "stop integ: its switch cannot be reached" in map(str, pipeline.open())
    assert pids(pipeline)["integ"][1] is None
    assert is_safe(machine)


def test_open_takes_one_pipeline_and_open_all_every_one(embedded):
    _, one, two = linked(embedded, "one", "two")
    one.open()
    assert (is_closed(one), is_closed(two)) == (False, True)
    assert is_safe(embedded, "channel0")
    assert not is_safe(embedded, "channel1")
    close(one)
    assert verbs(open_all())[:2] == ["set one/integ.loopON", "set two/integ.loopON"]
    assert is_safe(embedded, "channel1")
    assert journal(two)[-2]["subject"] == "integ.loopON"
    close(two)
    assert "open --all" in embedded.run("milk-pipes", "open", status=1).stderr
    embedded.run("milk-pipes", "open", "two")
    assert not is_closed(two)


def test_a_safe_frame_that_does_not_fit_spoils_no_other(embedded):
    text, files = calibration([[1.0, 2.0]])
    text = text.partition("[[dataloads]]")[0] + '[streams.wfs]\nsafe = "flat.fits"\n'
    pipeline = embedded.running(loop(rest=text), {**FILES, **files})
    with pytest.raises(MilkPipesError, match="wfs could not be made safe"):
        pipeline.set({"integ.loopON": True})
    with pipeline.stream("dm") as dm:
        dm.write(dm.data + 1)
    with pytest.raises(MilkPipesError, match="does not fit a stream of 4x3 float32"):
        pipeline.open()
    assert (embedded.read("dm") == SAFE).all()


def test_a_frame_that_is_very_late_is_left_to_the_guard(embedded):
    pipeline = closed(embedded, loop(integ="fps.lag = 1.0"))
    with pipeline.stream("dm") as dm:
        assert dm.wait(30)
        pipeline.open()
        assert embedded.heard.said("integ is still busy")
        count = dm.count
        eventually(lambda: dm.count >= count + 2 and is_safe(embedded))


def test_a_plan_may_open_its_own_loop(embedded):
    task = "def careful(pipeline):\n    pipeline.open()\n    time.sleep(0.1)\n"
    files = {**FILES, "scripts/plans.py": FILES["scripts/plans.py"] + task}
    pipeline = embedded.running(loop(rest='[plans.careful]\nsteps = ["careful"]'), files)
    assert "run       careful" in embedded.run("milk-pipes", "careful", "-p", pipeline.name).stdout


def test_opening_the_mirrors_pipeline_interrupts_a_plan_that_pokes_it_through_a_link(embedded):
    mirror = embedded.running(MIRROR.replace("streams.dm", "streams.channel"), name="mirror", loop=2)
    closed(embedded, loop(rest='[systemlinkage.real]\ndm = "channel"\n'), link="real")
    with in_background("poke", "-p", "demo", until="poking") as plan:
        assert "interrupt demo/plan" in verbs(mirror.open())
        assert plan.wait(30) == 130
    assert is_safe(embedded, "channel")
