"""state and graph."""

import os
import shutil
import signal

import pytest

from milk_pipes import graph
from support import CHAIN, INPUT, delay, edit, eventually, flows, gain, kill, pids

CLOCK = gain(
    "clock", 'source = "seed"\nresult = "input"\nprocinfo = { triggermode = 4, triggerdelay = 0.01 }'
)
TICKING = INPUT + INPUT.replace("input", "seed") + CLOCK + delay("a", "input", "middle")


def test_rates_are_measured_without_taking_a_semaphore(machine):
    pipeline = machine.running(TICKING)
    readers = machine.readers("middle")
    first, found = pipeline.state(rates=False), pipeline.state()
    assert first.streams["middle"].rate_hz is None
    assert 0 < found.streams["middle"].rate_hz < 110
    assert found.streams["seed"].rate_hz == 0
    assert found.streams["middle"].count > first.streams["middle"].count
    assert found.streams["middle"][2:4] == ((4, 3), "float32")
    assert [unit.warnings for unit in found.units.values()] == [[], []]
    assert machine.readers("middle") == readers


def test_how_a_unit_died_and_what_it_last_said(machine):
    pipeline = machine.running(INPUT + gain())
    eventually(lambda: "gain is ready" in pipeline.logs("amp"))
    kill(pids(pipeline)["amp"][1])
    eventually(lambda: pipeline.state(rates=False).units["amp"].run == "died: killed by SIGKILL")
    unit = pipeline.state(rates=False).units["amp"]
    assert (unit.run_pid, unit.conf, unit.last_output) == (None, "running", "gain is ready")


def test_a_unit_that_gets_no_frames(machine):
    pipeline = machine.running(TICKING)
    os.kill(pids(pipeline)["a"][1], signal.SIGSTOP)
    eventually(
        lambda: pipeline.state().units["a"].warnings[1:] == ["gets no frames, although input advances"]
    )
    assert pipeline.state(rates=False).units["a"].warnings[0].startswith("is frozen")
    pipeline.teardown()
    machine.assert_cold()


def test_a_unit_that_still_maps_a_replaced_stream(machine):
    machine.foreign_stream("input")
    pipeline = machine.running(delay("a", "input", "output"))
    assert flows(pipeline)
    machine.foreign_stream("input")
    assert pipeline.state(rates=False).units["a"].warnings == ["still maps the old input, which was replaced"]
    pipeline.runstop()
    pipeline.runstart()
    assert flows(pipeline)
    assert pipeline.state(rates=False).units["a"].warnings == []


def test_drift_is_shown(embedded):
    pipeline = embedded.pipeline(CHAIN)
    edit(embedded.folder / "demo-conf", "0.001", "0.002")
    assert pipeline.state().drift == ["conf/conf.toml changed in the confdir"]


def test_the_graph_of_a_confdir_is_that_of_the_running_pipeline(machine):
    confdir = machine.confdir(text := CHAIN + gain() + '[systemlinkage.sim]\ninput = "cam.1+x"')
    drawn = graph(confdir).render()
    assert drawn.splitlines()[:4] == [
        "input* -> [a] -> middle",
        "middle* -> [b] -> output",
        "input* -> [amp] -> scaled",
        "input == cam.1+x  (linkage sim)",
    ]
    machine.assert_cold()
    assert machine.running(text).graph().render() == drawn


def test_names_are_text_in_mermaid(embedded):
    drawn = graph(embedded.confdir(INPUT + delay("end", "input", "graph"))).render("mermaid")
    assert drawn.splitlines()[1:] == [
        '  u0["end"]',
        '  s0(["input"])',
        '  s1(["graph"])',
        "  s0 ==> u0",
        "  u0 --> s1",
    ]


@pytest.mark.skipif(not shutil.which("dot"), reason="needs graphviz")
def test_graphviz_reads_the_dot(embedded):
    drawn = graph(embedded.confdir(INPUT + delay("node", "input", "edge-1.x"))).render("dot")
    laid_out = embedded.run("dot", "-Tplain", input=drawn).stdout
    assert laid_out.count("\nnode ") == 3
    assert laid_out.count("\nedge ") == 2
    assert '"edge-1.x"' in laid_out
