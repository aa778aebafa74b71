"""The gate, and the switch rule that it applies."""

import ast
import random
from contextlib import nullcontext

import pytest

from milk_config.terms import Limits
from milk_pipes import ConfigError
from milk_pipes.operate.decide.compare import compare
from milk_pipes.operate.decide.gate import admit
from milk_pipes.operate.decide.restarts import restarts
from milk_pipes.operate.decide.switches import Authority
from milk_pipes.operate.model.changes import InitFps, RecordUnit, SetValue, WidenLimits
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
        anyone_opens=([OFF], Authority.NONE, [OFF], []),
        off_first_and_on_last=([ON, GAIN, OFF], Authority.OPERATOR, [OFF, GAIN, ON], []),
        a_switch_that_the_same_edit_declares=(
            [GAIN, RecordUnit("a", A._replace(switches=("gain",)))],
            Authority.NONE,
            [RecordUnit("a", A._replace(switches=("gain",)))],
            ["a.gain"],
        ),
        configured_on=(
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


LIMITED = A._replace(limits={"gain": Limits(0.1, 0.7), "size": Limits(1, 3)})


@pytest.mark.parametrize(
    ("key", "value", "is_admitted"),
    [
        ("gain", 0.7, True),
        ("gain", 0.699999988079071, True),
        ("gain", 0.7001, False),
        ("gain", 0, False),
        ("size", 4, False),
        ("size", 0, True),
    ],
)
@pytest.mark.parametrize("authority", Authority)
def test_limits_hold_for_anyone_but_never_keep_a_switch_from_going_off(key, value, is_admitted, authority):
    units = but(UP, "a", spec=LIMITED._replace(switches=("size",) if not value else ())).units
    with nullcontext() if is_admitted else pytest.raises(ConfigError, match="has the limits"):
        assert admit([SetValue("a", key, 2, value)], units, authority).changes


def test_while_an_edit_is_written_the_old_value_and_the_new_are_both_within_limits():
    new = A._replace(limits={"gain": Limits(1, 3)})
    admitted = admit([RecordUnit("a", new), GAIN], but(UP, "a", spec=LIMITED).units, Authority.NONE)
    assert admitted.changes == [WidenLimits("a", {"gain": Limits(0.1, 3)}), GAIN, RecordUnit("a", new)]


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
