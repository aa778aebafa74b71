"""A seeded random walk of commands, edits, crashes and kills. WALK_STEPS=2000 makes it a long one.

After every step: no switch is on that `set` did not turn on, no unit on the path has changed under a closed
loop, and no value is beyond its limit. Every `open` succeeds, and waits for nothing.
"""

import os
import random
import shutil
import signal
import time
from collections import Counter
from contextlib import suppress

import pytest

from milk_pipes import MilkPipesError, Pipeline, init
from milk_pipes.engine.engines import open_engine
from milk_pipes.operate.records.claim import read_claim
from rig import (
    FILES,
    INTEGRATOR_UNIT,
    ONE_THREAD,
    PLANS,
    SAFE,
    SLOW_HOOK,
    camera,
    guard_of,
    in_background,
    integrator,
    is_safe,
)
from support import delay, eventually, is_alive, pids

STEPS = int(os.environ.get("WALK_STEPS", "40"))
SEED = int(os.environ.get("WALK_SEED", "11"))
OPEN_SECONDS = 5  # far more than it takes, and no more than any wait for a lock, a hook or a plan
PATH = (("bench", "cam"), ("ao", "pre"), ("ao", "integ"))
UNITS = (*PATH, ("ao", "log"))
BENCH = (
    ONE_THREAD + '[streams.mirror]\nshape = [4, 3]\ndtype = "float32"\n' + camera("respawn = true", "camera")
)


