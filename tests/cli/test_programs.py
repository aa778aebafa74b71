"""What both programs promise: exit codes, help, clean output, light imports and completion."""

import os
import shutil
import subprocess
import sys

import pytest

from milk_pipes import __version__
from milk_pipes.cli import pipeinit, pipes
from milk_pipes.operate.decide import plans
from support import CHAIN, gain

PROGRAMS = {"milk-pipeinit": pipeinit.cli, "milk-pipes": pipes.cli}
LINKED = CHAIN + '[systemlinkage.sim]\ninput = "cam"\n[plans.calibrate]\nsteps = ["RunStop"]\n'


@pytest.mark.parametrize("program", PROGRAMS)
def test_help_version_and_usage_errors(embedded, program):
    listing = embedded.run(program, "-h").stdout
    assert all(f"  {command} " in listing for command in PROGRAMS[program].commands)
    assert max(map(len, listing.splitlines())) <= 80
    assert "...\n" not in listing.partition("Commands:")[2]
    assert __version__ in embedded.run(program, "--version").stdout
    assert "list" in embedded.run(program, "lsit", status=2).stderr
    embedded.run(program, "list", "--frobnicate", status=2)


def test_no_plan_can_take_the_name_of_a_command():
    assert set(pipes.cli.commands) == {*plans.OTHER_COMMANDS, *plans.BUILT_IN}


def test_an_error_is_a_message_unless_the_traceback_is_asked_for(embedded):
    done = embedded.run("milk-pipeinit", "resolve", embedded.confdir("loop_numbre = 1\nplans = 3"), status=1)
    assert done.stdout == ""
    assert done.stderr.startswith("Error: 2 problems\n")
    assert "did you mean loop_number?" in done.stderr
    assert "conf.toml:5" in done.stderr
    assert "Traceback" in embedded.run("milk-pipeinit", "--errstack", "resolve", "demo-conf", status=1).stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("frobnicate = 1", "frobnicate"),
        ('[compute_units.a]\nexec = "no-such-unit"', "no-such-unit was not found"),
        ('hooks = [{ id = "h", type = "command", command = ["ls", "nowhere"], product = "p" }]', "nowhere"),
        (gain(fps='procinfo.triggermode = 0\nsource = "camera"'), "stream camera does not exist"),
    ],
)
def test_a_failing_up_exits_1_and_names_the_cause(machine, text, cause):
    done = machine.run("milk-pipes", "up", machine.confdir(text), status=1)
    assert cause in done.stderr.partition("Error: ")[2]


def test_ctrl_c_exits_130(embedded):
    embedded.running(CHAIN)
    argv = ["milk-pipes", "state", "--watch", "-p", "demo"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watcher:
        headings = (line for line in watcher.stdout if line.startswith("demo: running"))
        assert next(headings) == next(headings)
        watcher.send_signal(2)
        assert "Traceback" not in watcher.communicate()[1]
    assert watcher.returncode == 130


@pytest.mark.parametrize("output", ["| true", ">&-", "<&- >&- 2>&-"])
def test_a_reader_that_leaves_does_not_cut_a_command_short(machine, output):
    machine.run("sh", "-c", f'milk-pipes up "$0" {output}', machine.confdir(CHAIN))
    assert machine.json("milk-pipes", "state", "--no-rates", "-p", "demo")["state"] == "running"


@pytest.mark.parametrize(
    "argv", [["milk-pipeinit", "resolve", "demo-conf"], [sys.executable, "-c", "import milk_config"]]
)
def test_resolving_loads_nothing_heavy(embedded, argv):
    embedded.confdir(CHAIN)
    log = embedded.run(*argv, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}).stderr
    loaded = {line.split("|")[-1].strip().partition(".")[0] for line in log.splitlines()}
    assert "milk_config" in loaded
    assert not loaded & {"numpy", "astropy", "libtmux", "rich", "toml_rs"}


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("milk-pipes runst", ["runstart", "runstop"]),
        ("milk-pipes runstop ", ["a", "b"]),
        ("milk-pipes link s", ["sim"]),
        ("milk-pipes cal", ["calibrate"]),
        ("milk-pipes set a.del", ["a.delaysec"]),
        ("milk-pipes state -p d", ["demo"]),
        ("milk-pipes logs -p nowhere ", []),
        ("milk-pipeinit cons", ["consolidate"]),
    ],
)
def test_completion_in_bash(embedded, typed, offered):
    pipeline = embedded.pipeline(LINKED)
    pipeline.deploy()
    words = typed.split(" ")
    script = f"""
        eval "$({words[0]} completion bash)"
        COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        $(complete -p $1 | grep -o '_[a-z_]*_completion') $1
        echo ${{COMPREPLY[*]}}"""
    assert embedded.run("bash", "-c", script, "bash", *words, cwd=pipeline.rootdir).stdout.split() == offered


@pytest.mark.parametrize(
    ("shell", "setup"),
    [
        ("zsh -f", 'autoload -U compinit; compinit -u; eval "$(milk-pipes completion zsh)"'),
        ("fish --no-config", "milk-pipes completion fish | source"),
    ],
)
def test_completion_in_other_shells(embedded, shell, setup):
    if not shutil.which(shell.split()[0]):
        pytest.skip(f"needs {shell.split()[0]}")
    embedded.pipeline(LINKED)
    terminal = embedded.terminal(shell)
    terminal.type(f"{setup}; echo REA''DY", "Enter")
    terminal.shows("READY")
    terminal.type("milk-pipes link -p demo s", "Tab")
    assert "milk-pipes link -p demo sim" in terminal.shows("demo sim")


def test_a_long_command_collects_its_garbage(embedded):
    """`state --watch` and a plan's task both run for hours."""
    task = """
import weakref

class Ring:
    def __init__(self):
        self.itself = self

def litter(pipeline):
    rings = weakref.WeakSet(Ring() for _ in range(300_000))
    print("left:", len(rings))
"""
    embedded.pipeline('[plans.long]\nsteps = ["litter"]\naccepts = "any"', {"scripts/plans.py": task})
    output = embedded.run("milk-pipes", "long", "-p", "demo").stdout
    assert int(output.split()[1]) < 50_000


@pytest.mark.parametrize("words", ["state --no-rates", "get a.delaysec", "set a.delaysec=0.002"])
def test_quick_commands_load_nothing_heavy(embedded, words):
    embedded.running(CHAIN)
    env = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    log = embedded.run("milk-pipes", *words.split(), "-p", "demo", env=env).stderr
    loaded = {line.split("|")[-1].strip().partition(".")[0] for line in log.splitlines()}
    assert "milk_pipes" in loaded
    assert not loaded & {"numpy", "astropy", "libtmux", "psutil", "rich"}
