"""The layers, substitution and the closed key set: what milk's own confdirs rely on."""

import dataclasses

import pytest

from milk_config import ConfigError, parse_overrides
from milk_config.resolve import confresolve
from support import DELAY, PING_PONG

UNIT = '[compute_units.u]\nexec = "x"\n'
DELAYSEC = "compute_units.delay0.fps.delaysec"


def problems(directory, overrides=None):
    with pytest.raises(ConfigError) as caught:
        confresolve(directory, overrides)
    return str(caught.value).split("\n")


def test_the_ping_pong_resolves_to_a_typed_result(confdir):
    config = confresolve(confdir(PING_PONG, identity=""), {DELAYSEC: 0.02})
    assert (config.name, config.loop_number, config.fps_name("delay0")) == ("basic", 0, "basic_delay0")
    assert config.compute_units["delay0"].exec == DELAY
    assert config.compute_units["delay0"].fps["delaysec"] == 0.02
    assert config.compute_units["delay1"].fps["procinfo.triggersname"] == "middle"
    assert config.systemlinkage == {"loopback": {"input": "source_point", "output": "source_point"}}
    assert (config.kind, config.teardown_kill_tmux) == ("generic", True)


def test_the_result_is_frozen(confdir):
    config = confresolve(confdir(UNIT))
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.name = "other"
    with pytest.raises(TypeError):
        config.compute_units["u"].fps["gain"] = 1


def test_tmux_sessions_are_kept_by_default(confdir):
    assert not confresolve(confdir("", identity='long_name="a"\nname="a"\nloop_number=0')).teardown_kill_tmux


def test_layers_merge_in_order_and_lists_are_replaced_whole(confdir):
    load = '[[dataloads]]\nsource = "{0}.fits"\ntarget = "{0}"\n'
    files = {
        "common/one.toml": f"_l = [1, 2]\n{UNIT}fps = {{ a = 1, b = 1, c = 1, d = 1 }}\n{load.format('x')}",
        "two.toml": "_l = [3]\n[compute_units.u.fps]\nb = 2\nc = 2\nd = 2",
    }
    text = (
        f'includes = ["common/one.toml", "two.toml"]\n[compute_units.u.fps]\nc = 3\nd = 3\n{load.format("y")}'
    )
    config = confresolve(confdir(text, files), {"compute_units.u.fps.d": 4})
    assert config.compute_units["u"].fps == {"a": 1, "b": 2, "c": 3, "d": 4}
    assert config.variables["_l"] == (3,)
    assert [load.target for load in config.dataloads] == ["y"]


@pytest.mark.parametrize(
    "higher", ['"procinfo.RTprio" = 9', "procinfo.RTprio = 9", "procinfo = { RTprio = 9 }"]
)
def test_a_parameter_is_one_key_however_it_is_spelled(confdir, higher):
    files = {"low.toml": UNIT + "[compute_units.u.fps.procinfo]\nRTprio = 1\nenabled = true"}
    config = confresolve(confdir(f'includes = ["low.toml"]\n[compute_units.u.fps]\n{higher}', files))
    assert config.compute_units["u"].fps == {"procinfo.RTprio": 9, "procinfo.enabled": True}


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ('"{_cam}_raw"', "wfscam_raw"),
        ('"{_delay}"', 0.003),
        ('"{_on}"', True),
        ('"{_delay:.1e} s"', "3.0e-03 s"),
        ('"aol{_ln}_wfsim"', "aol7_wfsim"),
        ('["{_delay}", "x{_ln}", 1]', (0.003, "x7", 1)),
        ('"{{_cam}}"', "{_cam}"),
        ('"<_cam>/<name>"', "wfscam/demo"),
        ('"<<_cam>> <none> >> log"', "<_cam> <none> >> log"),
        ('"{compute_units.u.fps.procinfo.RTprio}"', 5),
    ],
)
def test_substitution(confdir, written, value):
    variables = '_cam = "wfscam"\n_delay = 0.003\n_on = true\n_ln = "{loop_number}"\n'
    found = confresolve(confdir(f"_v = {written}\n{variables}{UNIT}fps.procinfo.RTprio = 5")).variables["_v"]
    assert (found, type(found)) == (value, type(value))


def test_an_override_may_be_a_reference_and_is_referred_to(confdir):
    config = confresolve(confdir('_a = 1\n_b = "{_a}"\n_c = 5'), {"_a": "{_c}"})
    assert config.variables["_b"] == 5


