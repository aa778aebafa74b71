"""Which units are on a loop's path, and what its safe frames and limits are."""

import pytest

from milk_config.terms import Limits
from milk_pipes.engine.safe_frame import SafeFrame
from milk_pipes.operate.decide import paths
from milk_pipes.operate.model.applied import Applied, Claim, Settings, StreamRule
from milk_pipes.operate.model.flow import Flow
from milk_pipes.operate.model.wiring import UnitRef
from scenes import CAMERA, A, table

SAFE = StreamRule(safe=SafeFrame.of_number(0))
LOOP = UnitRef("ao", "loop")


def claim(name, units, rules=None):
    """Each unit is written "reads > writes". One whose name begins with `loop` has a switch."""
    specs = {}
    for unit, flow in units.items():
        reads, writes = (tuple(side.split()) for side in flow.split(">"))
        specs[unit] = (A._replace(values={}) if unit.startswith("loop") else CAMERA)._replace(
            reads=reads, writes=writes
        )
    return Claim(name, applied=Applied(settings=Settings(rules=rules or {}), units=specs))


def wiring(ao, bench=None, links=None, rules=None, live=None):
    claims = {"ao": claim("ao", ao, rules), "bench": claim("bench", bench or {})}
    return paths.wiring_of(claims, links or {}, live or {})


CHAIN = {"cam": "> wfs", "loop": "wfs > modes", "mvm": "modes > dm", "log": "modes >", "plot": "dm > shown"}
CLIENT = {"loop": "in > out"}
BENCH = {"light": "> sky", "cam": "sky > frames", "log": "frames channel >", "sum": "channel > mirror"}
LINKS = {"in": "frames", "out": "channel"}


@pytest.mark.parametrize(
    ("found", "expected"),
    **table(
        no_end_in_sight=(wiring(CHAIN), "cam loop"),
        up_to_a_safe_stream=(wiring(CHAIN, rules={"dm": SAFE}), "cam loop mvm"),
        up_to_a_link=(wiring(CHAIN, links={"dm": "real"}), "cam loop mvm"),
        up_to_a_stream_that_another_links_to=(wiring(CHAIN, links={"theirs": "dm"}), "cam loop mvm"),
        limits_alone_make_no_end=(wiring(CHAIN, rules={"dm": StreamRule(limits=Limits(0, 1))}), "cam loop"),
        through_links=(wiring(CLIENT, BENCH, LINKS), "bench/cam bench/light loop"),
        through_a_link_to_a_link=(
            wiring(CLIENT, BENCH, {"in": "alias", "alias": "frames"}),
            "bench/cam bench/light loop",
        ),
        links_in_a_circle=(wiring(CLIENT, BENCH, {"in": "alias", "alias": "in"}), "loop"),
        round_a_simulator=(
            wiring(CLIENT, {**BENCH, "cam": "sky mirror > frames"}, LINKS),
            "bench/cam bench/light bench/sum loop",
        ),
        the_old_input_and_the_tuned_one=(
            wiring({**CHAIN, "other": "> new"}, live={LOOP: Flow(reads=("new",))}),
            "cam loop other",
        ),
    ),
)
def test_a_path(found, expected):
    (loop,) = found.loops
    assert " ".join(sorted(ref.seen_from("ao") for ref in loop.path)) == expected


def test_a_loop_drives_nothing_beyond_another_switch():
    found = wiring({**CHAIN, "loop2": "dm > offload"}, rules={"dm": SAFE, "offload": SAFE})
    assert paths.loops_driving(found, "dm") == [LOOP]
    assert paths.loops_driving(found, "offload") == [UnitRef("ao", "loop2")]
    assert [each.name for each in paths.safe_streams(found, [], [LOOP])] == ["dm"]
    assert [ref.unit for ref in paths.carriers(found, [LOOP], ["dm"])] == ["loop", "mvm"]


def test_a_limit_counts_for_the_loops_that_it_is_joined_to_or_else_for_all():
    found = wiring({**CHAIN, "loop2": "wfs > other"})

    def counted_for(unit):
        return [ref.unit for ref in paths.loops_limited_by_unit(found, UnitRef("ao", unit))]

    assert counted_for("loop") == ["loop"]
    assert counted_for("cam") == counted_for("log") == ["loop", "loop2"]
