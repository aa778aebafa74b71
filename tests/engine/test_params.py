"""A value lands whole in its own parameter, or not at all."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from milk_pipes import MilkPipesError
from milk_pipes.engine.choice import chosen_engine
from milk_pipes.engine.engines import open_engine
from milk_pipes.engine.params import FpsError
from support import DELAY, HAS_MILK, INPUT, delay

TRAPS = """
from milk_pipes.unit import Parameter, Unit

class Traps(Unit):
    loopgain = Parameter(0.0, type="FLOAT32")
    inner = Parameter(0.0, type="FLOAT32", key="loop.gain")
    gainmax = Parameter(0.0, type="FLOAT32")
    gain = Parameter(0.0, type="FLOAT32")
    loopON = Parameter(False)
    i32 = Parameter(0, type="INT32")
    u32 = Parameter(0, type="UINT32")
    i64 = Parameter(0)
    u64 = Parameter(0, type="UINT64")
    f64 = Parameter(0.0)
    label = Parameter("")

Traps.main()
"""
C_TRAPS = "milk-fpsexec-test-traps"  # a C unit with these parameters, and `limitmax` before `limit`
needs_c_traps = pytest.mark.skipif(not (HAS_MILK and shutil.which(C_TRAPS)), reason=f"needs {C_TRAPS}")
GOOD = {
    "gain": 2.0,
    "loop.gain": 3.0,
    "loopgain": 0.01,
    "loopON": True,
    "f64": 1e300,
    "label": "é" * 31 + ";",
    "i32": -(2**31),
    "u32": 2**32 - 1,
    "i64": -(2**63),
    "u64": 2**64 - 1,
    "procinfo.triggerdelay": 0.002,
    "procinfo.enabled": False,
}
BAD = [
    *(("gain", value) for value in (1e60, 1e-60, float("nan"), True, "1")),
    *(("loopON", value) for value in (1, "ON")),
    *(("i32", value) for value in (2**31, 3.0, True)),
    *(("label", value) for value in (3, "é" * 32, "x" * 64, "a\0b")),
    *(("u32", -1), ("u64", 2**64), ("procinfo.RTprio", 999), ("gai", 1.0)),
]


def check_contract(engine):
    for key, value in GOOD.items():
        before = engine.read("my_gain").values
        engine.write("my_gain", {key: value})
        assert engine.read("my_gain").values == {**before, key: value}
    before = engine.read("my_gain").values
    for key, value in BAD:
        with pytest.raises(FpsError, match=key):
            engine.write("my_gain", {"f64": 1.0, key: value})
    assert engine.read("my_gain").values == before


def test_values_of_a_python_unit(machine):
    (script := machine.folder / "traps.py").write_text(TRAPS)
    machine.run(sys.executable, script, "-procinfo", "my_gain:fpsinit")
    check_contract(open_engine())


@needs_c_traps
def test_values_of_a_c_unit_and_a_key_that_milk_cannot_reach(milk):
    milk.run(C_TRAPS, "-procinfo", "my_gain:fpsinit")
    check_contract(engine := open_engine())
    with pytest.raises(FpsError, match="would take it for limitmax"):
        engine.write("my_gain", {"limit": 1.0})
    seen = milk.run("milk-fps-info", "my_gain").stdout
    assert all(text in seen for text in ("2.0", "3.0", "0.01"))


@pytest.mark.parametrize("size", [0, 20, 3000])
def test_a_damaged_fps_is_an_error_and_the_engine_goes_on(machine, capfd, size):
    umask = os.umask(0o027)
    machine.pipeline(
        delay("a", "x", "y") + delay("b", "x", "y") + "[streams.x]\nshape=[2]\ndtype='int8'"
    ).deploy()
    engine = open_engine()
    os.truncate(engine.fps_path("demo_a"), size)
    with pytest.raises(FpsError):
        engine.read("demo_a")
    assert engine.read("demo_b").values["in_name"] == "x"
    assert engine.read("demo_none") is None
    assert os.umask(umask) == 0o027
    assert capfd.readouterr() == ("", "")
    assert "pyMilk" not in sys.modules


def test_a_damaged_fps_among_others_keeps_no_switch_on(machine):
    (script := machine.folder / "traps.py").write_text(TRAPS)
    engine = open_engine()
    for name in "abcde":
        machine.run(sys.executable, script, "-procinfo", f"{name}:fpsinit")
        engine.write(name, {"loopON": name != "e"})
    os.truncate(engine.fps_path("b"), 20)
    engine.fps_path("d").unlink()
    a, b, c, d, e = engine.turn_off({name: ["loopON"] for name in "abcde"})
    assert (a, c, e) == ({"loopON": True}, {"loopON": True}, {})
    assert isinstance(b, FpsError)
    assert isinstance(d, FileNotFoundError)
    assert [engine.read(name).values["loopON"] for name in "ace"] == [False] * 3


def test_the_choice_of_engine(machine, monkeypatch):
    assert chosen_engine() == machine.engine
    monkeypatch.setenv("MILK_SHM_DIR", "/nowhere")
    with pytest.raises(MilkPipesError, match="/nowhere, which is not a folder"):
        open_engine()
    monkeypatch.setenv("MILK_PIPES_ENGINE", "other")
    with pytest.raises(MilkPipesError, match="milk or embedded"):
        chosen_engine()
    monkeypatch.delenv("MILK_PIPES_ENGINE")
    monkeypatch.setenv("MILK_INSTALLDIR", "/somewhere")
    assert chosen_engine() == "milk"


def test_nothing_stands_in_silently(embedded, monkeypatch):
    pipeline = embedded.pipeline(delay("a", "x", "y"))
    (embedded.shm / "real.fps.shm").touch()
    with pytest.raises(MilkPipesError, match="holds milk's FPS files"):
        pipeline.deploy()
    (embedded.shm / "real.fps.shm").unlink()
    (embedded.folder / DELAY).touch(0o755)
    monkeypatch.setenv("PATH", f"{embedded.folder}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", "")
    for engine in ("", "milk"):
        monkeypatch.setenv("MILK_PIPES_ENGINE", engine)
        (embedded.folder / DELAY).write_text("#!/bin/sh\ntouch $MILK_SHM_DIR/probe.fps.shm")
        assert "pyMilk" in embedded.run("milk-pipes", "deploy", "-p", "demo", status=1).stderr


def test_threads_that_share_a_pipeline_get_their_own_answers(machine):
    pipeline = machine.pipeline(INPUT + delay("a", "input", "x", 0.25) + delay("b", "input", "y", 0.5))
    pipeline.deploy()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(pipeline.get, ["a.delaysec", "b.delaysec"] * 100)) == [0.25, 0.5] * 100
