"""The guard opens a loop when something goes wrong, and leaves a sound one alone."""

import os
import signal
import time

import numpy as np
import pytest

from milk_pipes import MilkPipesError
from milk_pipes.engine.stream import Stream
from rig import (
    FILES,
    by_the_guard,
    close,
    closed,
    guard_of,
    integrator,
    is_closed,
    is_safe,
    linked,
    loop,
    refusal,
    signal_unit,
    trips,
    write_from_outside,
)
from support import CHAIN, delay, edit, eventually, is_alive, kill, pids

STEADY_SECONDS = 1.5  # for it to see a steady rate, on a busy machine too


def test_it_is_there_only_while_it_has_something_to_guard(embedded):
    pipeline = embedded.running(CHAIN)
    assert embedded.json("milk-pipes", "state", "--no-rates", "-p", "demo")["guard"]["pid"] is None
    edit(embedded.folder / "demo-conf", "[compute_units.a]", "[compute_units.a]\nlimits.delaysec = [0, 1]")
    pipeline.apply()
    pid = guard_of(pipeline).pid
    assert is_alive(pid)
    edit(embedded.folder / "demo-conf", "limits.delaysec = [0, 1]", "")
    pipeline.apply()
    eventually(lambda: not is_alive(pid))


def test_a_death_on_the_path_opens_the_loop_and_a_loggers_does_not(machine):
    pipeline = closed(machine, loop(rest=delay("log", "wfs", "logged")))
    assert guard_of(pipeline).pid not in machine.readers("wfs") + machine.readers("dm")
    kill(pids(pipeline)["log"][1])
    eventually(lambda: by_the_guard(pipeline, "died") == ["log: its run process, killed by SIGKILL"])
    assert is_closed(pipeline)
    kill(pids(pipeline)["cam"][1])
    trips(pipeline, "cam has died")
    eventually(lambda: is_safe(machine))
    assert set(machine.json("milk-pipes", "state", "--no-rates", "-p", "demo")["guard"]["trip"]) == {
        "time",
        "why",
    }
    assert "last trip:" in machine.run("milk-pipes", "state", "--no-rates", "-p", "demo").stdout
    assert len(by_the_guard(pipeline, "trip")) == 1
    assert "cam has died" in refusal(pipeline, {"integ.gain": 0.5, "integ.loopON": True})
    assert pipeline.get("integ.gain") == 0.1
    pipeline.runstart("cam")
    assert not is_closed(pipeline)
    close(pipeline)
    pipeline.teardown()
    machine.assert_cold()


def test_a_death_in_a_linked_pipeline_opens_every_loop_on_it(embedded):
    bench, *loops = linked(embedded, "one", "two")
    signal_unit(bench, "cam", signal.SIGINT)
    for each in loops:
        trips(each, "bench/cam")


def test_a_dead_unit_that_is_not_needed_is_accepted_by_runstop(embedded):
    spare = '[compute_units.spare]\ncommand = ["sleep", "200"]\nwrites = ["wfs"]\n'
    pipeline = closed(embedded, loop(rest=spare))
    kill(pids(pipeline)["spare"][1])
    trips(pipeline, "spare")
    assert "spare has died" in refusal(pipeline)
    assert "stop spare: it had died" in map(str, pipeline.runstop("spare"))
    close(pipeline)


def test_the_death_of_the_tmux_server_opens_the_loop(embedded):
    pipeline = closed(embedded)
    embedded.tmux("kill-server")
    trips(pipeline, "has died")
    eventually(lambda: embedded.processes() == [])
    assert is_safe(embedded)


@pytest.mark.parametrize("stall", ["", "guard.stall = 0.7"])
def test_a_stall_opens_the_loop(machine, stall):
    pipeline = closed(machine, loop(stall))
    time.sleep(0 if stall else STEADY_SECONDS)
    pipeline.set({"cam.shutter": True})
    trips(pipeline, f"wfs has stalled: no frame for {0.7 if stall else 1} s")
    assert "wfs has stalled" in refusal(pipeline)
    pipeline.set({"cam.shutter": False})
    with pipeline.stream("wfs") as wfs:
        assert wfs.wait(30)
    close(pipeline)


