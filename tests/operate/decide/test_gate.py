"""The gate, and the switch rule that it applies."""

import ast
import random

import pytest

from milk_pipes import ConfigError
from milk_pipes.operate.decide.compare import compare
from milk_pipes.operate.decide.gate import admit
from milk_pipes.operate.decide.restarts import restarts
from milk_pipes.operate.decide.switches import Authority, authority_of_deploy
from milk_pipes.operate.model.applied import Applied, Settings
from milk_pipes.operate.model.changes import InitFps, RecordUnit, SetValue
from scenes import (
    DEAD,
    REBUILT,
    SIGNATURE,
    A,
    B,
    but,
    goal,
    running,
    table,
    told,
    tuned,
    with_values,
)
from support import REPOSITORY

UP = running()
ON = SetValue("a", "loopON", False, True)
OFF = SetValue("b", "loopON", True, False)
GAIN = SetValue("a", "gain", 0.5, 2.0)
ON_BY_DEFAULT = A._replace(signature=SIGNATURE._replace(defaults={**SIGNATURE.defaults, "loopON": True}))


@pytest.mark.parametrize(
    ("changes", "authority", "expected", "left_off"),
    **table(
        set_closes=([ON], Authority.OPERATOR, [ON], []),
        nothing_else_does=([ON, GAIN], Authority.NONE, [GAIN], ["a.loopON"]),
        nor_a_first_deploy_in_an_old_fps=([ON], Authority.FIRST_DEPLOY, [], ["a.loopON"]),
        anyone_opens=([OFF], Authority.NONE, [OFF], []),
        off_first_and_on_last=([ON, GAIN, OFF], Authority.OPERATOR, [OFF, GAIN, ON], []),
        a_switch_that_the_same_edit_declares=(
            [GAIN, RecordUnit("a", A._replace(switches=("gain",)))],
            Authority.NONE,
            [RecordUnit("a", A._replace(switches=("gain",)))],
            ["a.gain"],
        ),
        configured_on_at_the_first_deploy=(
            [InitFps("a", A, {"loopON": True})],
            Authority.FIRST_DEPLOY,
            [InitFps("a", A, {"loopON": True})],
            [],
        ),
        configured_on_later=(
            [InitFps("a", A, {"loopON": True, "gain": 2.0})],
            Authority.NONE,
            [InitFps("a", A, {"loopON": False, "gain": 2.0})],
            ["a.loopON"],
        ),
        on_by_its_own_default=(
            [InitFps("a", ON_BY_DEFAULT, {})],
            Authority.NONE,
            [InitFps("a", ON_BY_DEFAULT, {"loopON": False})],
            ["a.loopON"],
        ),
    ),
)
def test_switches(changes, authority, expected, left_off):
    admitted = admit(changes, UP.units, authority)
    assert admitted.changes == expected
    assert [str(ref) for ref in admitted.left_off] == left_off


def test_with_no_record_of_a_unit_only_set_writes_what_might_be_a_switch():
    units = but(UP, "a", spec=None).units
    assert admit([ON], units, Authority.NONE).changes == []
    assert admit([ON], units, Authority.OPERATOR).changes == [ON]


@pytest.mark.parametrize("authority", Authority)
def test_every_value_that_does_not_fit_is_refused_at_once(authority):
    changes = [GAIN, SetValue("a", "size", 1, 1.5), InitFps("b", B, {"gain": 1e60, "gian": 1.0})]
    with pytest.raises(ConfigError) as caught:
        admit(changes, UP.units, authority)
    assert [str(problem) for problem in caught.value.problems] == [
        "b.gain: is FLOAT32, which cannot hold 1e+60",
        "b.gian: is not a parameter of its unit",
        "a.size: is INT64, so it takes a whole number, not 1.5",
    ]


@pytest.mark.parametrize(
    ("applied", "authority"),
    [
        (Applied(), Authority.FIRST_DEPLOY),
        (Applied(start_order=("a",)), Authority.NONE),
        (Applied(settings=Settings(modes=("sim",))), Authority.NONE),
    ],
)
def test_a_deploy_is_the_first_until_something_has_run_or_been_linked(applied, authority):
    assert authority_of_deploy(applied) is authority


def random_spec(rng, spec):
    values = rng.sample([("loopON", True), ("loopON", False), ("gain", 2.0), ("size", 3)], rng.randint(0, 2))
    return with_values(spec, **dict(values))._replace(signature=rng.choice([SIGNATURE, REBUILT]))


def test_no_edit_of_any_state_turns_a_switch_on():
    rng = random.Random(10)
    tried = 0
    for _ in range(500):
        live = running(goal({"a": random_spec(rng, A), "b": random_spec(rng, B)}))
        live = tuned(live, "a", loopON=rng.random() < 0.5)
        live = but(live, "b", run=rng.choice([DEAD, live.units["b"].run]))
        wanted = goal({"a": random_spec(rng, A), "b": random_spec(rng, B)})
        changes = compare(wanted, live)
        admitted = admit(changes + restarts(wanted, live, changes, {}, True), live.units, Authority.NONE)
        tried += len(admitted.left_off)
        for change in admitted.changes:
            if isinstance(change, InitFps):
                assert not change.values.get("loopON"), told(admitted.changes)
            if isinstance(change, SetValue) and change.key == "loopON":
                assert change.new is False, told(admitted.changes)
    assert tried > 100


def test_only_one_module_writes_to_an_fps():
    """import-linter sees to it that `carry` is reached through the gate alone."""
    writers = set()
    for path in REPOSITORY.glob("milk_pipes/operate/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and ast.unparse(node).endswith("engine.write"):
                writers.add(f"{path.parent.name}/{path.name}")
    assert writers == {"carry/values.py"}
