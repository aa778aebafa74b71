"""Records have named, versioned fields, and those of format 1 open whole."""

import json
import shutil

import pytest

from milk_config.terms import Guard, Limits, Ready
from milk_pipes import Pipeline, consolidate, drift
from milk_pipes.engine.ledger import FileId, Ledger, make_state_folder, read_ledger, write_ledger
from milk_pipes.engine.safe_frame import SafeFrame
from milk_pipes.operate.model.applied import ClaimFlaw, Settings, StreamRule
from milk_pipes.operate.model.units import ParamRef, Program, ProgramKind
from milk_pipes.operate.records.applied import read_applied, write_applied
from scenes import CAMERA, A, goal_with, refs, running
from support import CHAIN, REPOSITORY, flows, journal, state

FORMAT_1 = REPOSITORY / "tests/fixtures/format1"
TUNING = {ParamRef("a", "procinfo.triggerdelay"): 0.5}
RULES = {"dm": StreamRule(SafeFrame(bytes(range(16)), (2, 1), "flat.fits", "digest"), Limits(-1, 1))}
FULL_UNIT = A._replace(
    program=Program("exec", ("unit", "x"), (("A", "1"),), (("KEY", "id"),), "digest", "0-1"),
    signature=A.signature._replace(limits={"gain": Limits(0, float("inf"))}),
    trigger_key="source",
    given_by_mode={"gain": "sim"},
    limits={"gain": Limits(0, 0.5)},
    reads=("input",),
    writes=("middle",),
    after=("b",),
    ready=Ready(port=7000, timeout=3),
    stop_timeout=6,
    respawn=True,
)
FULL = running(goal_with(a=FULL_UNIT, camera=CAMERA)).applied._replace(
    settings=Settings(("sim",), {"input": "simcam"}, ("a",), True, RULES, Guard(stall=False)),
    set_by_hand=refs("a.size", "b.gain"),
    awaiting_start=refs("a.size"),
    to_start=("b",),
    started_with={"a": {"source": "input"}},
    in_snapshot=TUNING,
    carried_over=TUNING,
)


def rewrite(path, change):
    record = json.loads(path.read_text())
    change(record)
    path.write_text(json.dumps(record))


def add_unknown_fields(record):
    record["from_a_later_release"] = 1
    record["units"]["a"]["limits"] = {"gain": [0, 1]}
    record["programs"][0]["modules"] = []
    for param in record["programs"][0]["params"].values():
        param["minimum"] = 0


def test_the_applied_record_comes_back_as_it_was_written(tmp_path):
    for sample in (FULL, FULL.settings, FULL_UNIT, FULL_UNIT.program):
        assert all(sample), "give each new field a value in the sample, so that its record is tested"
    write_applied(tmp_path, FULL)
    assert read_applied(tmp_path, "demo") == FULL
    rewrite(tmp_path / "applied.json", add_unknown_fields)
    assert read_applied(tmp_path, "demo") == FULL


@pytest.mark.parametrize(
    ("change", "flaw"),
    [
        (lambda record: record.update(format=3), ClaimFlaw.NEWER_FORMAT),
        (lambda record: record.update(format="two"), ClaimFlaw.DAMAGED),
        (lambda record: record.pop("units"), ClaimFlaw.DAMAGED),
        (lambda record: record["units"]["a"].pop("switches"), ClaimFlaw.DAMAGED),
        (lambda record: record["programs"].clear(), ClaimFlaw.DAMAGED),
    ],
)
def test_an_applied_record_that_cannot_be_trusted(tmp_path, change, flaw):
    write_applied(tmp_path, FULL)
    rewrite(tmp_path / "applied.json", change)
    assert read_applied(tmp_path, "demo") is flaw


