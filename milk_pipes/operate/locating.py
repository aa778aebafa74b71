"""Which pipeline a path or a short name means."""

import os
from contextlib import suppress
from pathlib import Path

from milk_config import MilkPipesError, confresolve
from milk_config.errors import unknown
from milk_config.layout import StrPath, is_confdir, is_rootdir, read_provenance, rootdir_part
from milk_config.schema import NAME
from milk_pipes.operate.claim import all_claims, read_claim
from milk_pipes.operate.site import machine_shm_dir


def locate(where: StrPath) -> tuple[str, Path]:
    """The name and the rootdir. A deployed pipeline is found even if its rootdir is gone."""
    text = os.fspath(where)
    for path in (text, f"{text}-rootdir"):
        if is_rootdir(path):
            return _name_of(Path(path).resolve()), Path(path).resolve()
    shm_dir = machine_shm_dir()
    if NAME.holds(text) and (claim := read_claim(shm_dir, text)):
        return text, claim.rootdir or Path(f"{text}-rootdir").resolve()
    claims = all_claims(shm_dir)
    if gone := next((claim for claim in claims if claim.rootdir == Path(text).resolve()), None):
        return gone.name, Path(text).resolve()
    if is_confdir(text):
        name = "NAME"
        with suppress(MilkPipesError):
            name = confresolve(text).name
        what = "this folder" if text == "." else text
        raise MilkPipesError(f"{what} is a confdir; once `milk-pipes up` has run it, name it with -p {name}")
    names = [
        *(claim.name for claim in claims),
        *(p.name.removesuffix("-rootdir") for p in Path().glob("*-rootdir")),
    ]
    choices = f": {', '.join(dict.fromkeys(names))}" if names else ""
    if text == ".":
        raise MilkPipesError(f"this folder is not a rootdir; name a pipeline with -p{choices}")
    raise MilkPipesError(
        f"{text} is not a rootdir, and there is {unknown('pipeline', text, dict.fromkeys(names))}"
    )


def _name_of(rootdir: Path) -> str:
    try:
        name: str = read_provenance(rootdir)["name"]
        if not NAME.holds(name):
            raise MilkPipesError(
                f"{rootdir_part(rootdir, 'provenance.toml')} is damaged: {name!r} is no name"
            )
    except MilkPipesError:  # it can still be torn down
        if not (claims := [claim for claim in all_claims(machine_shm_dir()) if claim.rootdir == rootdir]):
            raise
        return claims[0].name
    return name
