"""Whose a stream is, data loads, and links."""

import io

import numpy as np
import pytest
from astropy.io import fits

from milk_pipes import ConfigError, MilkPipesError
from support import (
    CHAIN,
    GAIN_UNIT,
    INPUT,
    calibration,
    delay,
    edit,
    eventually,
    flows,
    gain,
    kill,
    passes,
    pids,
    state,
    verbs,
)

LINKS = """
[systemlinkage.sim]
input = "simcam"
output = "simdm"
[systemlinkage.hardware]
input = "camera"
[systemlinkage.extra]
spare = "elsewhere"
"""
FLAT = np.arange(12, dtype="float32").reshape(4, 3)


def links(machine):
    return {p.name[:-7]: p.readlink().name[:-7] for p in machine.shm.iterdir() if p.is_symlink()}


def test_data_is_loaded_axis_for_axis_and_its_size_is_told(machine):
    text, files = calibration(FLAT)
    pipeline = machine.pipeline(text + '[streams.turned]\nsource = "flat.fits"\naxes = "milk"', files)
    loads = [str(action) for action in pipeline.deploy() if action.verb == "load"]
    assert loads == ["load flat: 4x3 float32 from flat.fits", "load turned: 3x4 float32 from flat.fits"]
    assert np.array_equal(machine.read("flat"), FLAT)
    assert np.array_equal(machine.read("turned"), FLAT.T)


def test_a_later_deploy_loads_in_place_so_that_readers_keep_the_stream(machine):
    pipeline = machine.pipeline(*calibration(FLAT))
    pipeline.deploy()
    with pipeline.stream("flat") as reader:
        reader.write(FLAT * 0)
        pipeline.teardown()
        pipeline.deploy()
        assert np.array_equal(reader.read(), FLAT)


def test_a_file_that_milk_cannot_hold_is_refused_before_anything_changes(machine):
    text, _ = calibration(FLAT)
    fits.writeto(cube := io.BytesIO(), np.zeros((2, 2, 2, 2)))
    with pytest.raises(ConfigError, match=r"flat\.fits has 4 axes"):
        machine.pipeline(text + CHAIN, {"scripts/flat.fits": cube.getvalue()}).deploy()
    machine.assert_cold()
    assert not list(machine.shm.glob("*.im.shm"))


@pytest.mark.parametrize("through_a_link", [False, True])
def test_data_never_goes_into_someone_elses_stream(machine, through_a_link):
    machine.foreign_stream("mirror" if through_a_link else "flat")
    if through_a_link:
        machine.path("flat").symlink_to(machine.path("mirror"))
    pipeline = machine.pipeline(*calibration(FLAT))
    with pytest.raises(ConfigError, match=r"through a link|not this pipeline's"):
        pipeline.deploy()
    pipeline.nuke()
    assert (machine.read("flat") == 5).all()


def test_a_link_sets_our_stream_aside_and_unlink_puts_it_back(machine):
    pipeline = machine.running(CHAIN + LINKS)
    frame, _ = passes(pipeline)
    inode = machine.path("output").stat().st_ino
    pipeline.runstop()
    for name in ("simcam", "simdm"):
        machine.foreign_stream(name)
    pipeline.link("sim")
    assert pipeline.link("sim") == []
    pipeline.runstart()
    assert flows(pipeline, "simcam", "simdm")
    assert pipeline.link("sim") == []
    for change in (lambda: pipeline.link("hardware"), pipeline.unlink):
        with pytest.raises(MilkPipesError, match="runstop"):
            change()
    pipeline.teardown()
    machine.assert_cold()
    assert np.array_equal(machine.read("input"), frame)
    assert machine.path("output").stat().st_ino == inode
    pipeline.teardown(streams=True)
    assert sorted(path.name for path in machine.shm.glob("*.im.shm")) == ["simcam.im.shm", "simdm.im.shm"]


