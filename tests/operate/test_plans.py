import pytest

from milk_pipes import ConfigError, MilkPipesError, run_plan
from support import CHAIN, DELAY, GAIN_UNIT, INPUT, gain, pids, state, verbs

TASKS = """
def note(pipeline, *units):
    pipeline.set({"a.delaysec": 0.25})
    (pipeline.rootdir / "work/note").write_text(" ".join(units))

def stumble(pipeline):
    raise ValueError("the shutter is closed")
"""


def with_plan(machine, plan):
    return machine.running(f"{CHAIN}[plans.mine]\n{plan}", {"scripts/plans.py": TASKS})


def test_steps_run_in_order_on_the_units_they_name(machine):
    pipeline = with_plan(machine, 'steps = ["RunStop[b]", "note[a, b]", "RunStart[b]"]')
    before = pids(pipeline)
    assert verbs(run_plan(pipeline, "mine")) == ["stop b", "run note", "start b"]
    assert (pipeline.rootdir / "work/note").read_text() == "a b"
    assert pipeline.get("a.delaysec") == 0.25
    assert pids(pipeline)["a"] == before["a"]
    assert state(pipeline) == "running"


@pytest.mark.parametrize(("on_failure", "left"), [("abort", "running"), ("best_effort", "configured")])
def test_on_failure(embedded, on_failure, left):
    pipeline = with_plan(embedded, f'steps = ["stumble", "RunStop"]\non_failure = "{on_failure}"')
    with pytest.raises(MilkPipesError, match=r"stumble failed: .*shutter is closed \(scripts/plans.py:7\)"):
        pipeline.run_plan("mine")
    assert state(pipeline) == left


def test_an_unknown_task_is_refused_before_the_first_step(embedded):
    pipeline = with_plan(embedded, 'steps = ["RunStop", "note"]')
    (pipeline.rootdir / "conf/scripts/plans.py").write_text(TASKS.replace("def note", "def notes"))
    with pytest.raises(ConfigError, match="did you mean notes"):
        pipeline.run_plan("mine")
    assert state(pipeline) == "running"


def test_an_unknown_unit_is_refused_before_the_first_step(embedded):
    with pytest.raises(ConfigError, match=r"plans\.mine\.steps\[1\].*no unit"):
        with_plan(embedded, 'steps = ["RunStop", "RunStart[z]"]')
    pipeline = embedded.running(CHAIN)
    with pytest.raises(MilkPipesError, match="no unit"):
        pipeline.runstop("a", "z")
    assert state(pipeline) == "running"


def test_a_plan_refuses_a_state_that_it_does_not_accept(embedded):
    pipeline = embedded.pipeline(CHAIN + '[plans.mine]\nsteps = ["RunStop"]')
    with pytest.raises(MilkPipesError, match=r"is cold.*deploy"):
        pipeline.run_plan("mine")


def test_a_list_restricts_the_plans_but_stopping_is_always_allowed(embedded):
    pipeline = embedded.running('plans = ["deploy", "runstart"]\n' + CHAIN)
    assert list(pipeline.plans()) == ["deploy", "runstart", "runstop"]
    with pytest.raises(MilkPipesError, match="teardown is not allowed"):
        pipeline.teardown()
    pipeline.runstop()
    assert state(pipeline) == "configured"


def test_a_plan_replaces_a_built_in_one(embedded):
    pipeline = embedded.running(CHAIN + '[plans.runstart]\nsteps = ["RunStart[a]"]')
    assert [name for name, (_, run) in pids(pipeline).items() if run] == ["a"]


@pytest.mark.parametrize("fails", [False, True])
def test_waiting_for_a_unit_that_ends_by_itself(machine, fails):
    unit = GAIN_UNIT.replace("self.frames += 1", f"self.frames += 1; assert not {fails} or self.frames < 30")
    fps = "procinfo = { triggermode = 4, triggerdelay = 0.01, loopcntMax = 40 }"
    text = INPUT + gain(fps=fps, more="autostart = false")
    text += '[plans.measure]\nsteps = ["RunStart[amp]", "WaitRunEnd[amp]"]'
    pipeline = machine.running(text, {"scripts/gain.py": unit})
    if fails:
        with pytest.raises(MilkPipesError, match=r"(?s)amp .*status 1.*AssertionError"):
            pipeline.run_plan("measure")
    else:
        pipeline.run_plan("measure")
    assert pipeline.get("amp.status.frames") == (30 if fails else 40)


def test_a_dry_run_runs_no_task(embedded):
    plan = '[plans.deploy]\nsteps = ["ClaimRundir", "note", "RunStart"]\naccepts = "any"'
    pipeline = embedded.pipeline(CHAIN + plan, {"scripts/plans.py": TASKS})
    assert verbs(pipeline.deploy(dry_run=True)) == ["claim demo", "run note", "run RunStart"]
    embedded.assert_cold()


def test_a_confdirs_own_stopping_plans_work_from_any_state(embedded):
    steps = '["RunStop", "ConfStop", "KillTmux", "DestroyFPS", "ReleaseRundir"]'
    pipeline = embedded.running(f'{CHAIN}[plans]\nteardown.steps = {steps}\nrunstop.steps = ["RunStop"]')
    (embedded.shm / "demo_a.efps").unlink()
    pipeline.runstop()
    pipeline.teardown()
    embedded.assert_cold()


@pytest.mark.parametrize(
    "task",
    [
        'pipeline.set({"amp.gain": 0.9}); pipeline.snapshot(keep=True)',
        'pipeline.resync(overrides={"compute_units.amp.fps.gain": 0.9})',
    ],
)
def test_later_steps_see_what_a_task_changed_in_the_rootdir(machine, task):
    text = INPUT + gain(fps="gain = 0.5") + '[plans.tune]\nsteps = ["RunStop", "optimise", "RunStart"]'
    pipeline = machine.running(text, {"scripts/plans.py": f"def optimise(pipeline):\n    {task}"})
    pipeline.run_plan("tune")
    assert pipeline.get("amp.gain") == 0.9
    assert pipeline.diff() == []


@pytest.mark.parametrize("between", ["", '"ReleaseRundir", "ClaimRundir", "LoadData",'])
def test_a_plan_that_makes_an_fps_anew_keeps_its_tuning(machine, between):
    steps = f'["RunStop", "ConfStop", "DestroyFPS", {between} "InitFPS", "ConfStart", "RunStart"]'
    pipeline = machine.running(f"{INPUT}{gain()}[plans.afresh]\nsteps = {steps}")
    pipeline.set({"amp.gain": 0.9, "amp.loopON": True})
    pipeline.run_plan("afresh")
    assert pipeline.diff() == [("amp.gain", 1.0, 0.9)]


@pytest.mark.parametrize(
    ("program", "refusal"),
    [("no-such-unit", "no-such-unit was not found"), (DELAY, "late is new, so the plan needs ClaimRundir")],
)
def test_what_a_task_adds_to_the_rootdir_is_checked(embedded, program, refusal):
    task = f'def add(pipeline):\n    pipeline.resync(overrides={{"compute_units.late.exec": "{program}"}})'
    plan = '[plans.grow]\nsteps = ["RunStop", "add", "InitFPS", "ConfStart"]'
    pipeline = embedded.running(CHAIN + plan, {"scripts/plans.py": task})
    with pytest.raises(MilkPipesError, match=refusal):
        pipeline.run_plan("grow")
    assert list(pids(pipeline)) == ["a", "b"]
