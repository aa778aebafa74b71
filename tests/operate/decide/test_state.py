from dataclasses import replace

import pytest

from milk_pipes import MilkPipesError
from milk_pipes.operate.decide.state import Accepts, Remedy, flaws, require, state_of
from milk_pipes.operate.model.applied import ClaimFlaw
from scenes import (
    CAMERA,
    COLD,
    DEAD,
    FOREIGN_FILE,
    STOPPED,
    but,
    goal,
    recorded,
    running,
    stopped,
    table,
    with_streams,
)

UP = running()
LINKED = running(goal(modes=("sim",)))
BARE = but(but(stopped(UP), "a", conf=STOPPED), "b", conf=STOPPED)
UNLOADED = recorded(UP, streams={"input": ""})


@pytest.mark.parametrize(
    ("live", "state"),
    **table(
        cold=(COLD, "cold"),
        no_process=(BARE, "deployed"),
        conf_only=(stopped(UP), "configured"),
        everything=(UP, "running"),
        a_command=(running(goal({"camera": CAMERA})), "running"),
        a_dead_run=(but(UP, "a", run=DEAD), "mixed"),
        a_dead_conf=(but(UP, "a", conf=DEAD), "mixed"),
        one_conf=(but(stopped(UP), "a", conf=DEAD), "mixed"),
    ),
)
def test_consistent_states(live, state):
    assert state_of(live) == state


@pytest.mark.parametrize(
    ("live", "why", "remedy"),
    **table(
        no_claim=(replace(UP, claim=None), "there is no claim for the FPS of a, b", Remedy.TEARDOWN),
        a_link_alone=(
            replace(COLD, streams=LINKED.streams),
            "there is no claim for the link input",
            Remedy.TEARDOWN,
        ),
        earlier_boot=(
            replace(UP, claim=UP.claim._replace(flaw=ClaimFlaw.EARLIER_BOOT)),
            "its claim is from an earlier boot",
            Remedy.TEARDOWN,
        ),
        no_rootdir=(replace(UP, rootdir_exists=False), "was moved or deleted", Remedy.TEARDOWN),
        damaged=(but(UP, "a", fps=None, fps_damage="cut"), "the FPS of a is damaged: cut", Remedy.TEARDOWN),
        deleted=(but(UP, "a", fps=None), "the FPS of a was deleted under its processes", Remedy.TEARDOWN),
        missing=(but(BARE, "a", fps=None), "the FPS of a is missing", Remedy.DEPLOY),
        unfinished=(recorded(BARE, initialised=frozenset("b")), "the FPS of a is unfinished", Remedy.DEPLOY),
        unloaded=(UNLOADED, "stream input has not been loaded", Remedy.DEPLOY),
        lost_link=(with_streams(LINKED, links={}), "the link input is missing", Remedy.UNLINK),
        replaced_link=(
            with_streams(LINKED, links={}, files={"input": FOREIGN_FILE}),
            "the link input was replaced by a real stream",
            Remedy.UNLINK,
        ),
        stray_link=(replace(UP, streams=LINKED.streams), "left from another linkage", Remedy.UNLINK),
    ),
)
def test_flaws(live, why, remedy):
    (flaw,) = flaws(live)
    assert why in flaw.why
    assert flaw.remedy is remedy
    assert state_of(live) == "inconsistent"


@pytest.mark.parametrize(
    ("live", "accepts", "mends", "refusal"),
    [
        (COLD, Accepts.CONSISTENT, [], "is cold"),
        (COLD, Accepts.COLD_OR_CONSISTENT, [], None),
        (replace(COLD, rival=UP.claim), Accepts.COLD_OR_CONSISTENT, [], "is taken"),
        (UNLOADED, Accepts.CONSISTENT, [], "inconsistent"),
        (UNLOADED, Accepts.CONSISTENT, [Remedy.DEPLOY], None),
        (UNLOADED, Accepts.ANY, [], None),
    ],
)
def test_what_a_command_accepts(live, accepts, mends, refusal):
    if refusal:
        with pytest.raises(MilkPipesError, match=refusal):
            require(live, accepts, mends)
    else:
        assert require(live, accepts, mends) is None
