"""What counts as tuned, what `set` changes, and when a snapshot comes first."""

import math

import pytest

from milk_pipes.operate.decide.assignments import AsTyped, assignment, changes_by_hand
from milk_pipes.operate.decide.preserve import snapshot_before
from milk_pipes.operate.decide.tuning import tuned_values
from milk_pipes.operate.model.changes import DestroyFps, SetValue, StopRun
from milk_pipes.operate.model.units import ParamRef
from scenes import recorded, refs, running, stopped, table, told, tuned

UP = running()
GAIN = ParamRef("a", "gain")
SWITCH = ParamRef("a", "loopON")
SIZE = ParamRef("a", "size")
KEPT = ["snapshot 1 tuned value: kept for `milk-pipes restore last`"]


@pytest.mark.parametrize(
    ("live", "expected"),
    **table(
        as_configured=(UP, {}),
        a_configured_value=(tuned(UP, "a", gain=0.9), {"a.gain": 0.9}),
        rounding=(tuned(UP, "a", gain=0.5 + 1e-12), {}),
        a_float_off_its_default=(tuned(UP, "b", gain=0.9), {"b.gain": 0.9}),
        an_output=(tuned(UP, "a", **{"out.level": 3.0}), {}),
        an_integer_that_nobody_set=(tuned(UP, "a", size=4), {}),
        one_that_set_wrote=(recorded(tuned(UP, "a", size=4), set_by_hand=refs("a.size")), {"a.size": 4}),
        an_unfinished_fps=(recorded(tuned(UP, "a", gain=1.0), initialised=frozenset("b")), {}),
    ),
)
def test_what_is_tuned(live, expected):
    assert {str(ref): value for ref, value in tuned_values(live, live.applied.units).items()} == expected


@pytest.mark.parametrize(
    ("dotted", "typed", "expected"),
    [
        ("a.gain", ".5", (GAIN, 0.5)),
        ("a.fps.gain", "2", (GAIN, 2.0)),
        ("a.loopON", "ON", (SWITCH, True)),
        ("a.source", "1.10", (ParamRef("a", "source"), "1.10")),
    ],
)
def test_a_value_as_typed(dotted, typed, expected):
    assert assignment(UP.units, ParamRef.parse(dotted), AsTyped(typed)) == expected


@pytest.mark.parametrize(
    ("live", "values", "expected"),
    [
        (UP, {GAIN: 2.0}, SetValue("a", "gain", 0.5, 2.0, by_hand=True)),
        (UP, {SIZE: 1}, SetValue("a", "size", 1, 1, by_hand=True)),
        (UP, {SIZE: 2}, SetValue("a", "size", 1, 2, by_hand=True, awaits_start=True)),
        (stopped(UP), {SIZE: 2}, SetValue("a", "size", 1, 2, by_hand=True)),
    ],
)
def test_changes_by_hand(live, values, expected):
    assert changes_by_hand(live.units, values) == [expected]


@pytest.mark.parametrize(
    ("change", "values", "saved", "expected"),
    **table(
        overwritten=(SetValue("a", "gain", 0.9, 2.0), {GAIN: 0.9}, {}, KEPT),
        destroyed=(DestroyFps("a"), {GAIN: 0.9}, {}, KEPT),
        written_as_it_is=(SetValue("a", "gain", 0.9, 0.9), {GAIN: 0.9}, {}, []),
        another_key=(SetValue("a", "size", 1, 2), {GAIN: 0.9}, {}, []),
        another_unit=(DestroyFps("b"), {GAIN: 0.9}, {}, []),
        only_stopped=(StopRun("a"), {GAIN: 0.9}, {}, []),
        saved_already=(DestroyFps("a"), {GAIN: math.nan}, {GAIN: float("nan")}, []),
        changed_since=(DestroyFps("a"), {GAIN: 0.9}, {GAIN: 0.8}, KEPT),
        a_mere_switch=(DestroyFps("a"), {SWITCH: True}, {}, ["snapshot 1 tuned value"]),
    ),
)
def test_a_snapshot_comes_first(change, values, saved, expected):
    assert told(snapshot_before([change], values, saved, UP.applied)) == expected
