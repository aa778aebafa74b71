import pytest

from milk_pipes import MilkPipesError, clone, init, list_folders
from support import Heard, contents

FILES = {"common/a.toml": "", "scripts/deep/tool": "x"}
LITTER = (
    "README",
    "data/p.toml",
    "scripts/__pycache__/x.pyc",
    "scripts/.tool.swp",
    "scripts/tool~",
    ".#a.toml",
)


def test_clone_copies_the_conf_files_alone(confdir, tmp_path):
    copy = clone(confdir("", FILES | dict.fromkeys(LITTER, "")), tmp_path / "elsewhere")
    assert set(contents(copy)) == {"conf.toml", ".gitignore", *FILES}
    assert (copy / ".gitignore").read_text() == "data/\n"


def test_an_existing_clone_is_refused_copied_over_or_replaced(confdir, tmp_path):
    source = confdir("", FILES)
    copy = clone(source, tmp_path / "to")
    (copy / "data").mkdir()
    for name in ("conf.toml", "extra.toml", "notes.txt", "data/p"):
        (copy / name).write_text("# mine")
    with pytest.raises(MilkPipesError, match="already exists; -u"):
        clone(source, tmp_path / "to")
    clone(source, tmp_path / "to", update=True)
    assert contents(copy)["conf.toml"] == contents(source)["conf.toml"]
    assert "extra.toml" in contents(copy)
    clone(source, tmp_path / "to", delete=True)
    assert set(contents(copy)) == {"conf.toml", ".gitignore", "notes.txt", "data/p", *FILES}


def test_a_confdir_is_not_cloned_onto_itself(confdir, tmp_path):
    with pytest.raises(MilkPipesError, match="the source itself"):
        clone(confdir(""), tmp_path, delete=True)


def test_clone_says_when_a_source_stays_behind(confdir, tmp_path):
    text = 'hooks = [{ id = "f", type = "fetch", source = "calib/f", product = "f" }]'
    clone(confdir(text, {"calib/f": "x"}), tmp_path / "to", listener=(heard := Heard()))
    assert heard.said("calib/f, which stays behind")


def test_examples_are_ours_or_milks(confdir, tmp_path, monkeypatch):
    assert clone("pipelinebasic", tmp_path, example=True).name == "pipelinebasic-conf"
    with pytest.raises(MilkPipesError, match="did you mean aoloop"):
        clone("aolop", tmp_path, example=True)
    clone(confdir(""), tmp_path / "root/milk-examples/pipelines")
    monkeypatch.setenv("MILK_ROOT", str(tmp_path / "root"))
    assert (clone("demo", tmp_path / "to", milk=True) / "conf.toml").exists()


def test_list_shows_confdirs_and_rootdirs_even_broken(confdir, tmp_path):
    folder = confdir("")
    init(folder)
    (folder / "conf.toml").write_text("[")
    found = [(f.kind, f.name, bool(f.problem)) for f in list_folders(tmp_path)]
    assert found == [("confdir", None, True), ("rootdir", "demo", False)]


def test_replacing_conf_files_deletes_nothing_in_a_shared_folder(confdir, tmp_path):
    copy = clone(source := confdir(""), tmp_path / "elsewhere")
    (shared := tmp_path / "shared").mkdir()
    (shared / "tool.py").touch()
    (copy / "scripts").symlink_to(shared)
    clone(source, copy.parent, delete=True)
    assert (shared / "tool.py").exists()