def test_unknown_fields_in_every_record_leave_a_loop_running(machine):
    pipeline = machine.running(CHAIN)
    rewrite(machine.shm / "pipe_rundirs/demo/applied.json", add_unknown_fields)
    rewrite(machine.shm / "pipe_state/demo/streams.json", lambda record: record.update(later=1))
    with (machine.shm / "pipe_rundirs/demo/claim.toml").open("a") as claim:
        claim.write("later = 1\n")
    assert state(pipeline) == "running"
    assert pipeline.up() == []
    pipeline.teardown(streams=True)
    assert not list(machine.shm.glob("*.im.shm"))


def test_a_record_of_a_later_format_is_named_and_can_be_torn_down(embedded):
    pipeline = embedded.running(CHAIN)
    pipeline.set({"a.delaysec": 0.002})
    rewrite(embedded.shm / "pipe_rundirs/demo/applied.json", lambda record: record.update(format=99))
    assert "made by a later milk-pipes" in pipeline.state(rates=False).reasons[0]
    pipeline.teardown()
    embedded.assert_cold()
    assert pipeline.snapshots()[-1].values == {"a.delaysec": 0.002}


def test_the_applied_record_of_format_1(tmp_path):
    shutil.copy(FORMAT_1 / "shm/applied.json", tmp_path)
    rewrite(tmp_path / "applied.json", lambda record: record.update(unknown=1))
    applied = read_applied(tmp_path, "demo")
    assert applied.settings == Settings(("sim",), {"input": "bench"}, ("lag", "camera"), True)
    assert applied.initialised == {"lag"}
    assert applied.start_order == ("lag", "camera")
    assert applied.set_by_hand == refs("lag.delaysec", "lag.timebuffsize")
    assert applied.awaiting_start == refs("lag.timebuffsize")
    lag, camera = applied.units.values()
    assert (lag.fps_name, lag.kind, lag.switches) == ("demo_lag", ProgramKind.PYTHON, ("loopON",))
    assert lag.program == Program("exec", ("milk-fpsexec-mem-streamdelay",), (("A", "1"), ("B", "2")))
    assert (lag.values["delaysec"], lag.defaults["delaysec"]) == (0.004, 0.001)
    assert lag.params["in_name"] == ("STREAMNAME", False, "input", "")
    assert lag.given_by_mode == {"delaysec": "sim"}
    assert (camera.kind, camera.program.declared_by, camera.signature) == (
        ProgramKind.COMMAND,
        "command",
        None,
    )


def test_the_ledger_of_format_1(tmp_path):
    shutil.copy(FORMAT_1 / "shm/streams.json", make_state_folder(tmp_path, "demo"))
    ledger = read_ledger(tmp_path, "demo")
    streams = json.loads((FORMAT_1 / "shm/streams.json").read_text())["streams"]
    assert ledger == Ledger({name: (FileId(*row),) for name, (row,) in streams.items()}, {"input": "bench"})
    write_ledger(tmp_path, "demo", ledger)
    assert read_ledger(tmp_path, "demo") == ledger


def test_a_rootdir_of_format_1(machine):
    shutil.copytree(FORMAT_1 / "demo-conf", "demo-conf")
    shutil.copytree(FORMAT_1 / "rootdir", "demo-rootdir")
    pipeline = Pipeline("demo")
    old_lines = journal(pipeline)
    assert consolidate("demo-conf") == []
    assert drift(pipeline.rootdir).to_dict()["clean"]
    pipeline.deploy()
    pipeline.link("sim")
    assert pipeline.get("lag.delaysec") == 0.004
    pipeline.restore("last")
    assert (pipeline.get("lag.delaysec"), pipeline.get("lag.timebuffsize")) == (0.008, 50)
    pipeline.runstart()
    assert flows(pipeline, "bench", "late")
    assert journal(pipeline)[: len(old_lines)] == old_lines


def test_a_journal_line_that_was_cut_short_does_not_spoil_the_next(embedded):
    pipeline = embedded.running(CHAIN)
    path = pipeline.rootdir / "logs/journal.jsonl"
    path.write_text('{"time": "20')
    pipeline.set({"a.delaysec": 0.002})
    assert json.loads(path.read_text().splitlines()[1])["subject"] == "a.delaysec"
