"""Resolving, beside Hydra as a command, and beside tomli, dynaconf and OmegaConf in process."""

import sys
from pathlib import Path

from bench.inputs import IDENTITY, confdir, parameters, units_toml
from bench.measure import race, row

HYDRA_APP = """
import hydra
hydra.main(config_path=".", config_name="hydra_units", version_base=None)(lambda config: None)()
"""


def write_yaml(count):
    lines = ["name: b", "loop_number: 1", "compute_units:"]
    for unit in range(count):
        lines += [f"  u{unit}:", "    exec: unit", "    fps:"]
        lines += [f"      {k}: {v}" for k, v in parameters(unit, lambda key: f"${{{key}}}").items()]
    Path("hydra_units.yaml").write_text("\n".join(lines))


def commands(count, goal):
    folder = confdir(units_toml(count, lambda key: f"{{{key}}}"))
    write_yaml(count)
    Path("app.py").write_text(HYDRA_APP)
    hydra = [
        "env",
        "OMEGACONF_MAX_YAML_EXPANDED_NODES=none",
        sys.executable,
        "app.py",
        "--cfg",
        "job",
        "--resolve",
    ]
    ours, theirs = race(15 if count < 1000 else 3, ["milk-pipeinit", "resolve", folder], hydra)
    row(f"`resolve`, {count:,} units", ours, "Hydra", theirs, faster=goal)


def in_process(count):
    import tomli
    from dynaconf import Dynaconf
    from omegaconf import OmegaConf

    from milk_config import confresolve

    folder = confdir(units_toml(count, lambda key: f"{{{key}}}"))
    job = f"`confresolve()`, {count:,} units"
    ours, parse = race(
        15, lambda: confresolve(folder), lambda: tomli.loads((folder / "conf.toml").read_text())
    )
    row(job, ours, "tomli's parse", parse, within=3)
    if count > 1000:
        return
    text = units_toml(count, lambda key: f"{{this.{key}}}")
    Path("dynaconf.toml").write_text(
        IDENTITY + text.replace('"{', '"@format {').replace('"aol', '"@format aol')
    )
    interpolated = IDENTITY + units_toml(count, lambda key: f"${{{key}}}")
    peers = {
        "dynaconf": lambda: Dynaconf(settings_files=["dynaconf.toml"]).as_dict(),
        "OmegaConf": lambda: OmegaConf.to_container(
            OmegaConf.create(tomli.loads(interpolated)), resolve=True
        ),
    }
    for name, theirs in zip(peers, race(3, *peers.values()), strict=True):
        row(job, ours, name, theirs, faster=2)


def rows(scale):
    for count, goal in [(10, 3.5), (100, 7)] if scale == 1 else [(1000, 7)]:
        commands(count, goal)
    for count in [100, 1000] if scale == 1 else [10_000]:
        in_process(count)
