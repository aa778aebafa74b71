import hashlib
import os
import shutil
import subprocess

import pytest
import tomli

from milk_config import ConfigError, confresolve
from milk_pipes import MilkPipesError, consolidate, drift, export, init, resync
from support import contents, edit, verbs

TEXT = """includes = ["site.toml"]
hooks = [{ id = "f", type = "fetch", source = "calib", product = "flat" }]
compute_units.u = { exec = "x", fps = { gain = 0.1, leak = 0.5 } }
"""
FILES = {"site.toml": "_site = 1\n", "calib": "one", "scripts/tool": "t", "notes.txt": "n"}
GAIN = "compute_units.u.fps.gain"


@pytest.fixture
def source(embedded):
    return embedded.confdir(TEXT, FILES)


def drifted(rootdir):
    return {
        key: tuple(status) for key, status in drift(rootdir).artifacts.items() if set(status) != {"unchanged"}
    }


def test_init_builds_the_rootdir_with_its_provenance(source):
    git = ["git", "-C", source, "-c", "user.name=t", "-c", "user.email=t@example.org"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "x"]):
        subprocess.run([*git, *words], check=True)
    rootdir = init(source, overrides={GAIN: 0.2})
    assert rootdir == source.parent / "demo-rootdir"
    assert {"conf", "initdata", "work", "logs", "snapshots", "provenance.toml"} <= set(os.listdir(rootdir))
    record = tomli.loads((rootdir / "provenance.toml").read_text())
    assert set(record["artifacts"]) == {
        "conf/conf.toml",
        "conf/site.toml",
        "conf/scripts/tool",
        "initdata/flat",
    }
    assert record["artifacts"]["initdata/flat"] == hashlib.sha256(b"one").hexdigest()
    assert (record["format"], record["confdir"], record["git_dirty"]) == (1, str(source), False)
    assert len(record["git_commit"]) >= 40
    shutil.rmtree(source)
    assert confresolve(rootdir).compute_units["u"].fps["gain"] == 0.2


def test_init_is_whole_or_nothing_and_refuses_an_existing_rootdir(source):
    (source / "calib").rename(source / "away")
    with pytest.raises(MilkPipesError, match="does not exist"):
        init(source)
    assert os.listdir(source.parent) == ["demo-conf"]
    (source / "away").rename(source / "calib")
    before = contents(rootdir := init(source))
    with pytest.raises(MilkPipesError, match="already exists"):
        init(source)
    assert contents(rootdir) == before


def test_a_newer_format_is_refused_by_name(source):
    edit((rootdir := init(source)) / "provenance.toml", "format = 1", "format = 2")
    with pytest.raises(ConfigError, match="upgrade milk-pipes"):
        confresolve(rootdir)


def test_drift_tells_each_side_and_each_key_and_resync_clears_it(source):
    rootdir = init(source, overrides={"compute_units.u.fps.leak": 0.9})
    assert drifted(rootdir) == {}
    assert drift(rootdir).changes == []
    edit(source, 'exec = "x", fps = { gain = 0.1, leak = 0.5', 'exec = "y", fps = { gain = 0.3, leak = 0.6')
    edit(source, '"calib"', '"notes.txt"')
    (source / "scripts/tool").rename(source / "scripts/new")
    assert drifted(rootdir) == {
        "conf/conf.toml": ("modified", "unchanged"),
        "conf/scripts/new": ("added", "unchanged"),
        "conf/scripts/tool": ("removed", "unchanged"),
        "initdata/flat": ("stale", "unchanged"),
    }
    changes = {change.key: change[1:] for change in drift(rootdir).changes if change.key != "hooks"}
    assert changes == {"compute_units.u.exec": ("x", "y", True), GAIN: (0.1, 0.3, False)}
    resync(rootdir)
    assert drifted(rootdir) == {}
    assert (rootdir / "initdata/flat").read_text() == "n"
    assert confresolve(rootdir).compute_units["u"].fps == {"gain": 0.3, "leak": 0.9}
    assert resync(rootdir).actions == []


def test_overrides_are_added_and_unset(source):
    rootdir = init(source, overrides={GAIN: 0.2})
    resync(rootdir, overrides={"_site": 5})
    assert confresolve(rootdir).overrides == {GAIN: 0.2, "_site": 5}
    resync(rootdir, unset=[GAIN])
    assert confresolve(rootdir).compute_units["u"].fps["gain"] == 0.1
    with pytest.raises(MilkPipesError, match="no override"):
        resync(rootdir, unset=[GAIN])


def test_one_artifact_alone(source):
    rootdir = init(source)
    edit(source, "0.1", "0.2")
    edit(source / "site.toml", "1", "2")
    assert verbs(resync(rootdir, artifacts=["site.toml"]).actions) == ["copy conf/site.toml"]
    assert list(drifted(rootdir)) == ["conf/conf.toml"]


