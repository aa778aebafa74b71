"""Units as real ones behave: slow to be ready, slow to park, fond of daemons, making their streams anew."""

import os
import socket

import pytest

from milk_pipes import ConfigError, MilkPipesError, check
from support import GAIN_UNIT, INPUT, delay, edit, flows, gain, journal, kill, pids, state, verbs

SERVER = """
import socket, sys, time
from pathlib import Path
from milk_pipes import Pipeline

time.sleep(0.8)
Path("served").touch()
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
print("\\x1b[32mnow serving\\x1b[0m")
stream = Pipeline("demo").stream("input")
while True:
    stream.post()
    time.sleep(0.01)
"""
CAMERA = """
import os, time
from pathlib import Path
from milk_pipes.engine import header
from milk_pipes.engine.stream import Stream

path = Path(os.environ["MILK_SHM_DIR"], "input.im.shm")
path.unlink(missing_ok=True)
header.create_file(path, "input", header.Header(header.VERSION, (4, 3), "float32"))
time.sleep(0.1)
Stream(path).post()
time.sleep(200)
"""
REMAKING = '[compute_units.cam]\ncommand = ["scripts/cam.py"]\nwrites = ["input"]\nready.stream = "input"\n'
PARK = "'sleep 2.5; touch parked; exit'"
DAEMON = "setsid sleep 321 </dev/null >/dev/null 2>&1 &"


def shell(name, script, more=""):
    return f"[compute_units.{name}]\ncommand = ['sh', '-c', '''{script}''']\n{more}\n"


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.mark.parametrize("ready", ['stream = "input"', "port = {port}", 'log = "now serving"'])
def test_a_unit_starts_after_another_is_ready_and_stops_before_it(embedded, port, ready):
    server = f'[compute_units.server]\ncommand = ["scripts/server.py", "{port}"]\n'
    server += f"ready.{ready.format(port=port)}\n"
    client = shell("client", "test -e served && exec sleep 200", 'after = ["server"]')
    pipeline = embedded.running(INPUT + client + server, {"scripts/server.py": SERVER})
    (pipeline.rootdir / "work/served").unlink()
    pipeline.restart("server")
    assert (pipeline.rootdir / "work/served").exists()  # what the first run did does not count
    assert verbs(pipeline.runstop()) == ["stop client", "stop server"]
    with pytest.raises(ConfigError, match="server is not running; `milk-pipes runstart server client`"):
        pipeline.runstart("client")


def test_one_that_is_not_ready_in_time_is_stopped_and_holds_back_those_after_it(embedded):
    slow = shell("slow", "echo warming up; exec sleep 200", 'ready = { log = "started", timeout = 0.5 }')
    later = shell("b", "sleep 200", 'after = ["a"]') + shell("a", "sleep 200", 'after = ["slow"]')
    pipeline = embedded.pipeline(later + slow)
    with pytest.raises(MilkPipesError, match=r"(?s)did not print 'started' within 0.5 s.*warming up"):
        pipeline.up()
    assert embedded.commands("sleep 200") == []
    outcomes = {entry["subject"]: entry["outcome"] for entry in journal(pipeline) if entry["verb"] == "start"}
    assert outcomes == {"slow": "failed", "a": "skipped", "b": "skipped"}


def test_the_stream_of_a_unit_that_was_not_ready_is_still_ours(embedded):
    pipeline = embedded.pipeline(INPUT + gain(more='ready = { stream = "scalde", timeout = 3 }'))
    with pytest.raises(MilkPipesError, match="was not ready"):
        pipeline.up()
    assert embedded.heard.said("no unit or link names scalde; did you mean scaled?")
    pipeline.nuke()
    assert list(embedded.shm.glob("*.im.shm")) == []


def test_a_port_that_is_taken_is_not_mistaken_for_ready(embedded, port):
    with socket.create_server(("127.0.0.1", port)), pytest.raises(MilkPipesError, match="already listens"):
        embedded.running(shell("server", "sleep 200", f"ready.port = {port}"))
    assert embedded.commands("sleep 200") == []


@pytest.mark.parametrize("traps", [f"trap {PARK} INT", f"trap '' INT; trap {PARK} TERM"])
def test_a_unit_gets_its_time_to_park(embedded, traps):
    script = f"{traps}; while :; do sleep 0.05; done"
    pipeline = embedded.running(shell("dm", script, "stop_timeout = 30"))
    assert list(map(str, pipeline.runstop())) == ["stop dm"]
    assert (pipeline.rootdir / "work/parked").exists()


