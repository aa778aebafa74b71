"""A pipeline with a live process is never cold: it is found, or the command refuses and says why."""

import os
import shutil
import subprocess

import pytest

from milk_pipes import MilkPipesError, Pipeline
from milk_pipes.engine.stream import Stream
from rig import FILES, SAFE, by_the_guard, closed, guard_of, is_closed, is_safe, loop
from support import CHAIN, eventually, is_alive, kill, pids, state

NOBODY = 65534
needs_root = pytest.mark.skipif(os.getuid() != 0, reason="needs root, to be another account")


def as_another_account(machine, *argv, status=0, hidden=False):
    """It may read everything, as our Python may be in a private folder, and writes as `nobody`."""
    caps = "-all,+dac_read_search"
    other = [
        "setpriv",
        f"--reuid={NOBODY}",
        f"--regid={NOBODY}",
        "--clear-groups",
        "--securebits=+no_setuid_fixup",
        f"--inh-caps={caps}",
        f"--ambient-caps={caps}",
    ]
    hiding = ["unshare", "--mount", "sh", "-c", 'mount -t proc -o hidepid=2 proc /proc && exec "$@"', "sh"]
    prefix = [*hiding, *other] if hidden else other
    if not shutil.which("setpriv") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to change account and to mount /proc")
    return machine.run(*prefix, *argv, status=status)


def empty(folder):
    for path in folder.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize("folder_too", [False, True])
def test_shared_memory_is_emptied_under_a_closed_loop(machine, folder_too):
    pipeline = closed(machine)
    with Stream(machine.path("dm")) as mirror:
        shutil.rmtree(machine.shm) if folder_too else empty(machine.shm)
        eventually(lambda: by_the_guard(pipeline, "trip"))
        eventually(lambda: (mirror.data == SAFE).all())
    found = machine.json("milk-pipes", "state", "--no-rates", "-p", "demo")
    assert found["state"] == "inconsistent"
    assert "its shared memory was emptied" in found["reasons"][0]
    for refused in (pipeline.up, lambda: pipeline.set({"integ.loopON": False})):
        with pytest.raises(MilkPipesError, match="teardown"):
            refused()
    assert "stop" in machine.run("milk-pipes", "teardown", "-p", "demo").stdout
    machine.assert_cold()
    pipeline.up()
    assert state(pipeline) == "running"


@pytest.mark.parametrize("words", [["-p", "demo"], ["--all"]])
def test_with_no_guard_open_stops_what_it_can_no_longer_switch_off(embedded, words):
    pipeline = closed(embedded)
    kill(guard_of(pipeline).pid)
    empty(embedded.shm)
    embedded.run("milk-pipes", "open", *words, cwd="/")
    assert pids(pipeline)["integ"][1] is None


def test_a_daemon_alone_keeps_it_from_being_cold(embedded):
    script = "setsid sleep 321 </dev/null >/dev/null 2>&1 & exec sleep 200"
    pipeline = embedded.running(f'[compute_units.cam]\ncommand = ["sh", "-c", "{script}"]')
    kill(pids(pipeline)["cam"][1])
    empty(embedded.shm)
    assert state(pipeline) == "inconsistent"
    pipeline.nuke()
    embedded.assert_cold()


def test_with_its_rootdir_and_its_shared_memory_both_gone_it_is_still_found(embedded):
    pipeline = closed(embedded, loop("guard.enabled = false"))
    run_pid = pids(pipeline)["integ"][1]
    shutil.rmtree(pipeline.rootdir)
    empty(embedded.shm)
    Pipeline("demo").open()
    assert not is_alive(run_pid)
    with pytest.raises(MilkPipesError, match="its shared memory was emptied"):
        Pipeline.up_from("demo-conf")
    Pipeline("demo").teardown()
    embedded.assert_cold()


def test_after_a_power_cut_it_is_cold(embedded):
    pipeline = embedded.running(CHAIN)
    embedded.tmux("kill-server")
    eventually(lambda: not embedded.processes())
    empty(embedded.shm)
    assert state(pipeline) == "cold"
    pipeline.up()
    assert state(pipeline) == "running"


