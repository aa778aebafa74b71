"""The applied record, as changes are made."""

from functools import reduce

import pytest

from milk_pipes.operate.decide.bookkeeping import after, before, before_launch
from milk_pipes.operate.decide.compare import compare
from milk_pipes.operate.model import changes
from milk_pipes.operate.model.applied import Applied
from milk_pipes.operate.model.units import ParamRef
from scenes import COLD, REBUILT, ROOTDIR, A, goal, goal_with, refs, running, stream, table, unit

APPLIED = running().applied
TUNING = {ParamRef("a", "gain"): 0.9}


def made(applied, change):
    return after(before(applied, change), change)


@pytest.mark.parametrize(
    ("live", "wanted"),
    **table(
        from_cold=(COLD, goal()),
        added=(running(), goal_with(c=unit("c", "output", "late"))),
        removed=(running(), goal({"a": A}, streams={})),
        rebuilt=(running(), goal_with(a=A._replace(signature=REBUILT))),
        linked=(running(), goal(modes=("sim",))),
        reloaded=(running(), goal(streams={"input": stream("input", "flat.fits", "second")})),
    ),
)
def test_the_changes_towards_a_goal_leave_the_record_of_that_goal(live, wanted):
    start = live.applied if live.claim else Applied(str(ROOTDIR))
    reached = reduce(made, compare(wanted, live), start)
    assert reached._replace(start_order=()) == running(wanted).applied._replace(start_order=())


@pytest.mark.parametrize(
    ("change", "fields"),
    **table(
        init=(changes.InitFps("a", A, {}), {"initialised": {"b"}}),
        load=(changes.FillStream("input", stream("input", "flat.fits")), {"streams": {"input": ""}}),
        destroy=(changes.DestroyFps("a", TUNING), {"carried_over": TUNING}),
        start=(changes.StartRun("a"), {}),
        set=(
            changes.SetValue("a", "size", 1, 2, by_hand=True, awaits_start=True),
            {"set_by_hand": refs("a.size"), "awaiting_start": refs("a.size")},
        ),
    ),
)
def test_what_is_on_record_if_a_change_is_killed_or_fails(change, fields):
    assert before(APPLIED, change) == APPLIED._replace(**fields)


def test_a_command_that_ends_well_leaves_nothing_to_resume():
    steps = [
        changes.RecordToStart(("a",)),
        changes.TakeSnapshot(TUNING, ()),
        changes.DestroyFps("a", TUNING),
        changes.InitFps("a", A, {}),
        changes.StartRun("a"),
        changes.RecordEnd(),
    ]
    assert reduce(made, steps, APPLIED) == APPLIED


def test_a_launch_puts_its_unit_last_and_ends_the_wait_of_its_values():
    waiting = APPLIED._replace(awaiting_start=refs("a.size", "b.size"))
    launched = {"a": {"source": "input"}}
    expected = APPLIED._replace(start_order=("b", "a"), awaiting_start=refs("b.size"), started_with=launched)
    assert before_launch(waiting, launched) == expected


def test_tuning_is_carried_over_until_its_unit_has_an_fps_again():
    destroyed = made(APPLIED, changes.DestroyFps("a", TUNING))
    assert made(destroyed, changes.RecordEnd()).carried_over == TUNING
    assert made(destroyed, changes.ForgetUnit("a")).carried_over == {}