def test_a_hand_edit_is_kept_refused_or_backed_up(source):
    rootdir = init(source)
    (rootdir / "conf/site.toml").write_text("_site = 99")
    (rootdir / "conf/todo.txt").write_text("mine")
    edit(source, "0.1", "0.2")
    resync(rootdir)
    assert drifted(rootdir) == {"conf/site.toml": ("unchanged", "modified")}
    edit(source / "site.toml", "1", "2")
    before = contents(rootdir)
    with pytest.raises(MilkPipesError, match=r"conf/site.toml: changed both.*--overwrite-local"):
        resync(rootdir)
    assert contents(rootdir) == before
    resync(rootdir, overwrite_local=True)
    assert drifted(rootdir) == {}
    assert {b"_site = 99", b"mine"} <= set(contents(rootdir).values())


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("loop_number = 7", "loop_number = 8", "identity"),
        ("0.1", '"{_gone}"', "missing key"),
        ("0.1", "", "TOML"),
    ],
)
def test_a_refused_resync_leaves_the_rootdir_whole(source, old, new, why):
    before = contents(rootdir := init(source))
    edit(source, old, new)
    assert "conf/conf.toml" in drifted(rootdir)
    with pytest.raises(MilkPipesError, match=why):
        resync(rootdir)
    assert contents(rootdir) == before


def test_a_product_whose_hook_is_gone_goes(source):
    rootdir = init(source)
    edit(source, "hooks = [", "_hooks = [")
    assert "remove initdata/flat" in verbs(resync(rootdir).actions)
    assert os.listdir(rootdir / "initdata") == []


def test_a_kind_is_pinned_tracked_and_exported(source, tmp_path, monkeypatch):
    (kind := tmp_path / "bench.toml").write_text("_from_kind = 1")
    edit(source, "includes", 'kind = "bench"\nincludes')
    with monkeypatch.context() as patch:
        patch.setenv("MILK_PIPES_KINDS", str(tmp_path))
        rootdir = init(source, overrides={GAIN: 0.2})
    kind.write_text("_from_kind = 2")
    assert confresolve(rootdir).variables["_from_kind"] == 1
    assert drifted(rootdir) == {"kind/bench.toml": ("modified", "unchanged")}
    resync(rootdir)
    copy = export(rootdir, tmp_path / "out")
    assert confresolve(copy) == confresolve(rootdir)
    assert confresolve(copy).variables["_from_kind"] == 2
    assert consolidate(copy) == []
    assert (init(copy) / "initdata/flat").read_text() == "one"


def test_a_confdir_and_its_rootdir_may_move_together(source, tmp_path):
    (moved := tmp_path / "moved").mkdir()
    for folder in (init(source), source):
        folder.rename(moved / folder.name)
    assert drifted(moved / "demo-rootdir") == {}


def test_a_change_of_env_fetches_nothing_anew(source):
    rootdir = init(source)
    (source / "calib").write_text("two")
    resync(rootdir, overrides={"env.THREADS": 2})
    assert (rootdir / "initdata/flat").read_text() == "one"
    assert consolidate(source) == []


def test_a_former_product_stays_while_a_stream_loads_it(source):
    rootdir = init(source)
    edit(source, TEXT.split("\n")[1], 'streams.flat.source = "flat"')
    assert verbs(resync(rootdir).actions) == ["copy conf/conf.toml"]


def test_a_copied_pair_follows_the_copied_confdir(source, tmp_path):
    for folder in (source, init(source)):
        shutil.copytree(folder, tmp_path / "copy" / folder.name)
    assert drift(tmp_path / "copy/demo-rootdir").confdir == tmp_path / "copy/demo-conf"


def test_identity_is_that_of_init_whatever_the_rootdir_says_now(source):
    rootdir = init(source)
    edit(rootdir / "conf", "loop_number = 7", "loop_number = 8")
    resync(rootdir, overwrite_local=True)
    (rootdir / "conf/conf.toml").write_text("[")
    edit(source, "loop_number = 7", "loop_number = 9")
    with pytest.raises(MilkPipesError, match="loop_number changed from 7 to 9"):
        resync(rootdir, overwrite_local=True)


def test_a_confdir_that_does_not_parse_makes_no_product_drift(source):
    rootdir = init(source)
    edit(source, "gain = 0.1", "gain = ")
    assert drifted(rootdir) == {"conf/conf.toml": ("modified", "unchanged")}
    assert drift(rootdir).problems


def test_an_export_has_the_toml_files_that_were_not_merged(source, tmp_path):
    (source / "optics.toml").write_text("diameter = 8")
    exported = export(init(source), tmp_path / "out")
    assert sorted(path.name for path in exported.glob("*.toml")) == ["conf.toml", "optics.toml"]