def test_hooks_and_dataloads_are_never_substituted(confdir):
    text = """
    hooks = [{ id = "h", type = "command", command = ["awk", "{name}"], product = "p" }]
    dataloads = [{ source = "p", target = "{name}_x" }]
    """
    config = confresolve(confdir(text))
    assert (config.hooks[0].command, config.dataloads[0].target) == (("awk", "{name}"), "{name}_x")


HOOK = '[[hooks]]\nid = "{}"\ntype = "fetch"\nsource = "s"\nproduct = "{}"\n'


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("loop_numbr = 1", "loop_numbr: unknown key; did you mean loop_number? (conf.toml:5)"),
        (
            UNIT + "fps.procinfo.RTPrio = 1",
            "compute_units.u.fps.procinfo.RTPrio: unknown procinfo field; did",
        ),
        (UNIT + "fps.procinfo.RTprio = 99", "compute_units.u.fps.procinfo.RTprio: must be"),
        (UNIT + "fps.procinfo.enabled = 1", "compute_units.u.fps.procinfo.enabled: must be true or false"),
        (UNIT + "fps.gain = [1]", "compute_units.u.fps.gain: must be"),
        ("[compute_units.u]", "compute_units.u.exec: is required"),
        ('[compute_units."a.b"]\nexec = "x"', 'compute_units."a.b": the name must be'),
        (f'[compute_units.{"u" * 60}]\nexec = "x"', f"compute_units.{'u' * 60}: its FPS name"),
        ('_a = "{_nope}"', "_a: refers to {_nope}, a missing key"),
        ('_a = "{_a}"', "_a: references form a cycle"),
        ('_a = "{name.__class__}"', "_a: refers to {name.__class__}, a missing key"),
        ('_a = "{"', "_a: has a lone {"),
        ('_a = "{hooks}"', "_a: {hooks}: hooks and dataloads cannot be referenced"),
        ('kind = "other"', "kind: looked for other.toml"),
        ('includes = ["../x.toml"]', "includes[0]: ../x.toml is outside the confdir"),
        ('includes = ["/etc/x.toml"]', "includes[0]: /etc/x.toml is outside the confdir"),
        ('includes = ["gone.toml"]', "includes[0]: gone.toml is not in the confdir"),
        ('includes = ["deep.toml"]', "includes[0]: deep.toml has includes of its own"),
        (HOOK.format("a", "p") + HOOK.format("a", "q"), "hooks[1].id: 'a' is a duplicate"),
        (HOOK.format("a", "p") + HOOK.format("b", "p"), "hooks[1].product: 'p' is a duplicate"),
        (HOOK.format("a", "d/p"), "hooks[0].product: must be a plain name"),
        (HOOK.format("a", "p.tag"), "hooks[0].product: may not end in .tag"),
        ('[systemlinkage.all]\na = "b"', "systemlinkage.all: the name must be"),
        ('[systemlinkage.m]\na = "a"', "systemlinkage.m.a: links back to itself"),
        ("x = ", "conf.toml: is not valid TOML"),
    ],
)
def test_each_mistake_is_one_line(confdir, text, line):
    (found,) = problems(confdir(text, {"deep.toml": "includes = []"}))
    assert found.startswith(line)


def test_every_mistake_is_told_at_once(confdir):
    found = problems(confdir('bad = 1\n_a = "{_b}"\n[compute_units.u]\nexe = "x"', identity='name = "n"\n'))
    assert {line.partition(":")[0] for line in found} == {
        *("bad", "_a", "long_name", "loop_number", "compute_units.u.exe", "compute_units.u.exec")
    }


@pytest.mark.parametrize("key", ["name", "long_name", "loop_number"])
def test_identity_cannot_be_overridden(confdir, key):
    assert "identity" in problems(confdir(""), {key: 3 if key == "loop_number" else "other"})[0]


@pytest.mark.parametrize(
    ("assignment", "value"),
    [
        ("_n=0.02", 0.02),
        ("_n=true", True),
        ("_n=[1, 2]", [1, 2]),
        ("_n=a=b; $c #d", "a=b; $c #d"),
        ("_n=1.10", 1.1),
        ("_text=1.10", "1.10"),
        ("_text=2024_03_27", "2024_03_27"),
        ("_text=3", 3),
    ],
)
def test_set_reads_toml_and_keeps_text_as_typed(confdir, assignment, value):
    assert list(parse_overrides(confdir('_n = 1\n_text = "x"'), [assignment]).values()) == [value]


