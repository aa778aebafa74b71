"""An executable is asked for its parameters again, since it may have been rebuilt."""

import sys

import pytest

from milk_pipes import MilkPipesError, check
from support import CHAIN, GAIN_UNIT, edit, flows, kill, pids, verbs

WITH_LEAK = GAIN_UNIT.replace("    label =", "    leak = Parameter(0.0)\n    label =")


@pytest.fixture(params=["on PATH", "a library that it loads"])
def rebuild(request, machine, monkeypatch):
    """Installs `my-unit` outside the confdir, and gives the way to build it anew from some source."""
    folder = machine.folder / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    executable = folder / "my-unit"

    def build(source):
        if request.param == "on PATH":
            executable.write_text(f"#!{sys.executable}\n{source}")
        else:
            (folder / "library.py").write_text(source)

    executable.write_text(f"#!{sys.executable} -B\nimport library")
    executable.chmod(0o755)
    build(GAIN_UNIT)
    return build


UNIT = '[compute_units.amp]\nexec = "my-unit"\n[compute_units.amp.fps]\ngain = 1.0\n'


def test_apply_takes_in_a_new_parameter(machine, rebuild):
    pipeline = machine.running(CHAIN + UNIT)
    pipeline.set({"amp.gain": 3.0, "amp.loopON": True})
    before = pids(pipeline)
    rebuild(WITH_LEAK)
    edit(machine.folder / "demo-conf", "gain = 1.0", "gain = 1.0\nleak = 0.25")
    assert check(machine.folder / "demo-conf").errors == []
    with pytest.raises(MilkPipesError, match="amp: its executable now has other parameters"):
        pipeline.apply()
    planned = pipeline.apply(dry_run=True, restart=True)
    assert "init amp: keeping gain = 3.0" in map(str, planned)
    assert pipeline.apply(restart=True) == planned
    assert [pipeline.get(f"amp.{key}") for key in ("leak", "gain", "loopON")] == [0.25, 3.0, False]
    assert pids(pipeline)["a"] == before["a"]
    assert pipeline.apply(restart=True) == []


def test_a_rebuilt_unit_does_not_start_on_its_old_fps(machine, rebuild):
    pipeline = machine.running(CHAIN + UNIT)
    rebuild(WITH_LEAK)
    kill(pids(pipeline)["a"][1])
    assert verbs(pipeline.up()) == ["start a"]
    pipeline.runstop("amp")
    with pytest.raises(MilkPipesError, match=r"\(amp\); run `milk-pipes apply`"):
        pipeline.runstart()
    pipeline.apply()
    pipeline.runstart()
    assert pipeline.get("amp.leak") == 0.0
    assert flows(pipeline, result="scaled")


def test_a_default_that_differs_at_each_run_is_no_rebuild(machine, rebuild):
    rebuild(GAIN_UNIT.replace('Parameter("none")', 'Parameter(str(__import__("os").getpid()))'))
    assert machine.running(CHAIN + UNIT).apply(restart=True) == []


def test_a_plan_does_not_replace_an_fps_that_it_has_not_destroyed(machine, rebuild):
    plan = '[plans.mine]\nsteps = ["RunStop", "ConfStop[a]", "DestroyFPS[a]", "InitFPS"]'
    pipeline = machine.running(CHAIN + UNIT + plan)
    pipeline.set({"amp.offset": 3.0})
    rebuild(GAIN_UNIT.replace("offset", "bias"))
    with pytest.raises(MilkPipesError, match=r"\(amp\); run `milk-pipes apply`"):
        pipeline.run_plan("mine")
    assert pipeline.get("amp.offset") == 3.0


def test_a_deployed_unit_that_will_not_tell_its_parameters_holds_nothing_up(machine, rebuild):
    pipeline = machine.running(CHAIN + UNIT)
    rebuild("raise SystemExit('camera is busy')")
    edit(machine.folder / "demo-conf", "gain = 1.0", "gain = 2.0")
    assert verbs(pipeline.apply()) == ["copy conf/conf.toml", "set amp.gain"]
    assert machine.heard.said("camera is busy")
