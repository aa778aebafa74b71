"""An edit costs only what it must."""

import random

import numpy as np
import pytest

from milk_pipes import ConfigError, Listener, MilkPipesError, Pipeline, drift, init
from milk_pipes.engine.engines import open_engine
from support import (
    CHAIN,
    GAIN_UNIT,
    INPUT,
    calibration,
    contents,
    delay,
    edit,
    flows,
    gain,
    kill,
    passes,
    pids,
    state,
    verbs,
    write_confdir,
)

FLAT = np.arange(12, dtype="float32").reshape(4, 3)


@pytest.fixture
def conf(tmp_path):
    return tmp_path / "demo-conf"


def append(conf, text):
    with (conf / "conf.toml").open("a") as file:
        file.write(text)


def restarted(before, pipeline):
    return [name for name, (_, run) in pids(pipeline).items() if name in before and run != before[name][1]]


def assert_refused(machine, pipeline, match):
    def everything():
        values = {name: pipeline.get(name) for name in pids(pipeline)}
        return pids(pipeline), contents(pipeline.rootdir), values, machine.read("input").tobytes()

    before = everything()
    with pytest.raises(MilkPipesError, match=f"(?s)nothing was changed.*{match}.*--restart"):
        pipeline.apply()
    assert everything() == before


def test_one_gain_is_written_and_nothing_else(machine, conf):
    pipeline = machine.running(CHAIN + gain(fps="gain = 0.5\noffset = 0.0"))
    pipeline.set({"amp.offset": 1.0, "a.delaysec": 0.002})
    before = pids(pipeline)
    edit(conf, "gain = 0.5", "gain = 2.0")
    files = contents(pipeline.rootdir)
    planned = pipeline.apply(dry_run=True)
    assert contents(pipeline.rootdir) == files
    assert pipeline.get("amp.gain") == 0.5
    assert list(map(str, planned)) == ["copy conf/conf.toml", "set amp.gain: 0.5 -> 2.0"]
    assert pipeline.apply() == planned
    frame, result = passes(pipeline, result="scaled")
    assert np.allclose(result, 2 * frame + 1)
    assert flows(pipeline)
    assert pids(pipeline) == before
    assert [change.key for change in pipeline.diff()] == ["a.delaysec", "amp.offset"]
    assert pipeline.apply() == []
    assert pipeline.state(rates=False).drift == []


def test_a_comment_or_an_empty_include_changes_nothing_live(machine, conf):
    pipeline = machine.running(CHAIN)
    before = pids(pipeline)
    edit(conf, "loop_number = 7", 'loop_number = 7  # lucky\nincludes = ["empty.toml"]')
    (conf / "empty.toml").touch()
    assert verbs(pipeline.apply()) == ["copy conf/conf.toml", "copy conf/empty.toml"]
    assert pids(pipeline) == before


def test_an_overwritten_tuned_value_is_kept_in_a_snapshot(machine, conf):
    pipeline = machine.running(INPUT + gain(fps="gain = 0.5"))
    pipeline.set({"amp.gain": 0.7})
    edit(conf, "gain = 0.5", "gain = 2.0")
    assert pipeline.apply(dry_run=True) == pipeline.apply()
    assert pipeline.get("amp.gain") == 2.0
    assert pipeline.snapshots()[-1].values == {"amp.gain": 0.7}


def test_a_key_that_is_removed_goes_back_to_its_default(machine, conf):
    pipeline = machine.running(INPUT + gain(fps="gain = 0.5"))
    edit(conf, "gain = 0.5", "")
    pipeline.apply()
    assert pipeline.get("amp.gain") == 1.0


@pytest.mark.parametrize("running", [True, False])
def test_an_added_unit_starts_if_the_others_run(machine, conf, running):
    pipeline = machine.pipeline(CHAIN)
    pipeline.up() if running else pipeline.deploy()
    before = pids(pipeline)
    append(conf, delay("c", "output", "later"))
    pipeline.apply()
    assert restarted(before, pipeline) == []
    assert state(pipeline) == ("running" if running else "configured")
    assert not running or flows(pipeline, result="later")


