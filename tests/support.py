"""A private machine for each test: its own shared memory, tmux server and working folder."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from collections import namedtuple
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil
import pytest
from astropy.io import fits

from milk_pipes import Listener, Pipeline, init
from milk_pipes.engine import header
from milk_pipes.engine.stream import Stream
from milk_pipes.system.waiting import wait_for

REPOSITORY = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
DELAY = "milk-fpsexec-mem-streamdelay"
HAS_MILK = bool(find_spec("pyMilk") and shutil.which(DELAY))
needs_milk = pytest.mark.skipif(not HAS_MILK, reason=f"needs pyMilk and {DELAY}")

IDENTITY = 'long_name = "demo"\nname = "demo"\nloop_number = 7\nteardown_kill_tmux = true\n'
INPUT = '[streams.input]\nshape = [4, 3]\ndtype = "float32"\n'
GAIN_UNIT = """
from milk_pipes.unit import Output, Parameter, Trigger, Unit

class Gain(Unit):
    source = Trigger("input")
    result = Output("scaled")
    gain = Parameter(1.0, type="FLOAT32")
    offset = Parameter(0.0)
    size = Parameter(1, live=False)
    label = Parameter("none")
    loopON = Parameter(False)
    frames = Parameter(0, key="status.frames")
    level = Parameter(0.0, key="out.level")

    def setup(self):
        print("gain is ready")

    def step(self):
        self.result.write(self.source.data * self.gain + self.offset)
        self.frames += 1
        self.level += 1.0

Gain.main()
"""
PING_PONG = f"""
long_name = "pipelinebasic"
name = "basic"
loop_number = 0
teardown_kill_tmux = true

[compute_units.delay0]
exec = "{DELAY}"

[compute_units.delay0.fps]
naive_mode = true
delaysec = 0.01
in_name = "input"
out_name = "middle"
procinfo = {{ enabled = true, triggermode = 3, triggersname = "{{compute_units.delay0.fps.in_name}}" }}

[compute_units.delay1]
exec = "{DELAY}"

[compute_units.delay1.fps]
naive_mode = true
delaysec = 0.01
in_name = "{{compute_units.delay0.fps.out_name}}"
out_name = "output"
procinfo.enabled = true
procinfo.triggermode = 3
procinfo.triggersname = "{{compute_units.delay0.fps.out_name}}"

[systemlinkage.loopback]
input = "source_point"
output = "source_point"
"""


def delay(name, source, result, seconds=0.001, more="", fps=""):
    """The TOML of a delay unit that keeps running."""
    return f"""
[compute_units.{name}]
exec = "{DELAY}"
{more}
[compute_units.{name}.fps]
naive_mode = true
delaysec = {seconds}
in_name = "{source}"
out_name = "{result}"
procinfo = {{ enabled = true, loopcntMax = -1, triggermode = 3, triggersname = "{{.fps.in_name}}" }}
{fps}
"""


def gain(name="amp", fps="", more=""):
    return f'[compute_units.{name}]\nexec = "scripts/gain.py"\n{more}\n[compute_units.{name}.fps]\n{fps}\n'


CHAIN = INPUT + delay("a", "input", "middle") + delay("b", "middle", "output")


def calibration(array):
    """The TOML and the files of a confdir that loads `array` into the stream `flat`."""
    fits.writeto(file := io.BytesIO(), np.asarray(array))
    hook = (
        'id = "flat"\ntype = "command"\ncommand = ["cp", "../scripts/flat.fits", "."]\nproduct = "flat.fits"'
    )
    load = 'source = "flat.fits"\ntarget = "flat"'
    return f"[[hooks]]\n{hook}\n[[dataloads]]\n{load}\n", {"scripts/flat.fits": file.getvalue()}


def write_confdir(folder, text, files=None, identity=IDENTITY):
    files = {"conf.toml": identity + textwrap.dedent(text), **(files or {})}
    if "scripts/gain.py" in text:
        files.setdefault("scripts/gain.py", GAIN_UNIT)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        if name.endswith(".sh"):
            (folder / name).chmod(0o755)
    return folder


def edit(path, old, new):
    path = path / "conf.toml" if path.is_dir() else path
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def contents(folder):
    """Every file below a folder, to show that nothing changed."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and "__pycache__" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def journal(pipeline):
    return [json.loads(line) for line in (pipeline.rootdir / "logs/journal.jsonl").read_text().splitlines()]


def verbs(actions):
    return [f"{action.verb} {action.subject}" for action in actions]


def eventually(condition, seconds=15):
    assert wait_for(condition, seconds)


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not is_alive(pid))


def pids(pipeline):
    return {name: unit[:2] for name, unit in pipeline.state(rates=False).units.items()}


def state(pipeline):
    return pipeline.state(rates=False).state


def passes(pipeline, source="input", result="output"):
    """Write a random frame, and return it with the frame that comes out."""
    with pipeline.stream(source) as first, pipeline.stream(result) as last:
        frame, count = np.random.default_rng(first.count).random(first.shape).astype(first.dtype), last.count
        first.write(frame)
        eventually(lambda: last.count > count)
        return frame, last.read()


