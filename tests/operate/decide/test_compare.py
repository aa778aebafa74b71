"""From a goal and an observed state to changes."""

from dataclasses import FrozenInstanceError, replace

import pytest

from milk_pipes import MilkPipesError
from milk_pipes.operate.decide.compare import compare, to_cold
from milk_pipes.operate.decide.edits import refuse_edits
from milk_pipes.operate.model.units import ParamRef
from scenes import (
    CAMERA,
    COLD,
    DEAD,
    PROGRAM,
    REBUILT,
    STOPPED,
    A,
    B,
    but,
    goal,
    goal_with,
    recorded,
    refs,
    running,
    stopped,
    stream,
    table,
    told,
    tuned,
    unit,
    with_streams,
    with_values,
)

UP = running()
LINKED = running(goal(modes=("sim",)))
NEW_SCRIPT = A._replace(program=PROGRAM._replace(code="edited"))
NEW_DATA = {"input": stream("input", "flat.fits", digest="second")}
NO_FPS = but(UP, "a", fps=None, conf=STOPPED, run=STOPPED)


@pytest.mark.parametrize(
    ("wanted", "live", "expected"),
    **table(
        cold=(
            goal(),
            COLD,
            [
                "claim demo: loop 7, embedded engine",
                "(RecordSettings)",
                "init a",
                "init b",
                "create input: 4x3 float32",
                "confstart a",
                "confstart b",
            ],
        ),
        reached=(goal(), UP, []),
        reached_under_a_linkage=(goal(modes=("sim",)), LINKED, []),
        tuning_stays=(goal(), tuned(UP, "a", gain=0.9, size=4), []),
        a_dead_run_process_is_not_compared=(goal(), but(UP, "a", run=DEAD), []),
        dead_conf=(goal(), but(UP, "a", conf=DEAD), ["confstart a"]),
        missing_fps=(goal(), NO_FPS, ["init a", "confstart a"]),
        unfinished_fps=(goal(), recorded(stopped(UP), initialised=frozenset("b")), ["init a"]),
        missing_stream=(goal(), with_streams(stopped(UP), files={}), ["create input: 4x3 float32"]),
        missing_link=(
            goal(modes=("sim",)),
            with_streams(stopped(LINKED), links={}),
            ["link input: -> simcam"],
        ),
    ),
)
def test_what_is_missing(wanted, live, expected):
    changes = compare(wanted, live)
    assert told(changes) == expected
    refuse_edits(wanted, live, changes)


