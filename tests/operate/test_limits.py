"""No command writes a value beyond its limits, and a safe frame is what the configuration says."""

import sys

import numpy as np
import pytest

from milk_pipes import ConfigError, MilkPipesError, Pipeline, check
from rig import (
    FILES,
    SAFE,
    close,
    closed,
    guard_of,
    is_closed,
    is_safe,
    linked,
    loop,
    write_from_outside,
)
from support import calibration, edit, verbs

LIMITED = loop(integ="limits.gain = [0.0, 0.3]")


def hook_for(array):
    text, files = calibration(array)
    return text.partition("[[dataloads]]")[0], {**FILES, **files}


def test_set_and_restore_keep_to_the_limits(machine):
    pipeline = machine.running(LIMITED, dict(FILES))
    pipeline.set({"integ.gain": 0.3})
    for beyond in (0.31, -0.1, float("nan")):
        with pytest.raises(ConfigError):
            pipeline.set({"integ.lag": 0.001, "integ.gain": beyond})
    edit(pipeline.snapshot("edited").path, "0.3", "0.9")
    with pytest.raises(ConfigError, match=r"has the limits \[0.0, 0.3\], and cannot be 0.9"):
        pipeline.restore("edited")
    assert pipeline.diff() == [("integ.gain", 0.1, 0.3)]
    (machine.shm / "pipe_rundirs/demo/applied.json").write_text("{")
    with pytest.raises(ConfigError, match="has the limits"):
        pipeline.set({"integ.gain": 0.9})
    with pytest.raises(MilkPipesError, match="inconsistent"):
        pipeline.set({"integ.loopON": True})


def test_a_units_own_limits_hold_and_cannot_be_widened(machine):
    pipeline = machine.running(loop(integ="limits.gain = [-5, 5]"), dict(FILES))
    with pytest.raises(ConfigError, match=r"has the limits \[0.0, 2.0\]"):
        pipeline.set({"integ.gain": 3})
    (machine.shm / "pipe_rundirs/demo/applied.json").write_text("{")
    with pytest.raises(ConfigError, match=r"has the limits \[0.0, 2.0\]"):
        pipeline.set({"integ.gain": 3})
    script = pipeline.rootdir / "conf/scripts/integrator.py"
    assert (
        "has the limits" in machine.run(sys.executable, script, "demo_integ:set", ".gain=3", status=2).stderr
    )


def test_an_edit_of_limits_neither_overwrites_tuning_nor_trips_a_sound_loop(embedded):
    pipeline = closed(embedded, LIMITED)
    confdir = embedded.folder / "demo-conf"
    pipeline.set({"integ.gain": 0.25})
    edit(confdir, "0.3]", "0.2]")
    with pytest.raises(ConfigError, match=r"is now 0.25, outside its new limits"):
        pipeline.apply()
    edit(confdir, "0.2]", "0.9]\nfps.gain = 0.8")
    assert "update integ: limits" in map(str, pipeline.apply())
    pipeline.state()
    assert is_closed(pipeline)
    assert guard_of(pipeline).trip is None
    pipeline.set({"integ.gain": 0.9})


def test_what_another_tool_wrote_beyond_a_limit_is_shown_and_never_kept(embedded):
    pipeline = embedded.running(LIMITED, dict(FILES))
    write_from_outside("demo_integ", gain=0.5, lag=0.001)
    assert pipeline.state(rates=False).units["integ"].warnings == [
        "gain is 0.5, outside its limits [0.0, 0.3]"
    ]
    pipeline.snapshot(keep=True)
    assert dict(pipeline.config.overrides) == {"compute_units.integ.fps.lag": 0.001}