class Walk:
    def __init__(self, machine):
        self.machine = machine
        self.rng = random.Random(SEED)
        self.engine = open_engine()
        self.settings = {"gain": 0.1, "most": 1.0, "loopON": "false", "size": 1, "default": False}
        self.pipelines = {
            "bench": Pipeline(init(machine.confdir(BENCH, dict(FILES), name="bench", loop=1))),
            "ao": Pipeline(init(self.write_confdir())),
        }
        self.ao = self.pipelines["ao"]
        self.closed_with = None  # while the loop is closed: the pids of its path when `set` closed it
        self.counts = Counter()
        self.slowest_open = 0

    def write_confdir(self, more=""):
        each = self.settings
        values = f"gain = {each['gain']}, size = {each['size']}, loopON = {each['loopON']}, source = 'errors'"
        text = f"{ONE_THREAD}[streams.dm]\nsafe = {SAFE}\nlimits = [-4, 4]\n"
        text += delay("pre", "wfs", "errors") + delay("log", "errors", "logged")
        text += integrator(f"fps = {{ {values} }}\nlimits.gain = [0, {each['most']}]")
        text += f'[systemlinkage.sim]\nwfs = "camera"\ndm = "mirror"\n{PLANS}{more}'
        script = INTEGRATOR_UNIT.replace("Parameter(False)", f"Parameter({each['default']})")
        return self.machine.confdir(text, {**FILES, "scripts/integrator.py": script}, name="ao")

    # What must always hold

    def values(self):
        """Of the integrator, if it has an FPS that a deploy has finished."""
        claim = read_claim(self.machine.shm, "ao")
        fps = self.engine.read("ao_integ") if claim and "integ" in claim.applied.initialised else None
        return (fps.values, claim.applied.units["integ"].limits["gain"]) if fps else (None, None)

    def is_closed(self):
        values, _ = self.values()
        return bool(values and values["loopON"])

    def path_pids(self):
        return [pids(self.pipelines[name]).get(unit, (None, None))[1] for name, unit in PATH]

    def verify(self):
        now = self.path_pids()
        values, limits = self.values()
        assert not (self.ao.rootdir / "work/started-closed").exists()
        assert not values or limits.low <= values["gain"] <= limits.high
        if not values or not values["loopON"]:
            self.closed_with = None
            return
        assert self.closed_with, "the switch is on, and `set` did not turn it on"
        assert all(pid in (old, None) for pid, old in zip(now, self.closed_with, strict=True)), (
            "a start under it"
        )
        if now != self.closed_with and guard_of(self.ao).pid:
            eventually(lambda: not self.is_closed())
            self.closed_with = None

    # Commands

    def close(self):
        self.ao.set({"integ.loopON": True})
        self.closed_with = self.path_pids()

    def heal(self):
        for name, mode in (("bench", None), ("ao", "sim")):
            try:
                self.pipelines[name].up(mode)
            except MilkPipesError:
                self.pipelines[name].teardown()
                self.pipelines[name].up(mode)
        self.verify()
        self.close()

    def open(self):
        was_closed = self.is_closed()
        began = time.monotonic()
        self.machine.run("milk-pipes", "open", *self.rng.choice([["-p", "ao"], ["--all"]]))
        self.slowest_open = max(self.slowest_open, time.monotonic() - began)
        assert self.slowest_open < OPEN_SECONDS
        assert not self.is_closed()
        self.counts["opens"] += 1
        return was_closed

    def open_at_rest(self):
        was_running = all(self.path_pids())
        if self.open() and was_running:
            assert is_safe(self.machine, "dm")

    def tune(self):
        self.ao.set(
            self.rng.choice([{"integ.gain": round(self.rng.uniform(-0.5, 2.5), 2)}, {"integ.loopON": False}])
        )

    def stop_or_start(self):
        name, unit = self.rng.choice(UNITS)
        command = self.rng.choice(["runstop", "runstart", "restart"])
        getattr(self.pipelines[name], command)(
            *([unit] if command == "restart" or self.rng.random() < 0.7 else [])
        )

    def teardown(self):
        self.machine.run("milk-pipes", "teardown", "-p", self.rng.choice(["ao", "bench"]))

    def relink(self):
        self.ao.runstop()
        self.ao.unlink()
        self.ao.link("sim")

    def snapshot(self):
        self.ao.snapshot(f"s{self.rng.randrange(3)}", keep=self.rng.random() < 0.2)

    def restore(self):
        self.ao.restore(self.rng.choice(["last", "s0", "s1", "s2"]))

    # Edits

    def edit(self):
        choices = {
            "gain": [0.1, 0.4, 0.9, 1.4],
            "most": [0.5, 1.0, 1.5],
            "loopON": ["true", "false"],
            "size": [1, 2],
            "default": [True, False],
        }
        key = self.rng.choice(list(choices))
        self.settings[key] = self.rng.choice(choices[key])
        self.write_confdir()

    def edit_and_apply(self):
        self.edit()
        self.ao.apply(restart=self.rng.random() < 0.7, unset=list(self.ao.config.overrides)[:1])

    # Crashes

    def signal_a_unit(self):
        name, unit = self.rng.choice(UNITS)
        number = self.rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT, signal.SIGSTOP])
        if pid := pids(self.pipelines[name]).get(unit, (None, None))[self.rng.random() < 0.85]:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
                time.sleep(self.rng.uniform(0, 0.2))
                os.kill(pid, signal.SIGCONT)

    def kill_the_guard(self):
        if pid := guard_of(self.ao).pid:
            os.kill(pid, self.rng.choice([signal.SIGKILL, signal.SIGTERM]))
            eventually(lambda: not is_alive(pid))

    def kill_tmux(self):
        self.machine.tmux("kill-server")

    def empty_shared_memory(self):
        for path in self.machine.shm.iterdir():
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
        self.open()
        assert pids(self.ao).get("integ", (None, None))[1] is None
        for name in self.pipelines:
            self.machine.run("milk-pipes", "teardown", "-p", name)
        self.machine.assert_cold()

    def write_from_outside(self):
        values, _ = self.values()
        if values and guard_of(self.ao).pid and all(self.path_pids()):
            self.engine.write("ao_integ", {"gain": 1.9})
            eventually(lambda: not self.is_closed())
            self.ao.set({"integ.gain": values["gain"]})

    # Commands that are killed, or that `open` meets

    def any_command(self):
        name, unit = self.rng.choice(UNITS)
        self.edit()
        return self.rng.choice(
            [
                ["up", "--link", "sim", "-p", "ao"],
                ["apply", "--restart", "-p", "ao"],
                ["restart", unit, "-p", name],
                ["runstop", unit, "-p", name],
                ["teardown", "-p", name],
                ["restore", "last", "-p", "ao"],
                ["open", "--all"],
            ]
        )

    def kill_a_command(self):
        with in_background(*self.any_command()) as command:
            time.sleep(self.rng.uniform(0.05, 0.6))
            command.send_signal(self.rng.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))
            command.wait(60)

    def meet_a_command(self):
        with in_background(*self.any_command()) as command:
            time.sleep(self.rng.uniform(0, 0.4))
            if self.rng.random() < 0.5:
                self.open()
                command.wait(60)
                return
            with suppress(MilkPipesError):
                self.ao.set({"integ.loopON": True})
                self.closed_with = self.path_pids()
            command.wait(60)

    def open_during_a_plan(self):
        with in_background(self.rng.choice(["poke", "close_again", "stubborn"]), "-p", "ao") as plan:
            if plan.stdout.readline() == "poking\n":
                self.open()
                if plan.args[1] != "stubborn":
                    assert plan.wait(60) == 130
                    assert not self.is_closed()

    def open_during_a_hook(self):
        (began := self.machine.folder / "hook-began").unlink(missing_ok=True)
        self.write_confdir(SLOW_HOOK)
        with in_background("apply", "-p", "ao") as apply:
            eventually(lambda: began.exists() or apply.poll() is not None, 60)
            self.open()
            apply.terminate()
            apply.wait(60)
        self.write_confdir()

    def step(self):
        weights = {
            self.heal: 2 if self.closed_with else 50,
            self.close: 4,
            self.open_at_rest: 5,
            self.tune: 8,
            self.stop_or_start: 10,
            self.teardown: 2,
            self.relink: 1,
            self.snapshot: 3,
            self.restore: 4,
            self.edit_and_apply: 8,
            self.signal_a_unit: 8,
            self.kill_the_guard: 3,
            self.kill_tmux: 1,
            self.empty_shared_memory: 1,
            self.write_from_outside: 2,
            self.kill_a_command: 8,
            self.meet_a_command: 8,
            self.open_during_a_plan: 4,
            self.open_during_a_hook: 2,
        }
        (step,) = self.rng.choices(list(weights), list(weights.values()))
        self.counts["with the loop closed"] += bool(self.closed_with)
        self.counts[step.__name__] += 1
        print(step.__name__, flush=True)
        try:
            step()
        except MilkPipesError as refusal:
            self.counts["refused"] += 1
            print("  ", refusal)
        self.verify()


@pytest.mark.timeout(240 + 5 * STEPS)
def test_a_random_walk(machine):
    walk = Walk(machine)
    for _ in range(STEPS):
        walk.step()
    print(dict(walk.counts), f"slowest open: {walk.slowest_open:.2f} s")
    assert walk.counts["with the loop closed"] > STEPS / 5
    for pipeline in walk.pipelines.values():
        pipeline.teardown()
    machine.assert_cold()
