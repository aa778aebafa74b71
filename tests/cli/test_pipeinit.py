import json

import tomli

from support import CHAIN, calibration, edit


def test_from_an_example_to_an_export(embedded):
    run = lambda *words, **options: embedded.run("milk-pipeinit", *words, **options).stdout  # noqa: E731
    assert run("clone", "--example", "calibrated") == "calibrated-conf\n"
    assert "hook flat has yet to make flat.fits" in run("check", "calibrated-conf")
    planned = run("consolidate", "calibrated-conf", "--dry-run")
    assert run("consolidate", "calibrated-conf") == planned
    assert "product flat.csv is missing" in planned
    assert run("consolidate", "calibrated-conf") == "nothing to do\n"
    assert run("init", "calibrated-conf", "--set", "_lag=0.5").endswith("/cal-rootdir\n")
    assert [line.split()[:3] for line in run("list").splitlines()[1:]] == [
        ["cal-rootdir", "rootdir", "cal"],
        ["calibrated-conf", "confdir", "cal"],
    ]
    assert "no drift" in run("drift", "cal-rootdir")
    edit(embedded.folder / "calibrated-conf", "naive_mode = true", "naive_mode = false")
    assert "compute_units.lag.fps.naive_mode: true -> false" in run("drift", "cal-rootdir")
    assert "conf/conf.toml" in run("resync", "cal-rootdir")
    resolved = run("resolve", "cal-rootdir")
    assert tomli.loads(resolved)["compute_units"]["lag"]["fps"]["delaysec"] == 0.5
    assert run("resolve", run("export", "cal-rootdir", "out").strip()) == resolved
    assert "0.5 ->" in run("resync", "cal-rootdir", "--unset", "_lag")


def test_the_json_that_scripts_rely_on(embedded):
    text, files = calibration([[1.0]])
    confdir = embedded.confdir('_note = "{{x}} é"\n' + CHAIN + text, files)
    ask = lambda *words: embedded.json("milk-pipeinit", *words)  # noqa: E731
    tree = ask("resolve", confdir, "--set", "compute_units.a.fps.delaysec=0.5")
    assert tree["_note"] == "{x} é"
    assert tree["compute_units"]["a"]["fps"]["delaysec"] == 0.5
    origin = ask("show", confdir, "loop_number")["values"]["loop_number"]
    assert (origin["value"], origin["source"], origin["line"]) == (7, "file", 3)
    assert origin["file"].endswith("conf.toml")
    assert ask("check", confdir)["ok"] is True
    assert ask("consolidate", confdir)["actions"][0]["subject"] == "flat"
    rootdir = ask("init", confdir)["rootdir"]
    assert ask("drift", rootdir)["artifacts"]["initdata/flat.fits"] == {
        "source": "unchanged",
        "local": "unchanged",
    }
    assert ask("resync", rootdir) == {"actions": [], "changes": []}
    assert [folder["kind"] for folder in ask("list")["folders"]] == ["confdir", "rootdir"]
    assert "compute_units" in ask("schema")["properties"]


def test_check_exits_1_on_an_error_and_0_on_a_warning(embedded):
    confdir = embedded.confdir(CHAIN.replace('in_name = "input"', 'in_name = "camera"'))
    assert "Warning: " in embedded.run("milk-pipeinit", "check", confdir).stderr
    edit(confdir, "naive_mode", "naive")
    found = json.loads(embedded.run("milk-pipeinit", "check", confdir, "--json", status=1).stdout)
    assert [problem["key"] for problem in found["errors"]] == [f"compute_units.{u}.fps.naive" for u in "ab"]