def flows(pipeline, source="input", result="output"):
    """Whether a frame arrives unchanged."""
    with pipeline.stream(result) as last:
        frame, _ = passes(pipeline, source, result)
        return wait_for(lambda: np.array_equal(last.data, frame), 5)


class Heard(Listener):
    def __init__(self):
        self.warnings = []

    def warning(self, text):
        self.warnings.append(text)

    def said(self, text):
        return any(text in warning for warning in self.warnings)


class Terminal:
    """A shell on a screen of 80 by 24, in a tmux server apart from the pipelines'."""

    def __init__(self, machine, shell):
        self.tmux = lambda *words: machine.tmux("-L", "terminal", *words)
        self.tmux("new-session", "-d", "-x", "80", "-y", "24", "env", "-u", "TMUX", *shell.split())

    def type(self, *keys):
        self.tmux("send-keys", *keys)

    def shows(self, *texts):
        """The screen, once all of the texts are on it: it can be caught half drawn."""
        deadline = time.monotonic() + 30
        while True:
            screen = self.tmux("capture-pane", "-p", "-J")
            if all(text in screen for text in texts):
                return screen
            assert time.monotonic() < deadline, screen
            time.sleep(0.05)


Seen = namedtuple("Seen", "pid command environ")


class Machine:
    def __init__(self, folder, engine):
        self.folder, self.engine, self.heard = folder, engine, Heard()
        self.shm = Path(tempfile.mkdtemp(prefix="milk-pipes-test-", dir="/dev/shm"))
        self.tmux_dir = Path(tempfile.mkdtemp())  # short, as a socket's path must be
        self.environment = {
            "MILK_SHM_DIR": str(self.shm),
            "MILK_PROC_DIR": str(self.shm),
            "MILK_PIPES_ENGINE": engine,
            "MILK_PIPES_TIMEOUT": "30",
            "TMUX_TMPDIR": str(self.tmux_dir),
            "TMPDIR": str(self.tmux_dir),
            "HOME": str(self.tmux_dir),
            "PATH": f"{BIN}:{os.environ['PATH']}",
        }

    def confdir(self, text, files=None, name="demo", loop=7):
        identity = IDENTITY.replace("demo", name).replace("= 7", f"= {loop}")
        return write_confdir(self.folder / f"{name}-conf", text, files, identity)

    def pipeline(self, *args, **options):
        return Pipeline(init(self.confdir(*args, **options)), listener=self.heard)

    def running(self, *args, link=None, **options):
        pipeline = self.pipeline(*args, **options)
        pipeline.up(link)
        return pipeline

    def run(self, *argv, status=0, **options):
        done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, timeout=240, **options)
        assert "Traceback" not in done.stderr or "--errstack" in argv or "  | Traceback" in done.stderr
        assert status is None or done.returncode == status, done.stdout + done.stderr
        return done

    def json(self, *argv):
        return json.loads(self.run(*argv, "--json").stdout)

    def tmux(self, *words):
        return self.run("tmux", *words, status=None).stdout

    def terminal(self, shell):
        return Terminal(self, shell)

    def sessions(self):
        return self.tmux("list-sessions", "-F", "#S").split()

    def path(self, stream):
        return self.shm / f"{stream}.im.shm"

    def foreign_stream(self, name, shape=(4, 3), fill=5):
        """A stream of somebody else's, such as a camera's."""
        self.path(name).unlink(missing_ok=True)
        header.create_file(self.path(name), name, header.Header(header.VERSION, shape, "float32"))
        with Stream(self.path(name)) as stream:
            stream.write(np.full(shape, fill))

    def read(self, name):
        with Stream(self.path(name)) as stream:
            return stream.read()

    def readers(self, name):
        """The pid that holds each of a stream's semaphores."""
        at = header.peek(self.path(name)).readers_at
        return np.frombuffer(self.path(name).read_bytes(), "i4", 10, at).tolist()

    def processes(self):
        """Each is read once, as it may have ended by the time that a test looks at it."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                environ = process.environ()
                if environ.get("TMUX_TMPDIR") != str(self.tmux_dir) or not is_alive(process.pid):
                    continue
                command = " ".join(process.cmdline())
                # pyMilk's bridge is ours for as long as a Pipeline is held.
                is_bridge = process.ppid() == os.getpid() and "bridge_server" in command
                if process.pid != os.getpid() and not is_bridge:
                    found.append(Seen(process.pid, command, environ))
        return found

    def commands(self, ending=""):
        """milk cuts NAME:command in two, in place, so a colon in `ending` may have become a space."""
        endings = (ending, ending.replace(":", " "))
        return [process.command for process in self.processes() if process.command.endswith(endings)]

    def assert_cold(self):
        """No process, session, FPS, link or claim is left."""
        wait_for(lambda: not self.processes(), 5)
        assert self.commands() == []
        assert self.sessions() == []
        left = [*self.shm.glob("*fps*"), *self.shm.glob("proc.*"), *self.shm.glob("pipe_rundirs/[!.]*")]
        assert left + [path for path in self.shm.iterdir() if path.is_symlink()] == []

    def close(self):
        self.tmux("kill-server")
        while alive := self.processes():
            for process in alive:
                with suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL)
        for folder in (self.shm, self.tmux_dir):
            shutil.rmtree(folder)
