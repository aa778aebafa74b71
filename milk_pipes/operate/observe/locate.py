"""Which pipeline a path or a short name means."""

import os
from contextlib import suppress
from pathlib import Path

import milk_config
from milk_config import MilkPipesError
from milk_config.errors import unknown
from milk_config.layout import StrPath, is_confdir, is_rootdir, read_provenance, rootdir_part
from milk_config.schema import NAME
from milk_pipes.operate import observe
from milk_pipes.operate.host.marks import marked_sites
from milk_pipes.operate.host.site import SharedMemory, Site, machine_shm_dir
from milk_pipes.operate.records.claim import all_claims, read_claim
from milk_pipes.operate.records.whereabouts import Whereabouts, read_whereabouts
from milk_pipes.system.processes import pids_working_in, variable_of


def locate(where: StrPath) -> Site:
    """A deployed pipeline is found even if its rootdir is gone."""
    text = os.fspath(where)
    for path in (text, f"{text}-rootdir"):
        if is_rootdir(path):
            rootdir = Path(path).resolve()
            return site_of(_name_of(rootdir), rootdir)
    if NAME.holds(text) and (claim := read_claim(machine_shm_dir(), text)):
        return Site(text, claim.rootdir or Path(f"{text}-rootdir").resolve())
    if name := _name_claimed_by(Path(text).resolve()):
        return Site(name, Path(text).resolve())
    if site := marked_sites(SharedMemory(machine_shm_dir())).get(text):  # its shared memory was emptied
        return site
    raise MilkPipesError(_why_not_found(text))


def site_of(name: str, rootdir: Path, known: Site | None = None) -> Site:
    """Where the rootdir is deployed, even if that is not this shell's MILK_SHM_DIR.

    If it is not deployed: the site that is `known` for it, or else one in this shell's.
    """
    whereabouts = read_whereabouts(rootdir)
    if not whereabouts:
        return _site_of_workers(name, rootdir, known) or known or Site(name, rootdir)
    there = Site(name, rootdir, SharedMemory(whereabouts.shm_dir))
    if known and known.shm_dir == there.shm_dir:
        there = known
    if not _is_deployed(there, whereabouts):
        return known or Site(name, rootdir)
    return there


def _site_of_workers(name: str, rootdir: Path, known: Site | None) -> Site | None:
    """For a rootdir that does not say where it is deployed: its units work in it, and they know."""
    if (known and known.rundir.exists()) or not os.path.isdir(rootdir / "work"):
        return None
    for folder in {variable_of(pid, "MILK_SHM_DIR") for pid in pids_working_in(rootdir / "work")} - {""}:
        claim = read_claim(Path(folder), name)
        if claim and claim.rootdir == rootdir:
            return Site(name, rootdir, SharedMemory(Path(folder).resolve()))
    return None


def is_this_shells(site: Site) -> bool:
    with suppress(MilkPipesError):
        return site.shm_dir == machine_shm_dir()
    return False


def _is_deployed(site: Site, whereabouts: Whereabouts) -> bool:
    try:
        site.rundir.stat()
    except PermissionError:
        raise MilkPipesError(
            f"{site.name} was deployed by {whereabouts.user} in {site.shm_dir}, which you may not read"
        ) from None
    except OSError:
        if not observe.live.has_unclaimed_process(site):
            return False
        site.shm_dir.mkdir(parents=True, exist_ok=True)  # logind deletes folders too
    return True


def site_for_folder(folder: Path, name: str) -> Site:
    """For a confdir or a rootdir. A confdir is no rival to the rootdir that was made from it."""
    claim = read_claim(machine_shm_dir(), name)
    with suppress(MilkPipesError):
        if claim and claim.rootdir and read_provenance(claim.rootdir)["confdir"] == str(folder):
            return Site(name, claim.rootdir)
    return site_of(name, folder)


def _name_of(rootdir: Path) -> str:
    try:
        name: str = read_provenance(rootdir)["name"]
        if not NAME.holds(name):
            raise MilkPipesError(
                f"{rootdir_part(rootdir, 'provenance.toml')} is damaged: {name!r} is no name"
            )
    except MilkPipesError:
        name = _name_claimed_by(rootdir)  # so that it can still be torn down
        if not name:
            raise
    return name


def _name_claimed_by(rootdir: Path) -> str:
    return next((claim.name for claim in all_claims(machine_shm_dir()) if claim.rootdir == rootdir), "")


def _why_not_found(text: str) -> str:
    if is_confdir(text):
        name = "NAME"
        with suppress(MilkPipesError):
            name = milk_config.confresolve(text).name
        what = "this folder" if text == "." else text
        return f"{what} is a confdir; once `milk-pipes up` has run it, name it with -p {name}"
    deployed = [claim.name for claim in all_claims(machine_shm_dir())]
    here = [path.name.removesuffix("-rootdir") for path in Path().glob("*-rootdir")]
    names = list(dict.fromkeys(deployed + here))
    if text != ".":
        return f"{text} is not a rootdir, and there is {unknown('pipeline', text, names)}"
    choices = f": {', '.join(names)}" if names else ""
    return f"this folder is not a rootdir; name a pipeline with -p{choices}"