def test_a_linkage_replaces_only_those_that_share_a_local_name(machine):
    pipeline = machine.pipeline(CHAIN + LINKS)
    with pytest.raises(MilkPipesError, match="is cold"):
        pipeline.link("sim")
    pipeline.deploy()
    for mode in ("sim", "extra", "hardware"):
        pipeline.link(mode)
    assert links(machine) == {"input": "camera", "spare": "elsewhere"}
    assert pipeline.linkages() == {"sim": False, "hardware": True, "extra": True}
    assert machine.heard.said("the remote stream camera does not exist yet")
    pipeline.unlink("extra")
    assert links(machine) == {"input": "camera"}
    with pytest.raises(MilkPipesError, match="did you mean hardware"):
        pipeline.link("hardwre")


def test_a_link_never_covers_someone_elses_stream(machine):
    machine.foreign_stream("output")
    pipeline = machine.pipeline(CHAIN + LINKS)
    pipeline.deploy()
    with pytest.raises(ConfigError, match=r"systemlinkage\.sim\.output: .*not this pipeline's"):
        pipeline.link("sim")
    assert links(machine) == {}
    assert (machine.read("output") == 5).all()


def test_a_unit_with_a_dangling_link_is_not_started(machine, monkeypatch):
    machine.foreign_stream("simcam")
    pipeline = machine.pipeline(CHAIN + LINKS)
    pipeline.deploy()
    pipeline.link("sim")
    pipeline.runstart("a")
    monkeypatch.setenv("MILK_PIPES_TIMEOUT", "0.5")
    with pytest.raises(MilkPipesError, match="b was not started: its stream output links to simdm"):
        pipeline.runstart()
    assert machine.path("output").is_symlink()


def test_a_replaced_link_is_inconsistent_and_the_replacement_is_left(machine):
    pipeline = machine.pipeline(CHAIN + LINKS)
    pipeline.deploy()
    pipeline.link("hardware")
    machine.foreign_stream("input")
    found = pipeline.state(rates=False)
    assert found.state == "inconsistent"
    assert "input was replaced by a real stream" in found.reasons[0]
    with pytest.raises(MilkPipesError, match="unlink all"):
        pipeline.runstart()
    pipeline.teardown(streams=True)
    machine.assert_cold()
    assert (machine.read("input") == 5).all()


def test_a_stream_that_another_pipeline_links_to_is_kept(machine):
    source = machine.running(CHAIN)
    text = delay("c", "{name}_in", "{name}_out") + '[systemlinkage.tap]\n"{name}_in" = "output"'
    reader = machine.running(text, name="reader", loop=8, link="tap")
    assert flows(source, "input", "reader_out")
    machine.running(text, name="second", loop=9, link="tap")
    assert machine.heard.said("pipeline reader is linked to output too")
    assert "delete output" not in verbs(source.teardown(streams=True))
    assert machine.path("output").exists()
    assert not machine.path("middle").exists()
    assert state(reader) == "running"


def test_a_stream_of_ours_that_someone_made_anew_is_theirs(machine):
    pipeline = machine.running(CHAIN)
    pipeline.runstop()
    machine.foreign_stream("middle")
    pipeline.teardown(streams=True)
    assert [path.name for path in machine.shm.glob("*.im.shm")] == ["middle.im.shm"]


def test_a_stream_that_a_unit_only_writes_to_is_not_ours(machine):
    machine.foreign_stream("output")
    pipeline = machine.running(CHAIN)
    assert flows(pipeline)
    pipeline.nuke()
    assert [path.name for path in machine.shm.glob("*.im.shm")] == ["output.im.shm"]


