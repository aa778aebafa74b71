import os
import sys

import numpy as np
import psutil
import pytest

from milk_pipes import MilkPipesError
from support import DELAY, GAIN_UNIT, INPUT, delay, eventually, flows, gain, passes, pids


def test_the_command_line_is_milks(machine):
    (script := machine.folder / "gain.py").write_text(GAIN_UNIT)
    unit = [sys.executable, script]
    rows = machine.run(*unit, "-hm").stdout.partition("Parameters:\n")[2].split("\n")
    assert rows[0].split() == ["Idx", "Keyword", "Type", "Default", "Description"]
    assert rows[2].split() == ["0", "source", "STREAMNAME", "input", "[TRIGGER]"]
    assert "no FPS" in machine.run(*unit, "n:runstart", status=1).stderr
    machine.run(*unit, "-procinfo", "n:fpsinit")
    machine.run(*unit, "-n", "n", "set", "cam", ".gain=0.5", ".loopON=ON")
    machine.run(*unit, "n:set", ".gain=high", status=2)
    machine.run(*unit, "n:fpsinit")
    listed = machine.run(*unit, "n:fps").stdout
    assert all(line in listed for line in ("source = 'cam'", "gain = 0.5", "loopON = True"))
    assert "stream cam does not exist" in machine.run(*unit, "n:runstart", status=1).stderr
    machine.run(*unit, "n:dance", status=1)


def test_a_unit_sees_live_changes_and_sleeps_between_frames(machine):
    cpu = min(os.sched_getaffinity(0))
    pipeline = machine.running(INPUT + gain(fps=f'gain = 2.0\nprocinfo.taskset = "{cpu}"'))
    frame, result = passes(pipeline, result="scaled")
    assert np.allclose(result, 2 * frame)
    assert pipeline.get("amp.procinfo.triggersname") == "input"
    pipeline.set({"amp.gain": 3})
    frame, result = passes(pipeline, result="scaled")
    assert np.allclose(result, 3 * frame)
    process = psutil.Process(pids(pipeline)["amp"][1])
    wakes = process.num_ctx_switches().voluntary
    assert pipeline.state().streams["scaled"].rate_hz == 0
    assert process.num_ctx_switches().voluntary - wakes <= 3
    assert process.cpu_affinity() == [cpu]


def test_rtprio_is_taken_or_said_to_be_refused(machine):
    pipeline = machine.running(INPUT + gain(fps="procinfo.RTprio = 5"))
    if os.sched_getparam(pids(pipeline)["amp"][1]).sched_priority != 5:
        eventually(lambda: any("not allowed RTprio 5" in line for line in pipeline.logs("amp")))


@pytest.mark.parametrize(("mode", "needs_frames"), [(0, False), (1, True), (3, True), (4, False), (5, False)])
def test_trigger_modes_and_loopcntmax(machine, mode, needs_frames):
    timeout = 60 if needs_frames else 0.01
    procinfo = f"triggermode = {mode}, loopcntMax = 3, triggerdelay = 0.01, triggertimeout = {timeout}"
    pipeline = machine.running(INPUT + gain(fps=f"procinfo = {{ {procinfo} }}"))
    if needs_frames:
        for count in range(3):
            eventually(lambda count=count: pipeline.get("amp.status.frames") == count)
            passes(pipeline, result="scaled")
    eventually(lambda: pipeline.state(rates=False).units["amp"].run == "finished")
    assert pipeline.get("amp.status.frames") == 3


def test_a_unit_never_replaces_someone_elses_stream(machine):
    machine.foreign_stream("scaled", (9, 9))
    with pytest.raises(MilkPipesError, match="not demo's to replace"):
        machine.running(INPUT + gain())
    assert machine.read("scaled").shape == (9, 9)


def test_the_delay_stops_after_one_frame_unless_told(machine):
    pipeline = machine.running(
        INPUT + delay("a", "input", "output").replace("loopcntMax = -1", "triggertimeout = 60")
    )
    assert machine.heard.said("stops after one frame")
    assert flows(pipeline)
    eventually(lambda: pipeline.state(rates=False).units["a"].run == "finished")


def test_the_delay_queues_frames_in_mode_4(machine):
    text = delay("a", "input", "output", 0.05).replace("naive_mode = true", "")
    assert flows(
        machine.running(INPUT + text.replace("triggermode = 3", "triggermode = 4, triggerdelay = 0.001"))
    )


def test_the_copy(machine):
    text = f"""
    streams.output = {{ shape = [4, 3], dtype = "float32" }}
    [compute_units.c]
    exec = "{DELAY.replace("delay", "copy")}"
    fps.in_sname = "input"
    fps.out_sname = "output"
    fps.procinfo = {{ triggermode = 3, triggersname = "input", loopcntMax = -1 }}
    """
    assert flows(machine.running(text + INPUT))