def test_a_removed_unit_leaves_nothing(machine, conf):
    pipeline = machine.running(CHAIN + gain())
    before = pids(pipeline)
    edit(conf, gain(), "")
    assert_refused(machine, pipeline, "amp: it was removed")
    pipeline.apply(restart=True)
    assert pids(pipeline) == {name: before[name] for name in "ab"}
    assert sorted(machine.sessions()) == ["demo_a", "demo_b"]
    assert not list(machine.shm.glob("demo_amp*"))


def test_a_changed_exec_restarts_that_unit_alone(machine, conf):
    pipeline = machine.running(CHAIN)
    before = pids(pipeline)
    copy = 'exec = "milk-fpsexec-mem-streamcopy"\nfps = { in_sname = "input", out_sname = "middle" }\n'
    copy = copy.replace(" }", ', procinfo = { loopcntMax = -1, triggermode = 3, triggersname = "input" } }')
    edit(conf, delay("a", "input", "middle"), f"[compute_units.a]\n{copy}")
    assert_refused(machine, pipeline, "a: its exec changed")
    pipeline.apply(restart=True)
    assert restarted(before, pipeline) == ["a"]
    assert flows(pipeline)


def test_a_changed_trigger_stream_restarts_that_unit_alone(machine, conf):
    pipeline = machine.running(CHAIN)
    pipeline.set({"b.delaysec": 0.002})
    before = pids(pipeline)
    edit(conf, 'in_name = "middle"', 'in_name = "input"')
    assert_refused(machine, pipeline, "b: in_name takes effect only at a start")
    planned = pipeline.apply(dry_run=True)
    assert pipeline.apply(restart=True) == planned
    assert restarted(before, pipeline) == ["b"]
    assert pipeline.get("b.delaysec") == 0.002
    pipeline.runstop("a")
    assert flows(pipeline)


@pytest.mark.parametrize("shape", [(4, 3), (2, 6)])
def test_a_changed_calibration_restarts_the_units_that_name_it(machine, conf, shape):
    text, files = calibration(FLAT)
    pipeline = machine.running(text + CHAIN + delay("c", "flat", "late") + delay("d", "late", "later"), files)
    before = pids(pipeline)
    new = -FLAT.reshape(shape)
    (conf / "scripts/flat.fits").write_bytes(calibration(new)[1]["scripts/flat.fits"])
    assert_refused(machine, pipeline, "c: its stream flat gets new data")
    assert np.array_equal(machine.read("flat"), FLAT)
    pipeline.apply(restart=True)
    assert np.array_equal(machine.read("flat"), new)
    assert restarted(before, pipeline) == (["c"] if shape == FLAT.shape else ["c", "d"])
    assert flows(pipeline, "flat", "later")


def test_a_changed_script_restarts_its_unit_and_keeps_its_tuning(machine, conf):
    pipeline = machine.running(CHAIN + gain())
    pipeline.set({"amp.gain": 3.0, "amp.loopON": True})
    before = pids(pipeline)
    edit(conf / "scripts/gain.py", "    label =", "    extra = Parameter(0)\n    label =")
    assert_refused(machine, pipeline, "amp: its script changed")
    pipeline.apply(restart=True)
    assert restarted(before, pipeline) == ["amp"]
    assert [pipeline.get(f"amp.{key}") for key in ("gain", "loopON", "extra")] == [3.0, False, 0]


def test_new_data_never_goes_through_a_link(machine, conf):
    machine.foreign_stream("mirror")
    text, files = calibration(FLAT)
    pipeline = machine.running(text + '[systemlinkage.hardware]\nflat = "mirror"', files, link="hardware")
    (conf / "scripts/flat.fits").write_bytes(calibration(-FLAT)[1]["scripts/flat.fits"])
    pipeline.apply(restart=True)
    assert (machine.read("mirror") == 5).all()
    pipeline.unlink()
    assert np.array_equal(machine.read("flat"), -FLAT)


