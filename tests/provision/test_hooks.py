import hashlib
import os
import signal
import subprocess

import pytest
import tomli

from milk_pipes import MilkPipesError, consolidate
from support import contents, edit, eventually, is_alive

MAKE = """
[[hooks]]
id = "make"
type = "command"
command = ["sh", "../scripts/make.sh"]
inputs = ["calib.txt"]
product = "made"
"""
THEN = '[[hooks]]\nid = "then"\ntype = "command"\ncommand = ["cp", "made", "copy"]\n'
THEN += 'inputs = ["made"]\nproduct = "copy"\n'
FILES = {"scripts/make.sh": "cat ../calib.txt > made", "scripts/other.sh": "", "calib.txt": "one"}


def fetch(source):
    return f'hooks = [{{ id = "f", type = "fetch", source = "{source}", product = "got" }}]'


def why(folder, **options):
    return {action.subject: action.detail for action in consolidate(folder, **options)}


def test_a_hook_runs_once_in_data_and_is_tagged(confdir):
    folder = confdir(MAKE, FILES)
    assert why(folder, dry_run=True) == {"make": "its product made is missing"}
    assert not (folder / "data").exists()
    consolidate(folder)
    tag = tomli.loads((folder / "data/made.tag").read_text())
    assert (tag["hook_id"], tag["size"], tag["content_hash"]) == (
        "make",
        3,
        hashlib.sha256(b"one").hexdigest(),
    )
    before = contents(folder)
    assert consolidate(folder) == []
    assert contents(folder) == before
    assert sorted(os.listdir(folder / "data")) == ["made", "made.tag"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda f: (f / "data/made").unlink(), "is missing"),
        (lambda f: (f / "data/made").write_text("two"), "content of made changed"),
        (lambda f: (f / "data/made.tag").write_text(""), "damaged"),
        (lambda f: (f / "data/made.tag").write_text('hook_id = "ma'), "damaged"),
        (lambda f: edit(f, '"sh",', '"sh", "-e",'), "declaration changed"),
        (lambda f: edit(f / "scripts/make.sh", "cat", "cat "), "scripts/make.sh changed"),
        (lambda f: edit(f / "calib.txt", "one", "two"), "calib.txt changed"),
    ],
)
def test_what_makes_a_hook_pending(confdir, change, reason):
    consolidate(folder := confdir(MAKE, FILES))
    (folder / "scripts/other.sh").write_text("not named")
    assert why(folder) == {}
    change(folder)
    assert reason in why(folder)["make"]
    assert why(folder) == {}


def test_a_later_hook_follows_its_input_only_if_that_changed(confdir):
    consolidate(folder := confdir(MAKE + THEN, FILES))
    assert list(why(folder, refetch=["make"])) == ["make"]
    edit(folder / "calib.txt", "one", "two")
    assert list(why(folder, dry_run=True)) == list(why(folder)) == ["make", "then"]
    assert (folder / "data/copy").read_text() == "two"


def test_an_input_edited_during_the_run_leaves_it_pending(confdir):
    consolidate(folder := confdir(MAKE, FILES | {"scripts/make.sh": "touch made; echo x >> ../calib.txt"}))
    assert "calib.txt changed" in why(folder, dry_run=True)["make"]


def test_a_large_product_is_known_without_reading_it_and_a_disguised_edit_is_seen(confdir, monkeypatch):
    consolidate(folder := confdir(fetch("big"), {"big": b"a" * 2**20}))
    with monkeypatch.context() as patch:
        patch.delattr(hashlib, "file_digest")
        assert why(folder) == {}
    was = (product := folder / "data/got").stat()
    product.write_bytes(b"b" * 2**20)
    os.utime(product, ns=(was.st_atime_ns, was.st_mtime_ns))
    assert "changed" in why(folder)["f"]


@pytest.fixture(params=["local", "remote"])
def reach(request, tmp_path, monkeypatch):
    """Real rsync at both ends, with a shell on this machine in place of ssh."""
    (shell := tmp_path / "rsh").write_text('#!/bin/sh\nshift\nexec sh -c "$*"\n')
    shell.chmod(0o755)
    monkeypatch.setenv("RSYNC_RSH", str(shell))
    return lambda path: f"summit:{path}" if request.param == "remote" else str(path)


