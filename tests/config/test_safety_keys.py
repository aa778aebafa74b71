"""The keys that keep a mirror safe, and those that say how a unit starts and stops."""

import pytest

from milk_config import ConfigError, confresolve
from milk_pipes import init

UNIT = '[compute_units.u]\nexec = "x"\n'
COMMAND = '[compute_units.c]\ncommand = ["x"]\n'
KIND = "_most = 1.0\ndefaults.limits.loop.gain = [0.0, '{_most}']\nstreams.dm.limits = [-1, 1]\n"
GAIN = "compute_units.u.limits.loop.gain"


def test_they_resolve_to_typed_values(confdir):
    text = """
    guard.stall = false
    defaults = { limits.gain = [0, inf], taskset = "0" }
    streams.dm = { safe = "flat.fits", axes = "milk", limits = [-1, 1] }
    compute_units.off = { exec = "x", enabled = false }
    compute_units.c = { command = ["x"], writes = ["wfs"], ready.port = 7000, respawn = true }
    compute_units.u = { exec = "x", after = ["c", "off"], limits."loop.leak" = [0, 1], stop_timeout = 6 }
    """
    config = confresolve(confdir(text))
    unit, command = config.compute_units["u"], config.compute_units["c"]
    assert unit.limits == {"gain": (0, float("inf")), "loop.leak": (0, 1)}
    assert (unit.after, unit.stop_timeout, unit.taskset) == (("c",), 6, "")
    assert (command.limits, command.taskset, command.ready.port, command.writes) == ({}, "0", 7000, ("wfs",))
    assert config.guard.stall is False
    assert config.created_streams() == {}
    assert confresolve(confdir(config.to_toml(), identity="")) == config


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (UNIT + "limits.gain = [1, 0]", "limits.gain: must be [low, high], and 1 is above 0"),
        (UNIT + "limits.gain = [1]", "limits.gain: must be a list of two numbers"),
        (UNIT + "limits.gain = [0, nan]", "limits.gain[1]: must be a number, not nan"),
        (UNIT + "limits.gain = [false, 1]", "limits.gain[0]: must be a number"),
        (UNIT + "limits = [0, 1]", "limits: must be a table"),
        (COMMAND + "limits.gain = [0, 1]", "limits: does not go with `command`"),
        (UNIT + 'taskset = "0"', "taskset: is for `command` units"),
        (COMMAND + 'taskset = "a"', "taskset: must be a list of CPUs"),
        (UNIT + 'after = ["v"]', "after[0]: no unit named 'v'"),
        (UNIT + 'after = ["u"]', "after: goes round in a circle: u after u"),
        (UNIT + 'after = ["c"]\n' + COMMAND + 'after = ["u"]', "goes round in a circle"),
        (UNIT + "ready.timeout = 1", "ready: takes exactly one of stream, port and log"),
        (UNIT + 'ready = { port = 1, log = "x" }', "ready: takes exactly one"),
        (UNIT + "stop_timeout = 0", "stop_timeout: must be a number of seconds above 0"),
        (UNIT + 'reads = "wfs"', "reads: must be a list"),
        ("guard.stall = true", "guard.stall: must be a number of seconds above 0, or false"),
        ("guard.stall = 0", "guard.stall: must be a number of seconds above 0, or false"),
        ("streams.dm.safe = nan", "safe: must be a number, or the name of a FITS product"),
        ('streams.dm.safe = "../x.fits"', "safe: must be a number, or the name of a FITS product"),
        ('streams.dm.dtype = "float32"', "shape: is required without a source"),
        ('streams.a.name = "dm"\nstreams.b.name = "dm"', "'dm' is a duplicate"),
    ],
)
def test_each_mistake_is_one_line(confdir, text, line):
    with pytest.raises(ConfigError) as caught:
        confresolve(confdir(text))
    (problem,) = caught.value.problems
    assert line in str(problem)


@pytest.fixture
def of_a_kind(confdir, tmp_path, monkeypatch):
    (tmp_path / "dm.toml").write_text(KIND)
    monkeypatch.setenv("MILK_PIPES_KINDS", str(tmp_path))
    return lambda top="", unit="": confdir(f'kind = "dm"\n{top}\n{UNIT}{unit}')


@pytest.mark.parametrize(
    ("top", "unit", "widened"),
    [
        ("", "limits.loop.gain = [0.1, 0.5]", None),
        ("", "limits.leak = [0, 9]", None),
        ("_most = 0.5", "", None),
        ("", 'limits."loop.gain" = [0, 2]', GAIN),
        ("defaults.limits.loop.gain = [-1, 1]", "", GAIN),
        ("_most = 2.0", "", GAIN),
        ("streams.dm.limits = [-1, 1.5]", "", "streams.dm.limits"),
    ],
)
def test_a_stronger_layer_may_only_narrow_a_kinds_limits(of_a_kind, top, unit, widened):
    if not widened:
        assert confresolve(of_a_kind(top, unit)).compute_units["u"].limits["loop.gain"].high <= 1
        return
    with pytest.raises(ConfigError, match="may narrow them but not widen them") as caught:
        confresolve(of_a_kind(top, unit))
    assert [problem.key for problem in caught.value.problems] == [widened]


@pytest.mark.parametrize(
    "overrides", [{GAIN: [0, 2]}, {"_most": 2}, {"includes": []}, {"compute_units.u.extends": "wide"}]
)
def test_an_override_may_not_widen_any_even_from_afar(confdir, overrides):
    files = {"more.toml": "templates.narrow.limits.loop.gain = [0, '{_most}']"}
    top = '_most = 1\nincludes = ["more.toml"]\ntemplates = { wide = {}, narrow = {} }\n'
    text = top + UNIT + 'extends = "narrow"'
    folder = confdir(text, files)
    assert confresolve(folder, {GAIN: [0, 0.5]}).compute_units["u"].limits == {"loop.gain": (0, 0.5)}
    with pytest.raises(ConfigError, match="an override may narrow them but not widen them"):
        confresolve(folder, overrides)


def test_a_recorded_override_does_not_outlast_narrower_files(confdir):
    rootdir = init(confdir(UNIT + "limits.loop.gain = [0, 1]"), overrides={GAIN: [0, 0.5]})
    file = rootdir / "conf/conf.toml"
    file.write_text(file.read_text().replace("[0, 1]", "[0, 0.2]"))
    with pytest.raises(ConfigError, match="not widen them"):
        confresolve(rootdir)
