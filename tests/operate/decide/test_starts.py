"""What starts, in what order, and what `apply` restarts."""

from dataclasses import replace

import pytest

from milk_pipes.operate.decide.compare import compare
from milk_pipes.operate.decide.restarts import possibly_stranded, restarts
from milk_pipes.operate.decide.starts import starts
from scenes import (
    DEAD,
    REBUILT,
    A,
    B,
    but,
    goal,
    goal_with,
    recorded,
    running,
    stopped,
    stream,
    table,
    told,
    tuned,
    unit,
    with_values,
)

UP = running()
IDLE = stopped(UP)
C = unit("c", "output", "late")
RING = goal({"a": A, "b": unit("b", "middle", "input")})
THROUGH_A_LINK = goal({"a": A, "b": unit("b", "seed", "simcam")}, modes=("sim",))
CONFIGURED_ON = goal_with(a=with_values(A, loopON=True))
LAST = goal_with(a=A._replace(after=("c",)), c=unit("c", "seed", "spare"))


@pytest.mark.parametrize(
    ("wanted", "live", "names", "expected"),
    **table(
        already_running=(goal(), UP, "ab", []),
        writers_first=(goal(), IDLE, "ba", ["start a", "start b"]),
        as_listed_in_runstart=(goal(starts_in_turn=True), IDLE, "ba", ["start b", "start a"]),
        a_ring=(RING, stopped(running(RING)), "ba", ["start b", "start a"]),
        through_a_link=(THROUGH_A_LINK, stopped(running(THROUGH_A_LINK)), "ab", ["start b", "start a"]),
        named_twice=(goal(), IDLE, "aa", ["start a"]),
        after_another=(LAST, stopped(running(LAST)), "ac", ["start c", "start a"]),
        even_against_runstart=(
            replace(LAST, starts_in_turn=True),
            stopped(running(LAST)),
            "abc",
            ["start b", "start c", "start a"],
        ),
        configured_on=(CONFIGURED_ON, stopped(running(CONFIGURED_ON)), "a", ["start a"]),
    ),
)
def test_starts(wanted, live, names, expected):
    assert told(starts(wanted, live, names)) == expected


@pytest.mark.parametrize(
    ("wanted", "live", "revive", "expected"),
    **table(
        nothing=(goal(), UP, True, []),
        a_live_value=(goal_with(a=with_values(A, gain=2.0)), UP, True, []),
        what_must_stop=(goal_with(a=with_values(A, size=2)), UP, True, ["start a"]),
        one_with_a_new_fps=(
            goal_with(a=A._replace(signature=REBUILT)),
            tuned(UP, "a", loopON=True),
            True,
            ["start a"],
        ),
        not_what_was_removed=(goal({"a": A}), UP, True, []),
        new_to_a_running_pipeline=(goal_with(c=C), UP, False, ["start c"]),
        new_to_a_stopped_one=(goal_with(c=C), IDLE, False, []),
        dead_and_untouched=(goal_with(b=with_values(B, gain=2.0)), but(UP, "a", run=DEAD), True, []),
        dead_and_edited=(goal_with(a=with_values(A, gain=2.0)), but(UP, "a", run=DEAD), True, ["start a"]),
        dead_with_new_data=(
            goal(streams={"input": stream("input", digest="second")}),
            but(UP, "a", run=DEAD),
            True,
            ["start a"],
        ),
        dead_without_restart=(goal_with(a=with_values(A, gain=2.0)), but(UP, "a", run=DEAD), False, []),
        left_by_a_killed_apply=(goal(), recorded(IDLE, to_start=("b",)), False, ["start b"]),
    ),
)
def test_what_apply_starts(wanted, live, revive, expected):
    assert told(restarts(wanted, live, compare(wanted, live), {}, revive)) == expected


def test_a_stranded_unit_is_stopped_and_started():
    changes = restarts(goal(), UP, [], {"b": ["middle"]}, revive=False)
    assert told(changes) == ["stop b: it still maps the old middle", "start b"]


@pytest.mark.parametrize(
    ("starting", "expected"),
    [("a", {"b": "middle", "c": "output"}), ("b", {"c": "output"}), ("ab", {"c": "output"}), ("c", {})],
)
def test_the_readers_that_a_restart_could_strand(starting, expected):
    wanted = goal_with(c=C)
    live = running(wanted)
    assert possibly_stranded(wanted, live, starts(wanted, live, starting, stopping=starting)) == expected