def test_with_no_stall_limit_a_frozen_sensor_is_borne_with(embedded):
    pipeline = closed(embedded, loop("guard.stall = false"))
    time.sleep(STEADY_SECONDS)
    signal_unit(pipeline, "cam", signal.SIGSTOP)
    time.sleep(2.5)
    assert is_closed(pipeline)


def test_a_frozen_unit_after_the_switch_opens_the_loop(embedded):
    pipeline = closed(embedded, loop(integ='fps.dm = "early"', rest=delay("driver", "early", "dm")))
    signal_unit(pipeline, "driver", signal.SIGSTOP)
    trips(pipeline, "driver is frozen")
    assert "driver is frozen" in refusal(pipeline)


def test_a_trigger_that_is_replaced_opens_the_loop(embedded):
    pipeline = closed(embedded)
    embedded.foreign_stream("wfs")
    trips(pipeline, "integ waits on an old wfs")


def test_a_value_from_outside_is_journalled_and_beyond_its_limit_opens_the_loop(machine):
    pipeline = closed(machine)
    for gain in (0.2, 0.3, 2.0):
        pipeline.set({"integ.gain": gain})
    write_from_outside("demo_integ", size=5)
    eventually(lambda: by_the_guard(pipeline, "changed"))
    assert by_the_guard(pipeline, "changed") == ["integ.size: 1 -> 5, from outside"]
    assert is_closed(pipeline)
    write_from_outside("demo_integ", gain=2.5)
    trips(pipeline, "integ.gain is 2.5, outside its limits [0.0, 2.0]")
    assert "outside its limits" in refusal(pipeline)
    pipeline.set({"integ.gain": 0.5, "integ.loopON": True})
    pipeline.state()
    assert is_closed(pipeline)


def test_a_loop_that_another_tool_closes_is_guarded_too(embedded):
    pipeline = embedded.running(loop(), dict(FILES))
    write_from_outside("demo_integ", loopON=True)
    eventually(lambda: by_the_guard(pipeline, "changed") == ["integ.loopON: false -> true, from outside"])
    kill(pids(pipeline)["cam"][1])
    trips(pipeline, "cam has died")


def test_a_stream_beyond_its_limits_or_with_nan_opens_the_loop(embedded):
    pipeline = closed(embedded, loop(integ="fps.stroke = 3.3").replace("[-4, 4]", "[-3.3, 3.3]"))
    pipeline.state()
    assert is_closed(pipeline)  # although 3.3 is not what a float32 holds
    pipeline.set({"integ.stroke": 5.0})
    trips(pipeline, "outside its limits [-3.3, 3.3]")
    eventually(lambda: is_safe(embedded))
    pipeline.set({"integ.stroke": 3.0})
    close(pipeline)
    with Stream(embedded.path("dm")) as dm:
        eventually(lambda: dm.write(np.full(dm.shape, np.nan)) or not is_closed(pipeline))
    trips(pipeline, "stream dm holds NaN")


def test_a_trip_leaves_another_loop_and_its_mirror_alone(embedded):
    second = integrator('fps.dm = "other"', name="second") + "[streams.other]\nsafe = 0.25\n"
    pipeline = closed(embedded, loop(rest=second))
    close(pipeline, "second")
    kill(pids(pipeline)["integ"][1])
    trips(pipeline, "integ has died")
    assert is_closed(pipeline, "second")
    eventually(lambda: by_the_guard(pipeline, "safe") == ["dm: 0.25"])


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_set_brings_the_guard_back_before_it_closes_a_loop(embedded, monkeypatch, number):
    pipeline = embedded.running(loop(), dict(FILES))
    first = guard_of(pipeline).pid
    os.kill(first, number)
    if number == signal.SIGKILL:
        eventually(
            lambda: (
                "guard: not running" in embedded.run("milk-pipes", "state", "--no-rates", "-p", "demo").stdout
            )
        )
    monkeypatch.setenv("MILK_PIPES_TIMEOUT", "6")
    close(pipeline)
    assert not is_alive(first)
    kill(pids(pipeline)["cam"][1])
    trips(pipeline, "cam has died")