def test_needing_sigkill_is_reported(embedded):
    pipeline = embedded.running(shell("dm", "trap '' INT TERM; sleep 200", "stop_timeout = 0.2"))
    assert list(map(str, pipeline.runstop())) == ["stop dm: it did not end within 0.2 s, and needed SIGKILL"]
    assert embedded.heard.said("needed SIGKILL; `stop_timeout` gives it longer")
    assert "SIGKILL" in journal(pipeline)[-1]["detail"]


def test_finish_runs_when_a_python_unit_is_asked_to_stop(machine):
    finish = "    def finish(self):\n        self.result.write(self.source.data * 0 + 7)\n\n    def step"
    pipeline = machine.running(INPUT + gain(), {"scripts/gain.py": GAIN_UNIT.replace("    def step", finish)})
    assert flows(pipeline, result="scaled")
    assert list(map(str, pipeline.runstop())) == ["stop amp"]
    assert (machine.read("scaled") == 7).all()


@pytest.mark.parametrize("fate", ["lives", "died", "is started again", "was removed"])
def test_a_daemon_that_a_unit_starts_is_ended(embedded, fate):
    pipeline = embedded.running(shell("cam", f"{DAEMON} exec sleep 200"))
    assert len(embedded.commands("sleep 321")) == 1
    if fate != "lives":
        kill(pids(pipeline)["cam"][1])
    if fate == "is started again":
        pipeline.runstart()
        assert len(embedded.commands("sleep 321")) == 1
    if fate == "was removed":
        embedded.confdir(INPUT)
        pipeline.apply()
    pipeline.teardown()
    embedded.assert_cold()


def test_a_command_runs_on_its_cpus(embedded):
    cpu = max(os.sched_getaffinity(0))
    pipeline = embedded.running(shell("cam", "exec sleep 200", f'taskset = "{cpu}"'))
    assert os.sched_getaffinity(pids(pipeline)["cam"][1]) == {cpu}
    edit(embedded.folder / "demo-conf", f'"{cpu}"', '"4000"')
    with pytest.raises(ConfigError, match="this host has no CPU 4000"):
        pipeline.apply(restart=True)


def test_reads_and_writes_take_the_place_of_the_guess(embedded):
    text = (
        INPUT
        + gain(more='writes = ["input2"]')
        + shell("cam", "sleep 200", 'reads = ["a"]\nwrites = ["input"]')
    )
    lines = embedded.pipeline(text).graph().render().splitlines()
    assert lines[:2] == ["input* -> [amp] -> input2", "a -> [cam] -> input"]


@pytest.mark.parametrize("command", ["restart", "runstart"])
def test_the_readers_of_a_stream_that_is_made_anew_are_mended_or_named(machine, command):
    text = REMAKING + delay("a", "input", "output") + delay("far", "output", "late")
    pipeline = machine.running(text, {"scripts/cam.py": CAMERA})
    machine.running(
        delay("x", "theirs", "copy") + '[systemlinkage.m]\ntheirs = "input"', name="other", loop=8, link="m"
    )
    if command == "runstart":
        pipeline.runstop("cam")
    done = getattr(pipeline, command)("cam")
    assert list(map(str, done[-3:])) == ["start cam", "stop a: it still maps the old input", "start a"]
    assert flows(pipeline, result="late")
    assert machine.heard.said("`milk-pipes restart x -p other` mends that")


def test_a_restart_that_could_not_start_its_unit_does_not_stop_it(embedded):
    pipeline = embedded.running(INPUT + gain())
    before = pids(pipeline)
    with pytest.raises(MilkPipesError, match="did you mean amp"):
        pipeline.restart("amq")
    (pipeline.rootdir / "conf/scripts/gain.py").unlink()
    with pytest.raises(MilkPipesError):
        pipeline.restart("amp")
    assert pids(pipeline) == before
    assert state(pipeline) == "running"


def test_after_against_the_data_flow_is_found_beforehand(embedded):
    text = INPUT + delay("a", "input", "middle", more='after = ["b"]') + delay("b", "middle", "output")
    (problem,) = check(embedded.confdir(text)).errors
    assert "b cannot start before a has made a trigger stream" in problem.why