@pytest.mark.parametrize(
    ("text", "key", "why"),
    [
        (
            loop(integ="limits.gain = [0, 1]\nfps.gain = 1.5"),
            "compute_units.integ.fps.gain",
            "has the limits [0, 1]",
        ),
        (loop(integ="fps.gain = 2.5"), "compute_units.integ.fps.gain", "has the limits [0.0, 2.0]"),
        (
            loop(integ="limits.gain = [0.5, 1]"),
            "compute_units.integ.limits.gain",
            "the default, 0.1, is outside",
        ),
        (loop(integ="limits.gain = [3, 4]"), "compute_units.integ.limits.gain", "no value is within both"),
        (loop(integ="limits.gian = [0, 1]"), "compute_units.integ.limits.gian", "did you mean gain?"),
        (
            loop(integ="limits.source = [0, 1]"),
            "compute_units.integ.limits.source",
            "only a number has limits",
        ),
        (
            loop(rest='[systemlinkage.m]\nx = "y"\n[modes.m.integ]\ngain = 9.0'),
            "modes.m.integ.gain",
            "has the limits",
        ),
        (
            loop().replace("safe = 0.25", "safe = 5"),
            "streams.dm.safe",
            "holds 5, which is outside its limits",
        ),
        (loop().replace("float32", "uint8"), "streams.dm.safe", "does not fit a stream of 4x3 uint8"),
        (
            loop().replace("safe = 0.25", 'safe = "flat.fits"'),
            "streams.dm.safe",
            "no hook produces flat.fits",
        ),
        (
            loop().replace("safe = 0.25", "").replace("-4", "1"),
            "streams.dm.limits",
            "fills the stream with 0",
        ),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_check_finds(embedded, text, key, why):
    (problem,) = check(embedded.confdir(text, dict(FILES))).errors
    assert problem.key == key
    assert why in problem.why


def test_check_warns_of_a_described_stream_that_nothing_names(embedded):
    (problem,) = check(embedded.confdir(loop(rest="[streams.wsf]\nlimits = [0, 1]"), dict(FILES))).warnings
    assert "no unit or link names wsf; did you mean wfs?" in problem.why


@pytest.mark.parametrize(
    ("array", "table", "why"),
    [
        (np.full((4, 3), np.nan), '[streams.wfs]\nsafe = "flat.fits"', "holds nan, which is not finite"),
        (
            np.full((4, 3), 9.0),
            '[streams.flat]\nsource = "flat.fits"\nlimits = [0, 1]',
            "flat.fits holds 9.0",
        ),
    ],
)
def test_a_product_is_checked_too(embedded, array, table, why):
    hook, files = hook_for(array)
    with pytest.raises(ConfigError, match=why):
        embedded.running(loop(rest=hook + table), files)


@pytest.mark.parametrize("axes", ["numpy", "milk"])
def test_a_safe_frame_from_a_product_needs_no_file_afterwards(embedded, axes):
    flat = np.arange(12.0).reshape(4, 3) / 20
    hook, files = hook_for(flat if axes == "numpy" else flat.T)
    text = loop(rest=hook).replace(f"safe = {SAFE}", f'safe = "flat.fits"\naxes = "{axes}"')
    pipeline = embedded.running(text, files)
    assert np.allclose(embedded.read("dm"), flat)
    assert pipeline.apply() == []
    close(pipeline)
    (pipeline.rootdir / "initdata/flat.fits").unlink()
    assert str(pipeline.open()[-1]) == "safe dm: flat.fits"
    assert np.allclose(embedded.read("dm"), flat)


def test_a_plan_cannot_write_beyond_a_streams_limits_and_teardown_leaves_it_safe(embedded):
    pipeline = embedded.running(loop(), dict(FILES))
    with pipeline.stream("dm") as dm:
        dm.write(np.full(dm.shape, 4.0))
        for beyond in (4.01, np.nan):
            with pytest.raises(MilkPipesError, match="so it was not written"):
                dm.write(np.full(dm.shape, beyond))
        assert (dm.data == 4).all()
    assert "safe dm" in verbs(pipeline.teardown())
    assert is_safe(embedded)


def test_a_safe_frame_keeps_to_the_limits_that_another_pipeline_gives_its_stream(embedded):
    bench, _ = linked(embedded, "one")
    edit(embedded.folder / "bench-conf", "[streams.channel0]", "[streams.channel0]\nlimits = [-0.1, 0.1]")
    with pytest.raises(ConfigError, match=r"leave out 0.25, the safe frame of channel0 in one"):
        bench.apply()
    Pipeline("one").teardown()
    edit(embedded.folder / "bench-conf", "[streams.channel0]", "[streams.channel0]\nsafe = 0")
    bench.apply()
    with pytest.raises(ConfigError, match="the limits of channel0 in bench"):
        Pipeline("one").up("sim")