@pytest.mark.parametrize(
    ("wanted", "live", "expected"),
    **table(
        live_value=(goal_with(a=with_values(A, gain=2.0)), UP, ["set a.gain: 0.5 -> 2.0", "(RecordUnit a)"]),
        to_the_tuned_value=(
            goal_with(a=with_values(A, gain=2.0)),
            tuned(UP, "a", gain=2.0),
            ["(RecordUnit a)"],
        ),
        within_rounding=(goal_with(a=with_values(A, gain=0.5 + 1e-12)), UP, ["(RecordUnit a)"]),
        removed_key=(
            goal_with(a=unit("a", "input", "middle")),
            UP,
            ["set a.gain: 0.5 -> 1.0", "(RecordUnit a)"],
        ),
        read_at_start=(
            goal_with(a=with_values(A, size=4)),
            UP,
            ["stop a: size takes effect only at a start", "set a.size: 1 -> 4", "(RecordUnit a)"],
        ),
        read_at_start_while_stopped=(
            goal_with(a=with_values(A, size=4)),
            stopped(UP),
            ["set a.size: 1 -> 4", "(RecordUnit a)"],
        ),
        tried_with_set_first=(
            goal_with(a=with_values(A, size=4)),
            recorded(tuned(UP, "a", size=4), awaiting_start=refs("a.size")),
            ["stop a: size takes effect only at a start", "(RecordUnit a)"],
        ),
        same_value_from_a_linkage=(
            goal_with(a=A._replace(given_by_mode={"gain": "sim"})),
            tuned(UP, "a", gain=9.0),
            ["set a.gain: 9.0 -> 0.5", "(RecordUnit a)"],
        ),
        script=(
            goal_with(a=NEW_SCRIPT),
            UP,
            ["stop a: its script changed", "confstop a", "(RecordUnit a)", "confstart a"],
        ),
        environment=(
            goal_with(a=A._replace(program=PROGRAM._replace(env=(("X", "1"),)))),
            UP,
            ["stop a: its environment changed", "confstop a", "(RecordUnit a)", "confstart a"],
        ),
        rebuilt=(
            goal_with(a=A._replace(signature=REBUILT)),
            tuned(UP, "a", gain=0.9, loopON=True),
            [
                "stop a: its executable now has other parameters",
                "confstop a",
                "destroy a",
                "init a: keeping gain = 0.9",
                "(RecordUnit a)",
                "confstart a",
            ],
        ),
        rebuilt_with_the_tuned_key_edited=(
            goal_with(a=with_values(A, gain=2.0)._replace(signature=REBUILT)),
            but(tuned(stopped(UP), "a", gain=0.9), "a", conf=STOPPED),
            ["destroy a", "init a", "(RecordUnit a)", "confstart a"],
        ),
        killed_between_destroy_and_init=(
            goal_with(a=A._replace(signature=REBUILT)),
            recorded(NO_FPS, carried_over={ParamRef("a", "gain"): 0.9}),
            ["init a: keeping gain = 0.9", "(RecordUnit a)", "confstart a"],
        ),
        became_a_command=(
            goal_with(a=CAMERA),
            UP,
            ["stop a: its command changed", "confstop a", "destroy a", "(RecordUnit a)"],
        ),
        added_unit=(
            goal_with(c=unit("c", "output", "late")),
            UP,
            ["(ExtendClaim)", "(RecordSettings)", "init c", "confstart c"],
        ),
        added_command=(goal_with(camera=CAMERA), UP, ["(ExtendClaim)", "(RecordSettings)"]),
        removed_unit=(
            goal({"a": A}),
            UP,
            [
                "stop b: it was removed",
                "confstop b",
                "close b",
                "destroy b",
                "(ForgetUnit b)",
                "(RecordSettings)",
            ],
        ),
        new_data=(
            goal(streams=NEW_DATA),
            UP,
            ["stop a: its stream input gets new data", "load input: 4x3 float32 from flat.fits"],
        ),
        new_data_set_aside=(
            goal(streams=NEW_DATA, modes=("sim",)),
            LINKED,
            ["load input: 4x3 float32 from flat.fits"],
        ),
        new_data_behind_our_own_link=(
            goal(streams={"simcam": stream("simcam", digest="second")}, modes=("sim",)),
            running(goal(streams={"simcam": stream("simcam")}, modes=("sim",))),
            ["stop a: its stream simcam is made anew", "create simcam: 4x3 float32"],
        ),
        another_remote=(
            goal(modes=("hardware",)),
            LINKED,
            ["stop a: its stream input is linked", "(RecordSettings)", "link input: -> camera"],
        ),
        no_linkage=(
            goal(),
            LINKED,
            ["stop a: its stream input is unlinked", "(RecordSettings)", "unlink input: was -> simcam"],
        ),
    ),
)
def test_what_an_edit_takes(wanted, live, expected):
    assert told(compare(wanted, live)) == expected


def test_units_stop_in_the_reverse_of_the_order_in_which_they_started():
    wanted = goal({"a": with_values(A, size=2), "b": with_values(B, size=2)})
    for order, expected in {("a", "b"): ["b", "a"], ("b", "a"): ["a", "b"]}.items():
        assert [change.unit for change in compare(wanted, recorded(UP, start_order=order))[:2]] == expected


@pytest.mark.parametrize(
    ("wanted", "live", "named"),
    **table(
        value_of_a_running_unit=(goal_with(a=with_values(A, gain=2.0)), UP, "a.gain"),
        script=(goal_with(a=NEW_SCRIPT), stopped(UP), "a"),
        executable=(goal_with(a=A._replace(signature=REBUILT)), stopped(UP), "a"),
        removed_unit=(goal({"a": A}), stopped(UP), "b"),
        data=(goal(streams=NEW_DATA), stopped(UP), "input"),
        link=(goal(modes=("hardware",)), stopped(LINKED), "input"),
    ),
)
def test_edits_are_left_to_apply(wanted, live, named):
    with pytest.raises(MilkPipesError, match=rf"\({named}\); run `milk-pipes apply`"):
        refuse_edits(wanted, live, compare(wanted, live))


@pytest.mark.parametrize(
    ("live", "expected"),
    **table(
        cold=(COLD, []),
        running=(
            LINKED,
            [
                "stop b",
                "stop a",
                "confstop a",
                "confstop b",
                "destroy a",
                "destroy b",
                "unlink input: was -> simcam",
                "release demo",
            ],
        ),
        command=(running(goal({"camera": CAMERA})), ["stop camera", "release demo"]),
        damaged_fps=(
            but(running(goal({"a": A})), "a", fps=None, fps_damage="cut short", conf=DEAD, run=DEAD),
            ["destroy a", "release demo"],
        ),
        no_claim=(
            replace(COLD, units={"a": replace(UP.units["a"], spec=None)}),
            ["stop a", "confstop a", "destroy a"],
        ),
    ),
)
def test_going_cold(live, expected):
    assert told(to_cold(live)) == expected


@pytest.mark.parametrize(("data", "field"), [(UP, "units"), (UP.units["a"], "fps"), (goal(), "units")])
def test_what_is_compared_is_frozen(data, field):
    with pytest.raises(FrozenInstanceError):
        setattr(data, field, None)
