"""Kinds, defaults, templates and copies, and the origin of what they give."""

import resource
import subprocess
import sys
from contextlib import nullcontext

import jsonschema
import pytest
import tomli

from milk_config import ConfigError, confresolve, json_schema
from support import REPOSITORY

FAMILY = """includes = ["site.toml"]
kind = "bench"
[defaults]
exec = "x"
fps = { a = "default", b = "default", c = "default", trigger = "{.fps.source}" }
[templates.t.fps]
b = "template"
c = "template"
[compute_units.u]
extends = "t"
count = 3
fps.c = "unit"
fps.source = "{_prefix}{index}"
[compute_units.u1.fps]
c = "copy"
[compute_units.u2]
enabled = false
[compute_units.camera]
command = ["serve", "{name}"]
"""


@pytest.fixture
def family(confdir, tmp_path, monkeypatch):
    (tmp_path / "bench.toml").write_text('_prefix = "kind"\n_site = "summit"')
    monkeypatch.setenv("MILK_PIPES_KINDS", f"/nowhere:{tmp_path}")
    return confdir(FAMILY, {"site.toml": '# shared\n_prefix = "s"'})


def test_a_copy_beats_its_unit_its_template_and_the_defaults(family):
    units = confresolve(family).compute_units
    assert list(units) == ["u0", "u1", "camera"]
    assert units["u0"].fps == {"a": "default", "b": "template", "c": "unit", "source": "s0", "trigger": "s0"}
    assert (units["u1"].fps["c"], units["u1"].fps["trigger"]) == ("copy", "s1")
    assert (units["camera"].exec, units["camera"].fps, units["camera"].command) == (
        None,
        {},
        ("serve", "demo"),
    )


def test_what_is_printed_has_no_machinery_left(family):
    text = confresolve(family).to_toml()
    assert not any(word in text for word in ("includes", "kind", "defaults", "templates", "extends", "count"))


@pytest.mark.parametrize(
    ("key", "source", "file", "line"),
    [
        ("name", "file", "conf.toml", 2),
        ("_prefix", "file", "site.toml", 2),
        ("_site", "kind", "bench.toml", 2),
        ("compute_units.u0.fps.a", "default", "conf.toml", 9),
        ("compute_units.u0.fps.b", "template", "conf.toml", 11),
        ("compute_units.u0.fps.c", "file", "conf.toml", 16),
        ("compute_units.u1.fps.c", "file", "conf.toml", 19),
        ("compute_units.u1.fps.a", "override", None, None),
    ],
)
def test_origins(family, key, source, file, line):
    origin = confresolve(family, {"compute_units.u1.fps.a": 1}).origin(key)
    assert (origin.source, origin.file and origin.file.rpartition("/")[2], origin.line) == (
        source,
        file,
        line,
    )


def test_an_origin_names_what_was_substituted(family):
    origin = confresolve(family).origin("compute_units.u1.fps.trigger")
    assert (origin.value, origin.references) == ("s1", ("compute_units.u1.fps.source",))


def test_an_inherited_mistake_is_placed_in_its_template(confdir):
    text = '[templates.t]\nexec = "x"\nfps.procinfo.RTprio = 99\n[compute_units.u]\nextends = "t"'
    with pytest.raises(ConfigError, match=r"compute_units.u.fps.procinfo.RTprio: .*\(conf.toml:7\)"):
        confresolve(confdir(text))


def test_link_names_env_and_streams(confdir):
    text = """
    env = { A = "top", B = "top" }
    runstart = ["u", "off"]
    streams.s = { name = "{name}_s", shape = [2, 3], dtype = "uint16" }
    systemlinkage.sim."aol{loop_number}_dm" = "{name}_dm"
    compute_units.u = { exec = "x", env.B = 2 }
    compute_units.off = { exec = "x", enabled = false }
    """
    config = confresolve(confdir(text))
    assert config.systemlinkage["sim"] == {"aol7_dm": "demo_dm"}
    assert config.compute_units["u"].env == {"A": "top", "B": "2"}
    assert (config.streams["s"].name, config.runstart) == ("demo_s", ("u",))


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ('env.API_TOKEN = "x"', "looks like a secret"),
        ('compute_units.u = { exec = "x", secrets.KEY = "id" }', "is for hooks and `command` units"),
        ('compute_units.u = { exec = "x", command = ["y"] }', "does not go with `command`"),
        ('compute_units.u = { extends = "nope" }', "no template named 'nope'"),
        ('runstart = ["nope"]', "no unit named 'nope'"),
        ("modes.sim.u.gain = 1", "no linkage named 'sim'"),
        ("streams.s.shape = [1]", "is required without a source"),
    ],
)
def test_refusals(confdir, text, why):
    with pytest.raises(ConfigError, match=why):
        confresolve(confdir(text))


def _chain(link, first):
    return f"_v0 = {first}\n" + "".join(f"_v{n + 1} = {link.replace('@', f'_v{n}')}\n" for n in range(60))


@pytest.mark.parametrize(
    "text",
    [
        _chain('"{@}{@}"', '"xx"'),
        _chain('["{@}", "{@}"]', "[1]"),
        '_a = "{loop_number:999999999999}"',
        '_a = "{loop_number:.999999999f}"',
        'compute_units.u = { exec = "x", count = 1000000000 }',
        f'compute_units.u = {{ exec = "x", count = 9999, _big = "{"x" * 60000}" }}',
        f"_a = {'[' * 100}{']' * 100}",
    ],
    ids=range(7),
)
def test_limits_refuse_within_200_mb_and_little_cpu(confdir, text):
    def confine():
        resource.setrlimit(resource.RLIMIT_AS, (200 * 10**6,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (3, 3))

    argv = [
        sys.executable,
        "-c",
        "import sys, milk_config; milk_config.confresolve(sys.argv[1])",
        confdir(text),
    ]
    assert "ConfigError" in subprocess.run(argv, preexec_fn=confine, capture_output=True, text=True).stderr


def test_a_chain_of_references_may_be_any_length(confdir):
    text = "".join(f'_v{n} = "{{_v{n + 1}}}"\n' for n in range(5000)) + "_v5000 = 1.5"
    assert confresolve(confdir(text)).variables["_v0"] == 1.5


@pytest.mark.parametrize(
    "path", sorted(REPOSITORY.glob("examples/pipelines/*/conf.toml")), ids=lambda p: p.parent.name
)
def test_the_schema_accepts_the_examples_and_no_unknown_key(path):
    written = tomli.loads(path.read_text())
    jsonschema.validate(written, json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**written, "loop_numbr": 1}, json_schema())


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ('compute_units.a = { exec = "x", enabled = "{_on}" }', True),
        ('compute_units.a = { exec = "x", count = "{_n}" }', False),
        ('includes = "{_none}"', False),
        ('hooks = "{_none}"', False),
    ],
)
def test_the_schema_and_the_resolver_agree_on_where_a_reference_may_stand(confdir, text, is_valid):
    folder = confdir(f"_on = true\n_n = 2\n_none = []\n{text}")
    written = tomli.loads((folder / "conf.toml").read_text())
    assert jsonschema.Draft202012Validator(json_schema()).is_valid(written) == is_valid
    with nullcontext() if is_valid else pytest.raises(ConfigError):
        confresolve(folder)
