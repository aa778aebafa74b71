"""Resolving, beside Hydra as a command, and beside tomli, dynaconf and OmegaConf in process."""

import sys
from pathlib import Path

from bench.inputs import IDENTITY, confdir, parameters, units_toml
from bench.measure import race, row

HYDRA_APP = """
import hydra
hydra.main(config_path=".", config_name="hydra_units", version_base=None)(lambda config: None)()
"""


def our_reference(key):
    return "{" + key + "}"


def omegaconf_reference(key):
    return "${" + key + "}"


def dynaconf_reference(key):
    return "{this." + key + "}"


def write_yaml(count):
    lines = ["name: b", "loop_number: 1", "compute_units:"]
    for unit in range(count):
        lines += [f"  u{unit}:", "    exec: unit", "    fps:"]
        lines += [f"      {key}: {value}" for key, value in parameters(unit, omegaconf_reference).items()]
    Path("hydra_units.yaml").write_text("\n".join(lines))


def commands(count, goal):
    folder = confdir(units_toml(count, our_reference))
    write_yaml(count)
    Path("app.py").write_text(HYDRA_APP)
    no_limit = "OMEGACONF_MAX_YAML_EXPANDED_NODES=none"
    hydra = ["env", no_limit, sys.executable, "app.py", "--cfg", "job", "--resolve"]
    ours, theirs = race(15 if count < 1000 else 3, ["milk-pipeinit", "resolve", folder], hydra)
    row(f"`resolve`, {count:,} units", ours, "Hydra", theirs, faster=goal)


def in_process(count):
    # Late: what this process holds counts in its commands' peak memory.
    import tomli
    from dynaconf import Dynaconf
    from omegaconf import OmegaConf

    from milk_config import confresolve

    folder = confdir(units_toml(count, our_reference))
    conf = folder / "conf.toml"
    job = f"`confresolve()`, {count:,} units"
    ours, parse = race(15, lambda: confresolve(folder), lambda: tomli.loads(conf.read_text()))
    row(job, ours, "tomli's parse", parse, within=3)
    if count > 1000:
        return
    formats = (
        units_toml(count, dynaconf_reference).replace('"{', '"@format {').replace('"aol', '"@format aol')
    )
    Path("dynaconf.toml").write_text(IDENTITY + formats)
    interpolated = IDENTITY + units_toml(count, omegaconf_reference)

    def with_dynaconf():
        return Dynaconf(settings_files=["dynaconf.toml"]).as_dict()

    def with_omegaconf():
        return OmegaConf.to_container(OmegaConf.create(tomli.loads(interpolated)), resolve=True)

    dynaconf, omegaconf = race(3, with_dynaconf, with_omegaconf)
    row(job, ours, "dynaconf", dynaconf, faster=2)
    row(job, ours, "OmegaConf", omegaconf, faster=2)


def rows(scale):
    if scale == 1:
        commands(10, goal=3.5)
        commands(100, goal=7)
        in_process(100)
        in_process(1000)
    else:
        commands(1000, goal=7)
        in_process(10_000)
