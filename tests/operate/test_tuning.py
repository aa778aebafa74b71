"""get, set, diff, snapshot and restore."""

import pytest

from milk_pipes import ConfigError, MilkPipesError, drift
from milk_pipes.engine.engines import open_engine
from support import INPUT, edit, gain, kill, passes, pids

AMP = INPUT + gain(fps="gain = 0.1\nloopON = false")
MODES = (
    '[systemlinkage.sim]\nspare = "x"\n[systemlinkage.hardware]\nspare = "y"\n[modes.sim.amp]\ngain = 0.9\n'
)


def test_set_checks_everything_before_it_writes_anything(machine):
    pipeline = machine.running(AMP)
    wrong = {"amp.gian": 1, "anp.gain": 1, "amp.size": 1.5, "amp.label": "x" * 64, "amp.status.frames": 1}
    with pytest.raises(ConfigError) as caught:
        pipeline.set({"amp.gain": 0.5, **wrong, "amp.offset": float("nan")})
    assert [problem.key for problem in caught.value.problems] == [*wrong, "amp.offset"]
    assert pipeline.get("amp.gain") == 0.1


def test_set_says_when_a_value_waits_for_the_next_start(machine):
    pipeline = machine.running(AMP)
    pipeline.set({"amp.gain": 0.5, "amp.label": "live"})
    assert machine.heard.warnings == []
    pipeline.set({"amp.size": 3})
    assert machine.heard.warnings == ["amp.size takes effect only at the next start of amp"]


def test_diff_sees_any_writer_but_not_rounding_or_outputs(machine):
    pipeline = machine.running(AMP)
    passes(pipeline, result="scaled")
    assert pipeline.diff() == []
    open_engine().write("demo_amp", {"gain": 0.3, "offset": 2.0, "size": 9})
    pipeline.set({"amp.label": "by hand"})
    assert sorted(pipeline.diff()) == [
        ("amp.gain", 0.1, 0.3),
        ("amp.label", "none", "by hand"),
        ("amp.offset", 0.0, 2.0),
    ]
    assert pipeline.state(rates=False).tuned == 3


def test_teardown_keeps_the_tuning_and_restore_brings_back_all_but_the_switch(machine):
    pipeline = machine.running(AMP)
    pipeline.set({"amp.gain": 0.3, "amp.loopON": True, "amp.label": "é; $x"})
    pipeline.teardown()
    with pytest.raises(MilkPipesError, match="is cold"):
        pipeline.restore("last")
    pipeline.up()
    pipeline.teardown()  # with nothing tuned, which must not hide the earlier snapshot
    pipeline.up()
    pipeline.restore("last")
    assert [pipeline.get(f"amp.{key}") for key in ("gain", "label", "loopON")] == [0.3, "é; $x", False]
    assert machine.heard.said("amp.loopON is a switch")


def test_restore_keeps_what_it_overwrites_and_a_name_used_twice_loses_nothing(embedded):
    pipeline = embedded.running(AMP)
    for value in (0.2, 0.3):
        pipeline.set({"amp.gain": value})
        pipeline.snapshot("good")
    pipeline.set({"amp.gain": 0.4})
    pipeline.restore("good")
    assert pipeline.get("amp.gain") == 0.3
    assert [snapshot.values["amp.gain"] for snapshot in pipeline.snapshots()] == [0.2, 0.3, 0.4]
    with pytest.raises(MilkPipesError, match="did you mean good"):
        pipeline.restore("god")
    with pytest.raises(MilkPipesError, match="a snapshot's name"):
        pipeline.snapshot("../outside")


def test_a_snapshot_is_refused_under_another_linkage(machine):
    pipeline = machine.pipeline(AMP + MODES)
    pipeline.deploy()
    pipeline.link("sim")
    pipeline.set({"amp.gain": 5.0})
    pipeline.link("hardware")
    assert pipeline.get("amp.gain") == 0.1
    with pytest.raises(MilkPipesError, match=r"taken under sim.*link sim"):
        pipeline.restore("last")
    pipeline.link("sim")
    pipeline.restore("last")
    assert pipeline.get("amp.gain") == 5.0


