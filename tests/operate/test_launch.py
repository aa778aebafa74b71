"""How processes are started in tmux, and what reaches them."""

import json
import os
import sys
import time

import psutil
import pytest

from milk_pipes import ConfigError, MilkPipesError, Pipeline, init
from milk_pipes.operate.host import logs
from support import (
    CHAIN,
    GAIN_UNIT,
    INPUT,
    contents,
    delay,
    eventually,
    flows,
    gain,
    is_alive,
    kill,
    pids,
    state,
    write_confdir,
)

REPORTER = """
import json, os, sys, time
with open("seen.partial", "w") as file:
    json.dump({"argv": sys.argv[1:], "env": dict(os.environ)}, file)
os.rename("seen.partial", "seen.json")
time.sleep(600)
"""
AWKWARD = [
    "a;",
    "; touch pwned",
    "$HOME `id` $(id)",
    "#S #(id) 100%",
    'it\'s "so"',
    "é ü 星",
    "",
    "a\\",
    "-n",
    "x\ny",
]
# Newer milk: a start detaches unless told to stay in the foreground, and keeps a folder for each unit.
DETACHING = """#!/bin/sh
unit="{python} $(dirname "$0")/gain.py"
case "$*" in
*:fpsinit) for name; do :; done; mkdir -p "$MILK_SHM_DIR/${{name%:*}}.fps.d" ;;
*start) [ "${{{foreground}}}" = 1 ] || {{ setsid $unit "$@" </dev/null >/dev/null 2>&1 & exec sleep 1; }} ;;
esac
exec $unit "$@"
"""


def command(words, more=""):
    return f"[compute_units.server]\ncommand = {json.dumps(words, ensure_ascii=False)}\n{more}\n"


def seen(pipeline):
    eventually((pipeline.rootdir / "work/seen.json").exists)
    return json.loads((pipeline.rootdir / "work/seen.json").read_text())


@pytest.mark.parametrize("folder", ["my loops", 'it\'s "é" #1 100% $HOME;'])
def test_awkward_folders_and_values_reach_the_process_unchanged(machine, folder):
    env = "".join(f"env.V{n} = {json.dumps(text, ensure_ascii=False)}\n" for n, text in enumerate(AWKWARD))
    text = INPUT + gain(fps="label = \"a; $x #S 'é'\"") + command(["scripts/report.py", *AWKWARD], env)
    confdir = write_confdir(machine.folder / folder / "demo-conf", text, {"scripts/report.py": REPORTER})
    pipeline = Pipeline.up_from(confdir)
    got = seen(pipeline)
    assert got["argv"] == [got["env"][f"V{n}"] for n in range(len(AWKWARD))] == AWKWARD
    assert pipeline.get("amp.label") == "a; $x #S 'é'"
    eventually(lambda: "gain is ready" in pipeline.logs("amp"))
    pipeline.teardown()
    machine.assert_cold()
    assert not list(machine.folder.rglob("pwned"))


def test_a_worker_has_the_callers_environment_and_the_server_gets_none_of_it(embedded, monkeypatch):
    embedded.run("tmux", "new-session", "-d", "-s", "mine", env={**os.environ, "ONLY_THE_SERVERS": "1"})
    monkeypatch.setenv("ONLY_THE_CALLERS", "token")
    text = 'env = { A = "top", B = "top" }\n' + command(["scripts/report.py"], 'env.B = "own"')
    env = seen(embedded.running(text, {"scripts/report.py": REPORTER}))["env"]
    assert (env["ONLY_THE_CALLERS"], env["A"], env["B"]) == ("token", "top", "own")
    assert "ONLY_THE_SERVERS" not in env
    assert "ONLY_THE_CALLERS" not in embedded.tmux("show-environment", "-g")
    assert "ONLY_THE_CALLERS" not in embedded.tmux("show-environment", "-t", "=demo_server")


def test_a_secret_reaches_its_process_and_nothing_else(embedded, monkeypatch):
    monkeypatch.setenv("MILK_PIPES_SECRET_FETCH", "sh -c 'echo \"$0\" | rev'")
    secret = "terces-eht"[::-1]
    text = CHAIN + command(["sleep", "600"], 'secrets.CAMERA_KEY = "terces-eht"')
    pipeline = embedded.running(text)
    server = psutil.Process(pids(pipeline)["server"][1])
    assert server.environ()["CAMERA_KEY"] == secret
    for process in embedded.processes():
        assert secret not in process.command
        assert process.pid == server.pid or secret not in str(process.environ)
    for folder in (embedded.folder, embedded.shm, embedded.tmux_dir):
        assert [name for name, data in contents(folder).items() if secret.encode() in data] == []
    shown = [embedded.tmux("show-environment", *target) for target in (["-g"], ["-t", "=demo_server"])]
    assert secret not in str(shown) + embedded.tmux("list-panes", "-a", "-F", "#{pane_start_command}")


