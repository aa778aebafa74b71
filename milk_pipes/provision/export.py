"""Export: a rootdir as a confdir that needs nothing else."""

import os
from pathlib import Path

from milk_config import confresolve
from milk_config.layout import CONF_FILE, StrPath, read_provenance
from milk_pipes.provision.confdir import conf_files, copy_conf
from milk_pipes.provision.hooks import Hooks
from milk_pipes.provision.rootdir import as_rootdir, conf_folder, copy_artifacts, local_artifacts
from milk_pipes.system import files
from milk_pipes.system.listener import QUIET, Listener


def export(rootdir: StrPath, parent: StrPath, *, listener: Listener = QUIET) -> Path:
    """Write a confdir in `parent`: the rootdir's configuration as one file, its scripts, its products."""
    source = as_rootdir(rootdir)
    config = confresolve(source)
    conf = conf_folder(source)
    target = Path(parent, f"{config.long_name}-conf")
    with files.new_folder(target, "export into another folder") as folder:
        merged = {CONF_FILE, *map(os.path.normpath, config.includes)}
        copy_conf(conf, [name for name in conf_files(conf) if name not in merged], folder)
        files.write_atomic(folder / CONF_FILE, config.to_toml())
        copy_artifacts(_products_of(source), folder, listener)
        Hooks(folder, config).accept_products()
    return target


def _products_of(rootdir: Path) -> dict[str, Path]:
    """A rootdir's products, by the path that each has in a confdir."""
    products = {}
    for key, path in local_artifacts(rootdir, read_provenance(rootdir)["artifacts"]).items():
        if key.startswith("initdata/") and path.exists():
            products[f"data/{path.name}"] = path
    return products