def test_new_data_never_goes_into_a_stream_that_is_not_ours(machine, conf):
    pipeline = machine.running(*calibration(FLAT))
    machine.foreign_stream("flat")
    (conf / "scripts/flat.fits").write_bytes(calibration(-FLAT)[1]["scripts/flat.fits"])
    with pytest.raises(ConfigError, match="not this pipeline's"):
        pipeline.apply(restart=True)
    assert (machine.read("flat") == 5).all()


def test_apply_never_closes_a_loop(machine, conf):
    pipeline = machine.running(INPUT + gain(fps="loopON = false"))
    edit(conf, "loopON = false", "loopON = true")
    append(conf, gain("second", 'loopON = true\nresult = "other"'))
    pipeline.apply()
    assert pipeline.get("amp.loopON") is pipeline.get("second.loopON") is False
    assert machine.heard.said("amp.loopON is a switch")
    assert machine.heard.said("second.loopON is a switch")


def test_a_wrong_edit_changes_nothing(machine, conf):
    pipeline = machine.running(INPUT + gain(fps="gain = 0.5"))
    files = contents(pipeline.rootdir)
    edit(conf, "gain = 0.5", "gain = 2.0\ngian = 1")
    with pytest.raises(ConfigError, match="did you mean gain") as caught:
        pipeline.apply(restart=True)
    assert caught.value.problems[0].file.endswith("conf.toml")
    assert "/tmp" not in caught.value.problems[0].file
    assert contents(pipeline.rootdir) == files
    assert pipeline.get("amp.gain") == 0.5


def test_on_a_cold_pipeline_apply_only_resyncs(embedded, conf):
    pipeline = embedded.pipeline(CHAIN)
    edit(conf, "0.001", "0.002")
    assert verbs(pipeline.apply()) == ["copy conf/conf.toml"]
    assert drift(pipeline.rootdir).source_changes == []
    assert state(pipeline) == "cold"


def test_resync_waits_for_the_units_to_stop_and_a_start_then_uses_its_values(machine, conf):
    pipeline = machine.running(CHAIN)
    edit(conf, "0.001", "0.002")
    with pytest.raises(MilkPipesError, match="is running"):
        pipeline.resync()
    pipeline.runstop()
    pipeline.resync()
    assert "the rootdir has changes that are not applied" in pipeline.state(rates=False).drift
    pipeline.runstart()
    assert pipeline.get("a.delaysec") == pipeline.get("b.delaysec") == 0.002


def random_configuration(rng):
    text, sources = INPUT.replace("[4, 3]", rng.choice(["[4, 3]", "[4, 3]", "[2, 5]"])), ["input"]
    text += '[streams.bench]\nshape = "{streams.input.shape}"\ndtype = "float32"\n'
    text += '[streams.spare]\nshape = "{streams.input.shape}"\ndtype = "float32"\n'
    text += f'[systemlinkage.sim]\ninput = "{rng.choice(["bench", "spare"])}"\n'
    for name in sorted(rng.sample("abcd", rng.randint(1, 3))):
        source, more = rng.choice(sources), rng.choice(["", "", "", "env.X = 1"])
        if rng.random() < 0.5:
            text += delay(name, source, f"{name}_out", rng.choice([0.001, 0.002]), more)
        else:
            values = rng.sample(["gain = 0.5", "size = 4", "label = 'x'"], rng.randint(0, 3))
            text += gain(name, "\n".join([f"source = '{source}'", f"result = '{name}_out'", *values]), more)
            mode = f"[modes.sim.{name}]\noffset = {rng.choice([1.0, 2.0])}\n"
            if rng.random() < 0.5:
                text += mode
        sources.append(f"{name}_out")
    return text