@pytest.mark.parametrize(
    "save", [lambda t: b"\xef\xbb\xbf" + t, lambda t: t.replace(b"\n", b"\r\n"), bytes.strip]
)
def test_files_as_editors_save_them(confdir, save):
    folder = confdir('includes = ["é x.toml"]\n_a = "déjà"\n', {"é x.toml": '_b = """un\ndeux"""\n'})
    clean = confresolve(folder)
    for path in folder.iterdir():
        path.write_bytes(save(path.read_bytes()))
    assert confresolve(folder) == clean
    assert confresolve(folder).origin("_a").line == 6


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_another_encoding_is_named(confdir, encoding):
    folder = confdir('_a = "déjà"')
    (folder / "conf.toml").write_bytes((folder / "conf.toml").read_text().encode(encoding))
    assert "save it as UTF-8" in problems(folder)[0]


@pytest.mark.parametrize(
    ("written", "key", "expected"),
    [
        ('fps = "{_all}"', "gain", {"gain": 4, "name": "cam", "procinfo.RTprio": 1}),
        ('fps = "{_all}"', "procinfo.RTprio", {"gain": 1, "name": "cam", "procinfo.RTprio": 4}),
        ('fps.procinfo = "{_all.procinfo}"', "procinfo.RTprio", {"procinfo.RTprio": 4}),
        (
            'fps.procinfo = "{_all.procinfo}"',
            "procinfo.NBthread",
            {"procinfo.RTprio": 1, "procinfo.NBthread": 4},
        ),
    ],
)
def test_one_key_of_a_referenced_table_can_be_overridden(confdir, written, key, expected):
    text = f'_seen = "{{compute_units.a.fps.procinfo.RTprio}}"\n[compute_units.a]\nexec = "x"\n{written}\n'
    text += '[_all]\ngain = 1\nname = "cam"\nprocinfo.RTprio = 1\n'
    config = confresolve(confdir(text), {f"compute_units.a.fps.{key}": 4})
    assert config.compute_units["a"].fps == expected
    assert config.variables["_seen"] == expected["procinfo.RTprio"]


def test_any_table_merges_with_the_reference_below_it(confdir):
    folder = confdir('_frame = { shape = [2], dtype = "int8" }\nstreams.s = "{_frame}"')
    config = confresolve(folder, {"streams.s.dtype": "int16"})
    assert config.streams["s"][2:4] == ((2,), "int16")
    assert config.variables["_frame"]["dtype"] == "int8"


@pytest.mark.parametrize("table", ["compute_units.d", "compute_units.d1", "templates.t"])
def test_set_sees_the_type_that_a_family_or_a_template_ends_up_with(confdir, table):
    text = '_delay = 0.1\n[templates.t]\nexec = "x"\nfps = { delay = "{_delay}", name = "in" }\n'
    folder = confdir(text + '[compute_units.d]\nextends = "t"\ncount = 2')
    typed = parse_overrides(folder, [f"{table}.fps.delay=1e-3", f"{table}.fps.name=2024_03_27"])
    assert list(typed.values()) == [0.001, "2024_03_27"]


def test_a_mistake_in_a_list_is_placed_in_the_list_that_won(confdir):
    hook = '[[hooks]]\nid = "h"\ntype = "fetch"\nsource = "x"\n'
    with pytest.raises(ConfigError, match=r"product: is required \(conf.toml:6\)"):
        confresolve(confdir(f'includes = ["i.toml"]\n{hook}', {"i.toml": hook + 'product = "p"'}))


def test_a_mistake_in_a_family_is_one_line(confdir):
    with pytest.raises(ConfigError) as caught:
        confresolve(confdir('[compute_units.u]\nexec = "{_missing}"\ncount = 3000'))
    assert len(caught.value.problems) == 1


@pytest.mark.parametrize("value", ['"""\n[compute_units.a]\n"""', "[\n['compute_units']\n]"])
def test_a_line_inside_a_value_is_no_table_header(confdir, value):
    with pytest.raises(ConfigError) as caught:
        confresolve(confdir(f"_note = {value}\n[compute_units.a]\n"))
    assert [problem.line for problem in caught.value.problems] == [8]


def test_a_reference_within_a_unit_that_is_no_table(confdir):
    with pytest.raises(ConfigError, match="means something only inside a compute unit, which is a table"):
        confresolve(confdir('compute_units.u = ["{.x}"]'))
