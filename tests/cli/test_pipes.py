import pytest

from milk_pipes import Pipeline, clone
from support import CHAIN, edit, eventually, gain, kill

NIGHT = CHAIN + gain(fps="gain = 0.1") + '[systemlinkage.sim]\nspare = "input"\n'
NIGHT += '[plans.bounce]\nsteps = ["RunStop[b]", "RunStart[b]"]\n'


def test_a_night(machine):
    def run(*words, **options):
        done = machine.run("milk-pipes", *words, "-p", "demo", **options)
        assert "\x1b" not in done.stdout + done.stderr
        return done.stdout or done.stderr

    up = machine.run("milk-pipes", "up", machine.confdir(NIGHT), "--link", "sim").stdout
    assert f"{machine.engine} engine" in up
    assert "input: 4x3 float32" in up
    assert run("link").startswith("sim (applied)\n")
    assert "0.1 -> 0.5" in run("set", "amp.gain=.5", "amp.loopON=on", "amp.label=1.10")
    assert [run("get", f"amp.{key}") for key in ("gain", "loopON", "label")] == [
        "0.5\n",
        "true\n",
        '"1.10"\n',
    ]
    assert "did you mean gain?" in run("set", "amp.gian=1", status=1)
    assert ["amp.gain", "0.1", "0.5"] in [line.split() for line in run("diff").splitlines()]
    kill(machine.json("milk-pipes", "state", "--no-rates", "-p", "demo")["units"]["amp"]["run_pid"])
    eventually(lambda: "killed by SIGKILL" in run("state", "--no-rates"))
    assert "demo: mixed" in run("state")
    assert "last output: gain is ready" in run("state", "--no-rates")
    assert "last trip:" in run("state", "--no-rates")
    assert run("runstart", "amp").split() == ["start", "amp"]
    assert run("get", "amp.loopON") == "false\n"
    assert run("restart", "amp").split() == ["stop", "amp", "start", "amp"]
    assert "bounce" in run("plans")
    assert run("bounce").split() == ["stop", "b", "start", "b"]
    assert "did you mean bounce?" in run("bounc", status=2)
    edit(machine.folder / "demo-conf", "0.001", "0.002")
    assert run("apply", "--dry-run") == run("apply") != run("apply") == "nothing to do\n"
    assert "[amp]" in run("graph")
    assert "restore last" in run("teardown")
    machine.assert_cold()
    assert run("logs", "amp").count("gain is ready") == 3
    run("up", "--link", "sim")
    assert "amp.gain: 0.1 -> 0.5" in run("restore", "last")
    assert "not its name" in run("nuke", input="dmeo\n", status=1)
    run("nuke", input="demo\n")
    machine.assert_cold()


def test_the_json_that_scripts_rely_on(machine):
    def ask(*words):
        return machine.json("milk-pipes", *words, "-p", "demo")

    machine.pipeline(NIGHT)
    assert ask("state")["state"] == "cold"
    assert ask("deploy")["actions"][0]["verb"] == "claim"
    assert ask("link", "sim")["actions"] == [{"verb": "link", "subject": "spare", "detail": "-> input"}]
    ask("runstart", "a")
    found = ask("state")
    assert [found[key] for key in ("name", "state", "engine", "links")] == [
        "demo",
        "mixed",
        machine.engine,
        ["sim"],
    ]
    assert found["units"]["a"]["run_pid"] > 0 < found["units"]["b"]["conf_pid"]
    assert found["units"]["b"]["run_pid"] is None
    assert (found["streams"]["input"]["count"], found["streams"]["input"]["rate_hz"]) == (0, 0)
    ask("set", "amp.gain=0.3")
    assert ask("diff") == {"changes": [{"key": "amp.gain", "configured": 0.1, "live": 0.3}]}
    assert ask("get", "amp.gain")["value"] == ask("snapshot", "good")["values"]["amp.gain"] == 0.3
    assert [snapshot["name"] for snapshot in ask("snapshot", "--list")["snapshots"]] == ["good"]
    assert ask("graph")["units"]["a"] == {"reads": ["input"], "writes": ["middle"], "trigger": "input"}
    assert ask("plans")["plans"]["bounce"]["steps"] == ["RunStop[b]", "RunStart[b]"]
    assert ask("logs", "a", "--conf")["lines"]
    assert [found["name"] for found in machine.json("milk-pipes", "list")["pipelines"]] == ["demo"]


@pytest.mark.parametrize(
    "typed", ["amp.gain", "=1", "amp=1", "amp.gain=", "amp.gain=[1]", "amp.size=1e3", "amp.loopON=2"]
)
def test_a_wrong_assignment(embedded, typed):
    embedded.pipeline(NIGHT).deploy()
    assert "a fault in" not in embedded.run("milk-pipes", "set", typed, "-p", "demo", status=1).stderr


def test_watching_and_attaching_on_a_terminal_of_80_columns(embedded):
    embedded.running(NIGHT)
    terminal = embedded.terminal("sh")
    terminal.type("milk-pipes state --watch -p demo", "Enter")
    screen = terminal.shows("demo: running", "gain is ready")
    assert screen.startswith("demo: running")
    assert max(map(len, screen.splitlines())) <= 80
    embedded.run("milk-pipes", "runstop", "b", "-p", "demo")
    assert terminal.shows("demo: mixed", "UNIT").count("UNIT") == 1
    terminal.type("C-c")
    terminal.shows("Interrupted")
    terminal.type("clear; milk-pipes attach amp -p demo", "Enter")
    terminal.shows("[demo_amp]", "gain is ready")
    assert (
        "needs a terminal"
        in embedded.run("milk-pipes", "attach", "amp", "-p", "demo", input="", status=1).stderr
    )


def test_text_needs_no_quotes(machine):
    pipeline = machine.pipeline(NIGHT)
    pipeline.deploy()
    for typed, held in {"hello": "hello", "a=b; $c": "a=b; $c", '"x"': "x", "": "", "true": "true"}.items():
        machine.run("milk-pipes", "set", f"amp.label={typed}", "-p", "demo")
        assert pipeline.get("amp.label") == held


def test_thirty_units_fit_on_one_screen(embedded):
    pipeline = Pipeline.up_from(clone("large", example=True))
    pipeline.runstop("filter3")
    terminal = embedded.terminal("sh")
    terminal.type("milk-pipes state -p large", "Enter")
    screen = terminal.shows("shortened to fit")
    assert "large: mixed" in screen
    assert "stopped: filter3\n" in screen
    assert "16x12 float32, 0 Hz: " in screen