def test_sim_hardware_sim_ends_as_sim_alone(machine):
    modes = "[modes.sim.amp]\ngain = 3.0\n[modes.hardware.amp]\ngain = 0.1\noffset = 2.0\nlabel = 'real'\n"
    pipeline = machine.pipeline(INPUT + gain(fps="gain = 0.5") + LINKS + modes)
    pipeline.deploy()
    base = pipeline.get("amp")
    pipeline.link("sim")
    alone = pipeline.get("amp"), links(machine)
    pipeline.link("hardware")
    assert [pipeline.get(f"amp.{key}") for key in ("gain", "offset", "label")] == [0.1, 2.0, "real"]
    assert pipeline.diff() == []
    pipeline.link("sim")
    assert (pipeline.get("amp"), links(machine)) == alone
    assert alone[0]["gain"] == 3.0
    pipeline.unlink("sim")
    assert (pipeline.get("amp"), links(machine)) == (base, {})


def test_a_reshaped_stream_that_another_pipeline_links_to_is_refused(embedded):
    pipeline = embedded.pipeline(INPUT)
    pipeline.deploy()
    embedded.path("theirs").symlink_to(embedded.path("input"))
    edit(embedded.folder / "demo-conf", "[4, 3]", "[5, 3]")
    with pytest.raises(ConfigError, match="theirs links to it"):
        pipeline.apply(restart=True)
    assert embedded.read("theirs").shape == (4, 3)


def test_a_linkage_brings_its_value_even_where_that_is_the_base_value(machine):
    pipeline = machine.pipeline(INPUT + gain(fps="gain = 0.5") + LINKS + "[modes.hardware.amp]\ngain = 0.5")
    pipeline.deploy()
    pipeline.link("sim")
    pipeline.set({"amp.gain": 9.0})
    pipeline.link("hardware")
    assert pipeline.get("amp.gain") == 0.5
    assert pipeline.snapshots()[-1].values == {"amp.gain": 9.0}


def test_a_stream_set_aside_survives_the_loss_of_its_link(machine):
    pipeline = machine.pipeline(CHAIN + LINKS)
    pipeline.deploy()
    pipeline.stream("input").write(FLAT)
    pipeline.link("hardware")
    machine.path("input").unlink()
    assert verbs(pipeline.apply()) == ["link input"]
    pipeline.unlink()
    assert np.array_equal(machine.read("input"), FLAT)


def test_a_link_that_someone_redirected_is_theirs(embedded):
    pipeline = embedded.pipeline(CHAIN + LINKS)
    pipeline.deploy()
    pipeline.link("hardware")
    embedded.path("input").unlink()
    embedded.path("input").symlink_to(embedded.path("theirs"))
    with pytest.raises(ConfigError, match="someone else's link"):
        pipeline.apply()
    pipeline.teardown()
    assert links(embedded) == {"input": "theirs"}


def test_an_output_that_does_not_fit_its_remote_fails_the_start(machine):
    machine.foreign_stream("simcam")
    machine.foreign_stream("simdm", (9, 9))
    with pytest.raises(
        MilkPipesError, match=r"it is a link to simdm|output was replaced.*runstop.*unlink all"
    ):
        machine.running(CHAIN + LINKS, link="sim")
    assert (machine.read("simdm") == 5).all()


def test_another_pipelines_output_is_not_taken_over(machine):
    machine.running(CHAIN)
    with pytest.raises(ConfigError, match="stream output is the output of b in pipeline demo"):
        machine.running(INPUT.replace("input", "own") + delay("c", "own", "output"), name="other", loop=8)


def test_a_stream_made_late_is_still_ours_after_a_crash(embedded):
    unit = GAIN_UNIT.replace("self.frames += 1", 'type(self.result)("embedded", DIR, "late").create((2,))')
    unit = f"from pathlib import Path\nDIR = Path('{embedded.shm}')\n{unit}"
    pipeline = embedded.running(INPUT + gain(), {"scripts/gain.py": unit})
    passes(pipeline, result="scaled")
    eventually(embedded.path("late").exists)
    kill(pids(pipeline)["amp"][1])
    pipeline.runstart()
    assert "delete late" in verbs(pipeline.teardown(streams=True))