def test_kept_values_are_in_the_next_deploy_and_under_their_own_linkage(machine):
    text = AMP + gain("twin", 'result = "other"\noffset = "{compute_units.amp.fps.offset}"') + MODES
    pipeline = machine.running(text.replace("gain = 0.1", "gain = 0.1\noffset = 1.0"), link="sim")
    pipeline.set({"amp.gain": 5.0, "amp.offset": 2.0, "amp.label": "{x}", "amp.loopON": True})
    pipeline.snapshot(keep=True)
    assert [change.key for change in pipeline.diff()] == ["amp.loopON"]
    assert drift(pipeline.rootdir).to_dict()["clean"]
    assert pipeline.apply() == []
    pipeline.teardown()
    pipeline.deploy()
    keys = ("amp.gain", "amp.offset", "amp.label", "amp.loopON", "twin.offset")
    assert [pipeline.get(key) for key in keys] == [0.1, 2.0, "{x}", False, 1.0]
    pipeline.link("sim")
    assert pipeline.get("amp.gain") == 5.0


def test_an_edit_that_an_override_hides_is_pointed_out(embedded):
    pipeline = embedded.running(AMP)
    pipeline.set({"amp.gain": 0.3})
    pipeline.snapshot(keep=True)
    edit(embedded.folder / "demo-conf", "gain = 0.1", "gain = 0.2")
    pipeline.apply()
    assert pipeline.get("amp.gain") == 0.3
    assert embedded.heard.said("--unset compute_units.amp.fps.gain")


@pytest.mark.parametrize("start", ["runstart", "up"])
def test_starting_a_crashed_unit_leaves_its_loop_open_and_its_gain_tuned(machine, start):
    pipeline = machine.running("guard.enabled = false\n" + AMP)
    pipeline.set({"amp.gain": 0.3, "amp.loopON": True})
    kill(pids(pipeline)["amp"][1])
    done = getattr(pipeline, start)()
    assert (pipeline.get("amp.loopON"), pipeline.get("amp.gain")) == (False, 0.3)
    assert any("before amp starts" in action.detail for action in done)


def test_a_switch_can_be_any_parameter(embedded):
    pipeline = embedded.running(INPUT + gain(more='switches = ["offset"]'))
    pipeline.set({"amp.offset": 1.0, "amp.loopON": True})
    pipeline.runstop()
    pipeline.runstart()
    assert (pipeline.get("amp.offset"), pipeline.get("amp.loopON")) == (0.0, True)


def test_a_snapshot_of_format_1_opens(embedded):
    pipeline = embedded.running(AMP)
    stored = 'format = 1\npipeline = "demo"\ntime = 2027-01-04 03:00:00+00:00\nlinks = []\n'
    stored += '[values.amp]\ngain = 0.25\n"procinfo.loopcntMax" = 1000000\ngone = 1\n'
    (pipeline.rootdir / "snapshots/old.toml").write_text("\ufeff" + stored, newline="\r\n")
    pipeline.restore("old")
    assert (pipeline.get("amp.gain"), pipeline.get("amp.procinfo.loopcntMax")) == (0.25, 1000000)
    assert embedded.heard.said("amp.gone is not restored")


def test_restoring_the_last_twice_is_as_once(embedded):
    pipeline = embedded.running(AMP)
    pipeline.set({"amp.gain": 0.5})
    pipeline.snapshot()
    pipeline.set({"amp.gain": 0.2})
    undo = pipeline.restore("last")[0].detail.split()[-1].strip("`")
    assert pipeline.restore("last") == []
    assert pipeline.get("amp.gain") == 0.5
    pipeline.restore(undo)
    assert pipeline.get("amp.gain") == 0.2


def test_a_snapshot_of_a_mere_switch_does_not_hide_the_tuning(embedded):
    pipeline = embedded.running(AMP)
    for values in ({"amp.gain": 0.5}, {"amp.loopON": True}):
        pipeline.set(values)
        pipeline.teardown()
        pipeline.up()
    pipeline.restore("last")
    assert pipeline.get("amp.gain") == 0.5


def test_no_spelling_and_no_damage_lets_restore_close_a_loop(embedded):
    pipeline = embedded.running(AMP)
    pipeline.set({"amp.loopON": True})
    edit(pipeline.snapshot("on").path, "loopON", "fps.loopON")
    pipeline.set({"amp.loopON": False})
    pipeline.restore("on")
    (embedded.shm / "pipe_rundirs/demo/applied.json").write_text("")
    with pytest.raises(MilkPipesError, match="inconsistent"):
        pipeline.restore("on")
    assert pipeline.get("amp.loopON") is False


def test_a_configured_switch_is_left_off_in_every_new_fps(embedded):
    pipeline = embedded.running(AMP.replace("loopON = false", "loopON = true"))
    assert pipeline.get("amp.loopON") is False
    pipeline.runstop()
    kill(pids(pipeline)["amp"][0])
    open_engine().fps_path("demo_amp").unlink()
    pipeline.up()
    assert pipeline.get("amp.loopON") is False