@pytest.mark.parametrize("elsewhere", ["a folder", "no folder", "and no note of where"])
def test_from_a_shell_with_another_shared_memory(machine, elsewhere):
    pipeline = closed(machine)
    other = machine.folder / "other"
    if elsewhere != "no folder":
        other.mkdir()
    if elsewhere == "and no note of where":  # as when 0.1.0 deployed it
        shutil.rmtree(pipeline.rootdir / ".deployed")

    def there(*words):
        return machine.run("milk-pipes", *words, "-p", "demo", env={**os.environ, "MILK_SHM_DIR": str(other)})

    seen = there("state", "--no-rates")
    assert "demo: running" in seen.stdout
    assert f"deployed in {machine.shm}" in seen.stderr
    if other.exists():
        everything = machine.run(
            "milk-pipes", "open", "--all", env={**os.environ, "MILK_SHM_DIR": str(other)}
        )
        assert f"{pipeline.rootdir} runs in another MILK_SHM_DIR" in everything.stderr
    there("open")
    assert not is_closed(pipeline)
    assert is_safe(machine)
    there("nuke", "--yes")
    machine.assert_cold()


def test_a_copy_of_the_rootdir_does_not_pass_for_it(embedded):
    pipeline = embedded.running(CHAIN)
    copy = Pipeline(shutil.copytree(pipeline.rootdir, "copy-rootdir"))
    empty(embedded.shm)
    assert state(copy) == "cold"
    copy.teardown()
    assert all(pids(pipeline)["a"])


@needs_root
def test_another_account_opens_the_loop_as_far_as_it_may_write_and_is_told_where_it_may_not(embedded):
    pipeline = closed(embedded)
    refusal = as_another_account(embedded, "milk-pipes", "open", "-p", "demo", status=1).stderr
    assert "open integ failed" in refusal
    assert is_closed(pipeline)
    as_another_account(embedded, "milk-pipes", "nuke", "--yes", "-p", "demo", status=1)
    assert state(pipeline) == "running"
    for path in embedded.shm.glob("*.efps"):
        path.chmod(0o666)
    as_another_account(embedded, "milk-pipes", "open", "-p", "demo", hidden=True)
    assert not is_closed(pipeline)
    assert is_safe(embedded)
    assert (
        "demo: running"
        in as_another_account(embedded, "milk-pipes", "state", "-p", "demo", hidden=True).stdout
    )


@needs_root
def test_a_unit_that_proc_hides_from_its_own_account(embedded):
    """File capabilities make a process undumpable, which is what hides it. So does this call."""
    hide = "import ctypes\nctypes.CDLL(None).prctl(4, 0, 0, 0, 0)\n"
    files = {name: hide + text for name, text in FILES.items() if "plans" not in name}
    files |= {
        "scripts/plans.py": FILES["scripts/plans.py"],
        "scripts/server.py": hide + "import time\ntime.sleep(200)",
    }
    embedded.confdir(loop(rest='[compute_units.server]\ncommand = ["scripts/server.py"]'), files)
    for folder in (embedded.folder, embedded.shm, embedded.tmux_dir):
        subprocess.run(["chown", "-R", str(NOBODY), folder], check=True)
    script = """
        milk-pipes up demo-conf && cd demo-rootdir
        pid=$(milk-pipes state --no-rates | awk '$1 == "cam" { print $4 }')
        test -e /proc/$pid || echo hidden
        milk-pipes state --no-rates
        milk-pipes set integ.loopON=on
        milk-pipes runstop
        kill -0 $pid || echo gone
        milk-pipes teardown
    """
    lines = as_another_account(embedded, "sh", "-ec", script, hidden=True).stdout.splitlines()
    assert set(lines) >= {"hidden", "gone"}
    assert any(line.startswith("demo: running") for line in lines)
    eventually(lambda: embedded.commands() == [])