def outcome(machine, pipeline):
    found = pipeline.state(rates=False)
    values = {
        name: {k: v for k, v in pipeline.get(name).items() if not k.startswith(("status.", "out.", "conf."))}
        for name in found.units
    }
    shapes = {name: passes(pipeline, result=f"{name}_out")[1].shape for name in found.units}
    links = {name: stream.remote for name, stream in found.streams.items() if stream.remote}
    return found.state, found.links, values, links, shapes, sorted(machine.sessions())


@pytest.mark.parametrize("seed", range(6))
def test_apply_ends_where_a_fresh_up_would(machine, conf, seed):
    rng = random.Random(seed)
    link = rng.choice(["sim", None])
    pipeline = machine.running(random_configuration(rng), link=link)
    write_confdir(conf, random_configuration(rng))
    pipeline.apply(restart=True)
    applied = outcome(machine, pipeline)
    pipeline.nuke()
    assert outcome(machine, Pipeline.up_from(conf, link)) == applied


def test_a_unit_that_ends_by_itself_is_run_once(machine, conf):
    pipeline = machine.running(CHAIN)
    append(conf, gain("poke", "procinfo = { triggermode = 0, loopcntMax = 1 }"))
    (conf / "scripts").mkdir()
    (conf / "scripts/gain.py").write_text(GAIN_UNIT)
    assert verbs(pipeline.apply(restart=True)).count("start poke") == 1
    assert pipeline.apply(restart=True) == []
    assert pipeline.get("poke.status.frames") == 1


def test_a_stream_is_seen_through_the_pipelines_own_link(machine, conf):
    bench = '[streams.bench]\nshape = [2, 2]\ndtype = "float32"\n[systemlinkage.sim]\ninput = "bench"\n'
    pipeline = machine.running(INPUT + gain() + bench, link="sim")
    edit(conf, "[2, 2]", "[3, 3]")
    assert_refused(machine, pipeline, "amp: its stream bench is made anew")
    assert pipeline.apply(dry_run=True) == pipeline.apply(restart=True)
    assert flows(pipeline, "bench", "scaled")


@pytest.mark.parametrize("restarted_by_hand", [False, True])
def test_a_value_tried_with_set_takes_effect_once_it_is_configured(embedded, conf, restarted_by_hand):
    pipeline = embedded.running(INPUT + gain())
    pipeline.set({"amp.result": "other"})
    assert pipeline.state(rates=False).units["amp"].warnings == ["result takes effect at its next start"]
    if restarted_by_hand:
        pipeline.runstop()
        pipeline.runstart()
    append(conf, 'result = "other"')
    assert ("stop amp" in verbs(pipeline.apply(restart=True))) != restarted_by_hand
    assert flows(pipeline, result="other")


@pytest.mark.parametrize("old", ['input = "camera"', 'in_name = "middle"'])
def test_nothing_is_stopped_that_could_not_start_again(machine, conf, old):
    machine.foreign_stream("camera")
    pipeline = machine.running(CHAIN + '[systemlinkage.sim]\ninput = "camera"', link="sim")
    before = pids(pipeline)
    edit(conf, old, old[:-2] + '"')
    with pytest.raises(ConfigError, match=r"nothing provides .*(camer|middl)\b.*could not start"):
        pipeline.apply(restart=True)
    assert pids(pipeline) == before


def test_mending_a_script_restarts_the_units_that_died_of_it(embedded, conf):
    unit = GAIN_UNIT.replace("from milk", "import os, helper\nfrom milk")
    text = CHAIN + gain(fps='result = "r{index}"', more="count = 2")
    pipeline = embedded.running(text, {"scripts/gain.py": unit, "scripts/helper.py": ""})
    for name in ("amp0", "amp1", "a"):
        kill(pids(pipeline)[name][1])
    (conf / "scripts/helper.py").write_text("mended = True")
    assert verbs(pipeline.apply(restart=True))[-2:] == ["start amp0", "start amp1"]
    assert embedded.heard.said("still dead, until `milk-pipes runstart a`")


