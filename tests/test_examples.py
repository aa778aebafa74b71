"""The bundled examples do what they say, also from an installed package."""

import statistics
import subprocess
import sys
import sysconfig
import time

import numpy as np
import pytest
from astropy.io import fits

from milk_pipes import Pipeline, check, clone
from milk_pipes.provision.confdir import examples
from support import REPOSITORY, eventually, flows, passes, state


def up(name, link=None):
    return Pipeline.up_from(clone(name, example=True), link)


@pytest.mark.parametrize("name", examples())
def test_every_example_passes_check(machine, name):
    findings = check(clone(name, example=True))
    assert findings.errors == findings.warnings == []


def test_pipelinebasic_delays_a_frame_by_20_ms(machine):
    pipeline, delays = up("pipelinebasic"), []
    for _ in range(5):
        began = time.monotonic()
        frame, result = passes(pipeline)
        delays.append(time.monotonic() - began)
        assert np.array_equal(frame, result)
    assert min(delays) >= 0.019  # how much later is up to the machine's load
    pipeline.runstop()
    pipeline.link("loopback")
    pipeline.runstart()
    with pipeline.stream("source_point") as point:
        point.write(frame)
        eventually(lambda: point.count > 10)
    pipeline.teardown()
    machine.assert_cold()


def test_calibrated_loads_its_products(machine):
    pipeline = up("calibrated")
    flat = np.loadtxt("calibrated-conf/scripts/flat.csv", delimiter=",")
    assert np.allclose(machine.read("cal_flat"), flat)
    assert machine.read("cal_mask").shape == flat.shape
    assert flows(pipeline, "cal_flat", "cal_flat_late")


def test_large_is_short_and_runs_under_both_linkages(machine):
    assert len((examples()["large"] / "conf.toml").read_text().splitlines()) <= 150
    pipeline = up("large", "sim")
    assert len(pipeline.config.compute_units) == 30
    assert flows(pipeline, "large_simcam", "large_telemetry7")
    pipeline.runstop()
    pipeline.link("bench")
    pipeline.runstart("tap0", "filter0")
    assert pipeline.get("tap0.delaysec") == 0.003
    assert flows(pipeline, "large_benchcam", "large_filter0")


def test_the_ao_loop_closes_opens_and_measures_its_response(machine):
    sim, loop = up("aosim"), up("aoloop", "sim")

    def residual():
        with sim.stream("aosim_residual") as stream:
            return statistics.mean(float(stream.read().std()) for _ in range(100) if stream.wait(10))

    open_loop = residual()
    loop.set({"integrate.loopON": True})
    eventually(lambda: residual() < open_loop / 5)
    closed = residual()
    loop.set({"integrate.loopON": False})
    eventually(lambda: residual() > 5 * closed)
    loop.run_plan("response")
    measured, computed = (fits.getdata(loop.rootdir / part / "control.fits") for part in ("work", "initdata"))
    assert np.corrcoef(measured.ravel(), computed.ravel())[0, 1] > 0.9
    assert state(loop) == "running"
    assert loop.get("integrate.loopON") is False


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_its_example(embedded, source):
    """The dependencies are borrowed from this environment, so that no index is needed."""
    tracked = subprocess.run(
        ["git", "ls-files", "-zco", "--exclude-standard"], cwd=REPOSITORY, capture_output=True
    ).stdout
    if not tracked:
        pytest.skip("needs a git checkout")
    embedded.run(
        "rsync", "-0", "--files-from=-", "--ignore-missing-args", REPOSITORY, "copy", input=tracked.decode()
    )
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    if source == "wheel":
        embedded.run(*pip, "wheel", *offline, "./copy")
        (package,) = embedded.folder.glob("*.whl")
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        for words in (["init"], ["add", "."], [*author, "commit", "-m", "all"]):
            embedded.run("git", *words, cwd="copy")
        package = f"git+file://{embedded.folder}/copy"
    venv = embedded.folder / "venv"
    embedded.run(sys.executable, "-m", "venv", "--without-pip", venv)
    next(venv.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(sysconfig.get_path("purelib"))
    embedded.run(venv / "bin/python", *pip[1:], "install", *offline, "--ignore-installed", package)
    embedded.run(venv / "bin/milk-pipeinit", "clone", "--example", "pipelinebasic")
    embedded.run(venv / "bin/milk-pipes", "up", "pipelinebasic-conf")
    assert flows(Pipeline("basic"))
    workers = embedded.commands(":runstart")
    assert len(workers) == 2
    assert all(f"{venv}/lib/" in command for command in workers)