def test_a_secret_that_cannot_be_read_starts_nothing(embedded):
    pipeline = embedded.pipeline(command(["sleep", "600"], 'secrets.KEY = "camera"'))
    with pytest.raises(MilkPipesError, match=r"server: .*camera.*MILK_PIPES_SECRET_FETCH"):
        pipeline.up()
    assert pids(pipeline) == {"server": (None, None)}


def test_a_command_unit_stops_with_its_children(embedded):
    pipeline = embedded.running(command(["sh", "-c", "sleep 600 & setsid sleep 600 & wait"]))
    server = psutil.Process(pids(pipeline)["server"][1])
    eventually(lambda: len(server.children()) == 2)
    children = server.children()
    assert state(pipeline) == "running"
    pipeline.runstop()
    assert not any(is_alive(child.pid) for child in children)


def test_a_command_that_ends_at_once_is_a_failure(embedded):
    with pytest.raises(MilkPipesError, match=r"(?s)server ended .*status 3.*port is taken"):
        embedded.running(command(["sh", "-c", "echo port is taken; exit 3"]))


@pytest.mark.parametrize("foreground", ["MILK_UNIT_FG", "NEVER_SET"])
def test_executables_that_detach(machine, foreground):
    script = DETACHING.format(python=sys.executable, foreground=foreground)
    files = {"scripts/new.sh": script, "scripts/gain.py": GAIN_UNIT}
    pipeline = machine.running(INPUT + '[compute_units.amp]\nexec = "scripts/new.sh"', files)
    assert flows(pipeline, result="scaled")
    assert state(pipeline) == "running"
    assert pipeline.up() == []
    pipeline.teardown()
    machine.assert_cold()


def test_a_session_whose_name_begins_like_ours_is_left_alone(machine):
    machine.run("tmux", "new-session", "-d", "-s", "demo_a1", "-n", "run", "exec sleep 600")
    pid = int(machine.tmux("list-panes", "-t", "=demo_a1:", "-F", "#{pane_pid}"))
    pipeline = machine.running(CHAIN)
    pipeline.teardown()
    pipeline.nuke()
    assert machine.sessions() == ["demo_a1"]
    assert is_alive(pid)


def test_someone_elses_session_of_the_same_name_is_refused(embedded):
    embedded.run("tmux", "new-session", "-d", "-s", "demo_a", "exec sleep 600")
    pipeline = embedded.pipeline(CHAIN)
    with pytest.raises(ConfigError, match="tmux session named demo_a exists"):
        pipeline.deploy()
    pipeline.teardown()
    assert embedded.sessions() == ["demo_a"]


def test_a_users_tmux_settings_do_no_harm(embedded):
    settings = ["destroy-unattached on", "exit-unattached on", "base-index 1", "remain-on-exit on"]
    (embedded.tmux_dir / ".tmux.conf").write_text("".join(f"set -g {line}\n" for line in settings))
    pipeline = embedded.running(CHAIN)
    assert flows(pipeline)
    assert state(pipeline) == "running"
    pipeline.teardown()
    embedded.assert_cold()


def test_text_typed_into_a_busy_window_is_not_run_after_a_crash(embedded):
    pipeline = embedded.running(CHAIN)
    embedded.tmux("send-keys", "-t", "=demo_a:=run", "touch early", "Enter")
    kill(pids(pipeline)["a"][1])
    eventually(lambda: "$" in embedded.tmux("capture-pane", "-p", "-t", "=demo_a:=run"))
    embedded.tmux("send-keys", "-t", "=demo_a:=run", "touch late", "Enter")
    eventually((pipeline.rootdir / "work/late").exists)
    assert not (pipeline.rootdir / "work/early").exists()


def test_what_someone_started_in_a_window_survives_a_start(embedded):
    pipeline = embedded.pipeline(CHAIN)
    pipeline.deploy()
    embedded.tmux("send-keys", "-t", "=demo_a:=run", "sleep 613", "Enter")
    eventually(lambda: "sleep 613" in embedded.commands())
    pipeline.runstart()
    assert flows(pipeline)
    assert "sleep 613" in embedded.commands()


def test_a_unit_stops_although_its_window_is_in_copy_mode(machine):
    pipeline = machine.running(CHAIN)
    machine.tmux("copy-mode", "-t", "=demo_a:=run")
    pipeline.runstop()
    pipeline.runstart()
    assert flows(pipeline)