def test_set_does_not_close_a_loop_whose_guard_cannot_start(embedded):
    pipeline = embedded.running(loop(), dict(FILES))
    kill(guard_of(pipeline).pid)
    (socket := embedded.shm / "pipe_rundirs/demo/guard.sock").unlink()
    (socket / "in the way").mkdir(parents=True)
    with pytest.raises(MilkPipesError, match="the guard of demo does not start"):
        pipeline.set({"integ.loopON": True})
    assert not is_closed(pipeline)


def test_a_guard_that_is_told_to_end_opens_the_loop(embedded):
    pipeline = closed(embedded)
    os.kill(guard_of(pipeline).pid, signal.SIGTERM)
    trips(pipeline, "the guard was ended by SIGTERM")


def test_a_unit_is_respawned_three_times_a_minute_and_the_loop_stays_open(machine):
    pipeline = closed(machine, loop(cam="respawn = true"))
    for _ in range(3):
        eventually(lambda: pids(pipeline)["cam"][1])
        pipeline.runstart()  # which waits for the respawn to end
        kill(old := pids(pipeline)["cam"][1])
        eventually(lambda: pids(pipeline)["cam"][1] not in (old, None))
        assert not is_closed(pipeline)
    pipeline.runstart()
    kill(pids(pipeline)["cam"][1])
    eventually(lambda: by_the_guard(pipeline, "respawn"))
    assert "respawned 3 times" in by_the_guard(pipeline, "respawn")[0]
    assert pids(pipeline)["cam"][1] is None
    pipeline.teardown()
    machine.assert_cold()


def test_a_lone_command_is_respawned_but_not_once_it_is_stopped(embedded):
    pipeline = embedded.running('[compute_units.server]\ncommand = ["sleep", "200"]\nrespawn = true')
    kill(old := pids(pipeline)["server"][1])
    eventually(lambda: pids(pipeline)["server"][1] not in (old, None))
    pipeline.runstop()
    eventually(lambda: guard_of(pipeline).pid is None)
    assert pids(pipeline)["server"][1] is None


@pytest.mark.parametrize("cut", ["wfs.im.shm", "demo_cam.efps"])
def test_a_guard_that_crashes_opens_the_loop(embedded, cut):
    pipeline = closed(embedded)
    signal_unit(pipeline, "cam", signal.SIGSTOP)  # or its own crash would come first
    signal_unit(pipeline, "integ", signal.SIGSTOP)
    os.truncate(embedded.shm / cut, 0)
    eventually(lambda: not is_closed(pipeline))
    eventually(lambda: by_the_guard(pipeline, "trip"))
    assert "the guard crashed with SIGBUS" in by_the_guard(pipeline, "trip")[0]


def test_loops_in_cascade_close_together_again(embedded):
    second = integrator('fps = { source = "dm", dm = "other" }', name="second")
    pipeline = embedded.running(loop("guard.stall = 0.6", rest=second), dict(FILES))
    time.sleep(0.7)
    assert "dm has stalled" in refusal(pipeline, {"second.loopON": True})
    pipeline.set({"integ.loopON": True, "second.loopON": True})
    time.sleep(1)
    assert is_closed(pipeline, "second")


def test_a_clocked_loop_lives_on_the_inputs_that_are_fed(embedded):
    clock = "fps.procinfo = { triggermode = 4, triggerdelay = 0.01 }"
    static = '[streams.offset]\nshape = [4, 3]\ndtype = "float32"\n'
    pipeline = closed(embedded, loop(integ=f'{clock}\nreads = ["wfs", "offset"]', rest=static))
    with pipeline.stream("offset") as offset:
        for _ in range(100):
            offset.post()
            time.sleep(0.01)
    time.sleep(1.3)
    assert is_closed(pipeline)
    pipeline.set({"cam.shutter": True})
    trips(pipeline, "wfs has stalled")


def test_nan_that_is_never_posted_is_found_too(embedded):
    pipeline = closed(embedded, loop(rest='[streams.gains]\nshape = [4]\ndtype = "float32"\nlimits = [0, 1]'))
    with pipeline.stream("gains") as gains:
        gains.data[0] = np.nan
    trips(pipeline, "stream gains holds NaN")
