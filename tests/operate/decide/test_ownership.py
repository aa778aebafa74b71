"""Whose names, streams and links are whose, and what `link` and `unlink` do with ours."""

import pytest

from milk_pipes import MilkPipesError
from milk_pipes.engine.ledger import Ledger
from milk_pipes.operate.decide.linkages import drop_links, modes_with, relink
from milk_pipes.operate.decide.ownership import clashes, deletions, why_not_fill, why_not_link
from milk_pipes.operate.model.applied import ClaimFlaw
from milk_pipes.operate.model.live import Streams
from scenes import FILE, FOREIGN_FILE, A, goal, running, stopped, table, told, with_values

SAME = ((4, 3), "float32")
LARGER = ((5, 3), "float32")
OUR_LINK = Streams(links={"x": "camera"}, aside={"x": FILE}, ledger=Ledger(links={"x": "camera"}))
TAPPED = Streams({"x": FILE}, links={"theirs": "x"})
LINKED = running(goal(modes=("sim",)))


@pytest.mark.parametrize(
    ("streams", "layout", "no_fill", "no_link", "deleted"),
    **table(
        vacant=(Streams(), SAME, "", "", []),
        ours=(Streams({"x": FILE}), LARGER, "", "", ["delete x"]),
        theirs=(Streams({"x": FOREIGN_FILE}), SAME, "not this pipeline's", "not this pipeline's", []),
        our_link=(OUR_LINK, SAME, "", "", ["delete x"]),
        their_link=(Streams(links={"x": "camera"}), SAME, "someone else's link", "someone else's link", []),
        tapped=(TAPPED, SAME, "", "theirs links to x", []),
        tapped_and_reshaped=(TAPPED, LARGER, "theirs links to it", "theirs links to x", []),
    ),
)
def test_what_may_be_done_to_a_stream(streams, layout, no_fill, no_link, deleted):
    for found, expected in (
        (why_not_fill(streams, "x", layout), no_fill),
        (why_not_link(streams, "x"), no_link),
    ):
        assert expected in found
        assert bool(found) == bool(expected)
    assert told(deletions(streams)) == deleted


def test_clashes_with_another_claim_of_this_boot():
    other = running(goal({"a": A})).claim._replace(name="other")
    assert [clash.name for clash in clashes(goal(), [other])] == ["loop_number", "a", "input"]
    assert clashes(goal(), [other._replace(flaw=ClaimFlaw.EARLIER_BOOT)]) == []


@pytest.mark.parametrize(
    ("before", "mode", "after"),
    [
        ((), "sim", ("sim",)),
        (("sim", "extra"), "sim", ("sim", "extra")),
        (("sim", "extra"), "hardware", ("extra", "hardware")),
    ],
)
def test_a_linkage_replaces_those_that_share_a_name(before, mode, after):
    assert modes_with(mode, goal(modes=before)) == after


def test_relinking_takes_the_links_and_their_values_and_nothing_else():
    wanted = goal({"a": with_values(A, gain=0.1)}, modes=("hardware",))
    live = running(goal({"a": A}, modes=("sim",)))
    expected = ["link input: -> camera", "(RecordSettings)", "set a.gain: 0.5 -> 0.1", "(RecordUnit a)"]
    assert told(relink(wanted, stopped(live))) == expected
    with pytest.raises(MilkPipesError, match="runstop"):
        relink(wanted, live)
    assert relink(goal(modes=("sim",)), LINKED) == []


def test_dropping_links_leaves_the_values():
    assert told(drop_links(LINKED)) == ["unlink input: was -> simcam", "(RecordSettings)"]
    assert drop_links(running()) == []