def test_ctrl_c_in_its_window_stops_a_unit(machine):
    pipeline = machine.running(CHAIN)
    machine.tmux("send-keys", "-t", "=demo_b:=run", "C-c")
    eventually(lambda: pipeline.state(rates=False).units["b"].run in ("stopped", "finished"))
    assert state(pipeline) == "mixed"


def test_milks_own_runstop_and_runstart_still_work(milk):
    pipeline = milk.running(CHAIN)
    milk.run("milk-fpsexec-mem-streamdelay", "demo_b:runstop")
    eventually(lambda: not pids(pipeline)["b"][1])
    eventually(lambda: "$" in milk.tmux("capture-pane", "-p", "-t", "=demo_b:=run"))
    milk.run("milk-fpsexec-mem-streamdelay", "-tmux", "demo_b:runstart")
    eventually(lambda: state(pipeline) == "running")
    assert pipeline.runstart() == []
    pipeline.teardown()
    milk.assert_cold()


def test_a_log_is_capped_and_keeps_its_end(embedded):
    chatter = "for n in range(150_000): print(n, 'x' * 90)\nprint('the end')\ninput()"
    pipeline = embedded.running(command(["scripts/chatter.py"]), {"scripts/chatter.py": chatter})
    eventually(lambda: pipeline.state(rates=False).units["server"].last_output == "the end", 60)
    assert sum(path.stat().st_size for path in pipeline.rootdir.glob("logs/server.*")) < 2.6 * logs.MAX_BYTES
    numbers = [int(line.split()[0]) for line in list(pipeline.logs("server"))[1:-1]]
    assert numbers == list(range(numbers[0], 150_000))


def test_following_a_log_gives_new_lines(embedded):
    pipeline = embedded.running(command(["sh", "-c", "read line; echo got $line; sleep 600"]))
    lines = pipeline.logs("server", follow=True)
    embedded.tmux("send-keys", "-t", "=demo_server:=run", "hello", "Enter")
    deadline = time.monotonic() + 30
    assert (
        next(line for line in lines if line.startswith("got") or time.monotonic() > deadline) == "got hello"
    )
    lines.close()


def test_more_units_than_one_tmux_call_could_name(embedded):
    text = '[compute_units.a_rather_long_name_for_a_unit]\ncount = 70\ncommand = ["sleep", "600"]'
    pipeline = Pipeline(init(embedded.confdir(text + delay("a", "x", "y", more="enabled = false"))))
    pipeline.up()
    assert len(embedded.sessions()) == 70
    assert state(pipeline) == "running"
    pipeline.teardown()
    embedded.assert_cold()


def test_a_server_that_we_start_gets_none_of_the_callers_environment(embedded, monkeypatch):
    for name in ("ONLY_THE_CALLERS", "SSH_AUTH_SOCK"):  # tmux copies the second into new sessions
        monkeypatch.setenv(name, "token")
    embedded.running(CHAIN)
    server = psutil.Process(int(embedded.tmux("display-message", "-p", "#{pid}")))
    assert "token" not in server.environ().values()
    assert "token" not in embedded.tmux("show-environment", "-g")
    assert "token" not in embedded.tmux("show-environment", "-t", "=demo_a")
    assert embedded.tmux("list-buffers") == ""


def test_a_server_with_no_session_is_used(embedded):
    embedded.run("tmux", "start-server", ";", "set-option", "-s", "exit-empty", "off")
    assert flows(embedded.running(CHAIN))


def test_a_server_that_hangs_is_named(embedded, monkeypatch):
    pipeline = embedded.running(CHAIN)
    server = psutil.Process(int(embedded.tmux("display-message", "-p", "#{pid}")))
    pipeline.runstop()
    server.suspend()
    try:
        monkeypatch.setenv("MILK_PIPES_TIMEOUT", "0.2")
        with pytest.raises(MilkPipesError, match=r"tmux server at .* does not answer"):
            pipeline.runstart()
    finally:
        server.resume()


def test_a_log_that_short_runs_have_filled_is_set_aside_at_the_next_start(embedded):
    pipeline = embedded.pipeline('[compute_units.server]\ncommand = ["sh", "-c", "echo anew; sleep 600"]\n')
    pipeline.deploy()
    log = pipeline.rootdir / "logs/server.run.log"
    log.parent.mkdir(exist_ok=True)
    log.write_bytes(b"x" * (logs.MAX_BYTES + 1))
    pipeline.runstart()
    eventually(lambda: log.exists() and "anew" in log.read_text())
    assert log.stat().st_size < 1000
    assert log.with_suffix(".log.1").stat().st_size == logs.MAX_BYTES + 1
