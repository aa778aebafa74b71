"""What is found before anything runs."""

import pytest

from milk_pipes import check, init
from support import CHAIN, INPUT, calibration, contents, delay, gain


def found(machine, text, kind="errors", **options):
    return {problem.key: problem for problem in getattr(check(machine.confdir(text, **options)), kind)}


def test_a_sound_confdir_passes_and_is_left_as_it_was(machine):
    confdir = machine.confdir(CHAIN + gain())
    before = contents(confdir)
    assert check(confdir).to_dict() == {"ok": True, "errors": [], "warnings": [], "unchecked": []}
    assert contents(confdir) == before
    machine.assert_cold()


def test_a_misspelled_parameter_has_its_file_line_and_nearest_name(machine):
    files = {"more.toml": "# shared\n\n[compute_units.a.fps]\ntimebufsize = 5\n"}
    problem = found(machine, 'includes = ["more.toml"]\n' + CHAIN, files=files)[
        "compute_units.a.fps.timebufsize"
    ]
    assert problem.file.endswith("more.toml")
    assert problem.line == 4
    assert "did you mean timebuffsize?" in problem.why


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("timebuffsize = 1.5", "takes a whole number"),
        ("timebuffsize = -1", "holds 0 to"),
        ("option.timeavemode = 2147483648", "holds -2147483648 to 2147483647"),
        ("timeavemode = 1", "did you mean option.timeavemode"),
    ],
)
def test_values_that_do_not_fit(machine, line, why):
    (problem,) = found(machine, INPUT + delay("a", "input", "out", fps=line)).values()
    assert why in problem.why
    assert problem.line


def test_all_mistakes_come_in_one_run(machine):
    text = INPUT + gain(fps=f'label = "{"é" * 32}"\ngain = 1e60\nloopON = 1\nprocinfo.taskset = "4000"')
    text += gain("other", more='switches = ["lopON"]')
    text += '[systemlinkage.sim]\nx = "y"\n[modes.sim.amp]\ngian = 1.0\n'
    text += '[[dataloads]]\nsource = "none.fits"\ntarget = "flat"\n[plans.p]\nsteps = ["RunStrat"]\n'
    assert {key: problem.why for key, problem in found(machine, text).items()} == {
        "compute_units.amp.fps.label": "is 64 bytes long, and milk's strings hold 63",
        "compute_units.amp.fps.gain": "is FLOAT32, which cannot hold 1e+60",
        "compute_units.amp.fps.loopON": "is ONOFF, so it takes true or false, not 1",
        "compute_units.amp.fps.procinfo.taskset": Containing("has no CPU 4000"),
        "compute_units.other.switches": Containing("did you mean loopON"),
        "modes.sim.amp.gian": Containing("did you mean gain"),
        "dataloads[0].source": "no hook produces none.fits",
        "plans.p.steps[0]": Containing("did you mean RunStart"),
    }


class Containing(str):
    __hash__ = None

    def __eq__(self, text):
        return str(self) in text


def test_a_mistake_in_a_template_is_told_once(embedded):
    text = INPUT + delay("a", "input", "out{index}", more="count = 5", fps="delay = 1")
    assert len(found(embedded, text)) == 1


def test_what_only_warns(machine):
    text = INPUT + delay("a", "camera", "x") + delay("b", "input", "y").replace("loopcntMax = -1, ", "")
    text += "".join(gain(name, f'procinfo.taskset = "0"\nresult = "{name}"') for name in "cd")
    findings = check(machine.confdir(text))
    assert findings.errors == []
    assert [problem.why for problem in findings.warnings] == [
        "nothing provides the trigger stream camera",
        "is 1, so the unit stops after one frame; -1 keeps it running",
        "shares CPU 0 with c",
    ]


def test_what_cannot_be_checked_is_listed(embedded):
    text = '[[hooks]]\nid = "flat"\ntype = "fetch"\nsource = "bench:flat.fits"\nproduct = "flat.fits"\n'
    text += '[[dataloads]]\nsource = "flat.fits"\ntarget = "flat"\n'
    text += '[compute_units.cam]\ncommand = ["sleep", "1"]\nsecrets.KEY = "camera"'
    findings = check(confdir := embedded.confdir(text))
    assert findings.errors == []
    assert {problem.key for problem in findings.unchecked} == {
        "dataloads[0].source",
        "hooks[0].source",
        "compute_units.cam.secrets.KEY",
    }
    assert "MILK_PIPES_SECRET_FETCH is not set" in check(confdir, secrets=True).errors[0].why


def test_a_dataload_target_with_braces_is_pointed_to_streams(embedded):
    text, files = calibration([[0.0]])
    problems = found(embedded, text.replace('target = "flat"', 'target = "{name}_flat"'), files=files)
    assert "[streams" in problems["dataloads[0].target"].why


def test_a_stream_too_large_for_shared_memory(embedded):
    (problem,) = found(embedded, INPUT.replace("[4, 3]", "[100000, 100000, 1000]")).values()
    assert "MB of shared memory" in problem.why


def test_clashes_with_a_deployed_pipeline(machine):
    machine.pipeline(INPUT + delay("a_b", "input", "x")).deploy()
    assert check(machine.folder / "demo-conf").errors == check(machine.folder / "demo-rootdir").errors == []
    problems = found(machine, INPUT + delay("b", "input", "y"), name="demo_a")
    assert problems.keys() == {"loop_number", "compute_units.b", "streams.input"}
    assert all("demo" in problem.why or "not this pipeline's" in problem.why for problem in problems.values())


def test_a_key_that_does_not_resolve_hides_no_other_mistake(machine):
    text = INPUT + gain(fps='gian = 1\nprocinfo.trigermode = 1\nlabel = "{_none}"')
    text += '[compute_units.b]\nexec = "no-such-unit"'
    keys = ["amp.fps.gian", "amp.fps.label", "amp.fps.procinfo.trigermode", "b.exec"]
    assert sorted(found(machine, text)) == [f"compute_units.{key}" for key in keys]


def test_a_missing_script_is_found_wherever_it_is_in_the_command(embedded):
    text = '[[hooks]]\nid = "h"\ntype = "command"\ncommand = ["sh", "../scripts/typo.sh"]\nproduct = "p"\n'
    text += '[compute_units.cam]\ncommand = ["sh", "scripts/typo.sh"]'
    assert found(embedded, text).keys() == {"hooks[0].command", "compute_units.cam.command"}


def test_a_python_units_streams_are_checked(embedded):
    text = gain(fps='source = "drak"\nprocinfo.triggermode = 0', more="count = 2")
    assert [problem.why for problem in check(embedded.confdir(text)).warnings] == [
        "nothing provides the stream drak",
        "amp0 writes stream scaled too",
    ]


def test_an_override_of_a_misspelled_variable_is_pointed_out(embedded):
    confdir = embedded.confdir("_gain = 0.5\n" + INPUT + gain(fps='gain = "{_gain}"'))
    rootdir = init(confdir, overrides={"_gian": 0.1, "_low": 0.2, "_gain": "{_low}", "env._OPTIONS": 1})
    ((key, why, *_),) = check(rootdir).warnings
    assert (key, why) == ("_gian", "has no effect, since nothing refers to it; did you mean _gain?")