@pytest.mark.parametrize("name", ["a $file", "folder", "folder/", "to-file", "to-folder"])
def test_a_fetch_yields_the_real_content(confdir, tmp_path, reach, name):
    (far := tmp_path / "far é").mkdir()
    (far / "folder").mkdir()
    (far / "a $file").write_text("x")
    (far / "folder/inner").symlink_to("../a $file")
    (far / "to-file").symlink_to("a $file")
    (far / "to-folder").symlink_to("folder")
    consolidate(folder := confdir(fetch(f"{reach(far)}/{name}")))
    product = folder / ("data/got/inner" if "folder" in name else "data/got")
    assert product.read_text() == "x"
    assert not product.is_symlink()
    assert not (folder / "data/got").is_symlink()
    (far / "a $file").write_text("y")
    assert why(folder) == {}
    consolidate(folder, refetch_all=True)
    assert product.read_text() == "y"


def test_a_failed_fetch_keeps_the_product(confdir, tmp_path, reach):
    (source := tmp_path / "source").write_text("x")
    consolidate(folder := confdir(fetch(reach(source))))
    before = contents(folder)
    source.unlink()
    with pytest.raises(MilkPipesError, match=r"(?s)hook f failed.*source"):
        consolidate(folder, refetch=["f"])
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo half > made; echo no light >&2; exit 3", "exit status 3\n  . no light"),
        ("true", "without creating its product"),
        ("echo half > made; sleep 600", "timed out after 1 s"),
    ],
)
def test_a_failure_leaves_the_previous_product_and_no_process(confdir, script, message):
    consolidate(folder := confdir(MAKE, FILES))
    before = contents(folder / "data")
    confdir(MAKE + "timeout = 1", {"scripts/make.sh": f"sleep 600 & echo $! > ../pid; {script}"})
    with pytest.raises(MilkPipesError, match=message):
        consolidate(folder)
    assert contents(folder / "data") == before
    assert not is_alive(int((folder / "pid").read_text()))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_so_does_killing_the_command(embedded, number):
    consolidate(folder := embedded.confdir(MAKE, FILES))
    before = contents(folder / "data")
    (folder / "scripts/make.sh").write_text("echo half > made; sleep 600 & touch ../begun; wait")
    with subprocess.Popen(["milk-pipeinit", "consolidate", folder]) as command:
        eventually((folder / "begun").exists)
        command.send_signal(number)
    assert command.returncode == (130 if number == signal.SIGINT else -number)
    eventually(lambda: not embedded.processes())
    assert contents(folder / "data") == before


def test_a_hook_gets_its_env_and_secret_and_no_message_shows_the_secret(confdir, monkeypatch):
    monkeypatch.setenv("MILK_PIPES_SECRET_FETCH", "printf hush-%s")
    text = 'env.SITE = "a b"\n' + MAKE + 'secrets.KEY = "x"'
    consolidate(folder := confdir(text, FILES | {"scripts/make.sh": 'echo "$SITE ${#KEY}" > made'}))
    assert (folder / "data/made").read_text() == "a b 6\n"
    (folder / "scripts/make.sh").write_text("echo key=$KEY; false")
    with pytest.raises(MilkPipesError, match=r"key=\*\*\*$"):
        consolidate(folder)


@pytest.mark.parametrize(
    ("program", "script", "why"),
    [
        ("../scripts/make.sh", "#!/bin/sh\r\ntouch made\r\n", "Windows line endings"),
        ("scripts/make.sh", "", r"did you mean \.\./scripts/make\.sh"),
    ],
)
def test_a_script_that_cannot_run_is_explained(confdir, program, script, why):
    text = MAKE.replace('"sh", "../scripts/make.sh"', f'"{program}"')
    with pytest.raises(MilkPipesError, match=why):
        consolidate(confdir(text, FILES | {"scripts/make.sh": script}))


def test_a_failed_hook_takes_even_its_daemon_along(confdir):
    script = "setsid -f sh -c 'echo $$ >../pid; exec sleep 600'; until [ -s ../pid ]; do :; done; exit 1"
    with pytest.raises(MilkPipesError, match="exit status 1"):
        consolidate(folder := confdir(MAKE, FILES | {"scripts/make.sh": script}))
    assert not is_alive(int((folder / "pid").read_text()))