def test_an_override_does_not_keep_a_deleted_unit(embedded, conf):
    pipeline = embedded.running(CHAIN + gain())
    pipeline.set({"amp.gain": 0.3})
    pipeline.snapshot(keep=True)
    edit(conf, gain(), "")
    with pytest.raises(MilkPipesError, match=r"add --unset compute_units\.amp "):
        pipeline.apply(restart=True)
    pipeline.apply(restart=True, unset=["compute_units.amp"])
    assert list(pids(pipeline)) == ["a", "b"]


def test_a_stream_that_loses_its_source_loses_that_data(machine, conf):
    text, files = calibration(FLAT)
    hook = text.partition("[[dataloads]]")[0]
    pipeline = machine.running(hook + '[streams.flat]\nsource = "flat.fits"', files)
    inode = machine.path("flat").stat().st_ino
    edit(conf, 'source = "flat.fits"', 'shape = [4, 3]\ndtype = "float32"')
    assert "create flat" in verbs(pipeline.apply())
    assert not machine.read("flat").any()
    assert machine.path("flat").stat().st_ino == inode


def test_a_dry_run_names_each_reader_that_may_be_restarted(embedded, conf):
    pipeline = embedded.running(CHAIN + gain(fps='source = "output"'))
    edit(conf, "[4, 3]", "[2, 6]")
    planned = pipeline.apply(dry_run=True, restart=True)
    assert [str(action) for action in planned[-2:]] == [
        "restart b: only if middle is made anew",
        "restart amp: only if output is made anew",
    ]
    done = pipeline.apply(restart=True)
    assert done[: len(planned) - 2] == planned[:-2]
    assert verbs(done[len(planned) - 2 :]) == ["stop b", "start b", "stop amp", "start amp"]


def test_a_dry_run_tells_of_a_switch_that_a_new_unit_would_not_get(embedded, conf):
    pipeline = embedded.running(CHAIN)
    write_confdir(conf, CHAIN + gain(fps="loopON = true"))
    pipeline.apply(dry_run=True)
    assert embedded.heard.said("amp.loopON is a switch")


def test_a_value_tuned_while_units_stop_is_kept(machine, conf):
    class Tuner(Listener):
        def actions(self, actions):
            if actions[0].verb == "stop":
                open_engine().write("demo_amp", {"gain": 0.125})

    pipeline = machine.running(INPUT + gain())
    pipeline.listener = Tuner()
    edit(conf / "scripts/gain.py", "    label =", "    extra = Parameter(0)\n    label =")
    pipeline.apply(restart=True)
    assert pipeline.get("amp.gain") == 0.125
    assert pipeline.snapshots()[-1].values == {"amp.gain": 0.125}


@pytest.mark.parametrize("meanwhile", ["nothing", "a teardown from another rootdir"])
def test_an_apply_that_could_not_launch_starts_its_units_the_next_time(
    embedded, conf, monkeypatch, meanwhile
):
    text = '[compute_units.cam]\ncommand = ["sleep", "600"]\nsecrets.KEY = "k"\n'
    text += '[compute_units.b]\ncommand = ["sleep", "600"]\n'
    monkeypatch.setenv("MILK_PIPES_SECRET_FETCH", "echo")
    pipeline = embedded.running(text)
    edit(conf, "600", "601")
    with monkeypatch.context() as patch, pytest.raises(MilkPipesError, match="cannot read secret"):
        patch.setenv("MILK_PIPES_SECRET_FETCH", "false")
        pipeline.apply(restart=True)
    if meanwhile != "nothing":
        Pipeline(init(conf, "elsewhere")).teardown()
    assert verbs(pipeline.apply()) == ["start cam", "start b"]
