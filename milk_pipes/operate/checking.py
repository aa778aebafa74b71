"""Check: everything that can be known before a configuration is deployed, all at once."""

import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from milk_config import ConfigError, MilkPipesError, confresolve
from milk_config.errors import suggest
from milk_config.layers import read_layers
from milk_config.layout import StrPath, is_confdir
from milk_config.procinfo import cpus_of
from milk_config.resolve import sound_units
from milk_config.tree import KeyPath, split_key
from milk_pipes.engine.choice import MILK
from milk_pipes.engine.params import Value, fitted
from milk_pipes.operate import plans, stream_checks
from milk_pipes.operate.applied import Signature
from milk_pipes.operate.claim import all_claims, clashes
from milk_pipes.operate.compare import Change, compare
from milk_pipes.operate.findings import ERROR, UNCHECKED, WARNING, Finding, Findings
from milk_pipes.operate.launch import foreign_session
from milk_pipes.operate.programs import argv_of
from milk_pipes.operate.session import Session
from milk_pipes.operate.states import flaws
from milk_pipes.provision.hooks import Hooks
from milk_pipes.provision.rootdir import conf_folder
from milk_pipes.system.secrets import FETCH_VARIABLE, fetch_secret

_MAX_PATH = 199  # bytes, in milk
_VARIABLE_DEPTH = {"compute_units": 3, "templates": 3, "defaults": 2}


def check(directory: StrPath, *, secrets: bool = False) -> Findings:
    """Check a confdir or a rootdir. With `secrets`, also try to read each one."""
    try:
        session = Session.for_folder(directory, confresolve(directory))
    except ConfigError as error:
        found = []
        if config := sound_units(directory):
            session = Session.for_folder(directory, config)
            found = _placed(session, list(_units(session, config.compute_units))).errors
        return Findings([*error.problems, *found])
    extra = [*_secrets(session, secrets), *(_hooks(session) if is_confdir(directory) else ())]
    if session.live.rival:
        extra.append((ERROR, ("name",), f"is taken by a pipeline deployed from {session.live.rival.rootdir}"))
    extra += [(WARNING, ("name",), f"is inconsistent: {flaw}") for flaw in flaws(session.live)]
    return _placed(session, [*_everything(session, compare(session.goal, session.live)), *extra])


def require_sound(session: Session, changes: Collection[Change], only: Collection[str] | None = None) -> None:
    """Raise every error at once, before `changes` are made. `only` keeps to those units and the links."""
    found = (
        _everything(session, changes)
        if only is None
        else (*_units(session, only), *stream_checks.links(session, changes))
    )
    acts = any(change.verb != "confstart" for change in changes)
    findings = _placed(session, [each for each in found if each[0] == ERROR or (each[0] == WARNING and acts)])
    if findings.errors:
        raise ConfigError(findings.errors)
    for warning in findings.warnings:
        session.listener.warning(str(warning))


def _placed(session: Session, found: Collection[Finding]) -> Findings:
    kinds = (ERROR, WARNING, UNCHECKED)
    return Findings(
        *(session.config.problems(each[1:] for each in found if each[0] == kind) for kind in kinds)
    )


def _everything(session: Session, changes: Collection[Change]) -> Iterator[Finding]:
    config, site = session.config, session.site
    yield from _units(session, config.compute_units)
    yield from stream_checks.inputs(session, changes)
    yield from stream_checks.single_steps(session)
    yield from stream_checks.outputs(session)
    yield from _cpus(session)
    yield from _idle_overrides(session)
    yield from stream_checks.data(session, changes)
    yield from stream_checks.links(session, changes)
    yield from _machine(session, changes)
    faults = (
        *clashes(config, all_claims(site.shm_dir, site.name)),
        *plans.plan_faults(config, conf_folder(session.goal.directory)),
    )
    yield from ((ERROR, path, why) for path, why in faults)
    if "teardown" not in plans.plans_of(config):
        yield WARNING, ("plans",), "does not allow teardown, so neither that nor nuke will run"
    for index, name in enumerate(config.allowed_plans or ()):
        if name not in plans.BUILT_IN:
            yield WARNING, ("plans", index), f"there is no plan {name}{suggest(name, plans.BUILT_IN)}"


def _units(session: Session, names: Collection[str]) -> Iterator[Finding]:
    goal, config = session.goal, session.config
    for name in names:
        unit, path = goal.units[name], ("compute_units", name)
        try:
            argv_of(unit.program, goal.directory, session.live.engine)
            if name in goal.unknown:
                raise MilkPipesError(goal.unknown[name])
        except MilkPipesError as error:
            yield ERROR, (*path, "exec" if unit.program.has_fps else "command"), str(error)
        if unit.signature:
            yield from _values(
                unit.signature, config.compute_units[name].fps, (*path, "fps"), unit.program.words[0]
            )
            for mode, values in config.modes.items():
                yield from _values(
                    unit.signature, values.get(name, {}), ("modes", mode, name), unit.program.words[0]
                )
            for key in unit.switches:
                if key != "loopON" and key not in unit.signature.params:
                    yield (
                        ERROR,
                        (*path, "switches"),
                        f"{key} is not a parameter{suggest(key, unit.signature.params)}",
                    )
        elif unit.values:
            yield UNCHECKED, (*path, "fps"), "its executable did not tell its parameters"


def _values(
    signature: Signature, values: Mapping[str, Value], path: KeyPath, program: str
) -> Iterator[Finding]:
    for key, value in values.items():
        try:
            if key not in signature.params:
                hint = suggest(key, signature.params) or next(
                    (f"; did you mean {k}?" for k in signature.params if k.endswith(f".{key}")), ""
                )
                raise ValueError(f"{program} has no such parameter{hint}")
            fitted(key, signature.params[key], value)
        except ValueError as error:
            yield ERROR, (*path, key), str(error)


def _cpus(session: Session) -> Iterator[Finding]:
    online = cpus_of(Path("/sys/devices/system/cpu/online").read_text().strip())
    users: dict[int, str] = {}
    for name, unit in session.goal.units.items():
        path, cpus = (
            ("compute_units", name, "fps", "procinfo.taskset"),
            cpus_of(str(unit.values.get("procinfo.taskset", ""))),
        )
        if lacking := sorted(cpus - online):
            yield ERROR, path, f"this host has no CPU {lacking[0]}: its last is {max(online)}"
        elif shared := sorted(cpus & users.keys()):
            yield WARNING, path, f"shares CPU {shared[0]} with {users[shared[0]]}"
        users = dict.fromkeys(cpus, name) | users


def _idle_overrides(session: Session) -> Iterator[Finding]:
    """A variable may have any name, so nothing else finds a misspelled one."""
    overrides = session.config.overrides
    keys = (path[: _VARIABLE_DEPTH.get(str(path[0]), 1)] for path in map(split_key, overrides))
    if variables := [path for path in dict.fromkeys(keys) if str(path[-1]).startswith("_")]:
        layers = read_layers(session.goal.directory, {}, [], ()).layers
        texts = [layer.content for layer in layers if layer.file] + list(overrides.values())
        named = dict.fromkeys(re.findall(r"\b_[\w-]+", "\n".join(map(str, texts))))
        for path in variables:
            if (name := str(path[-1])) not in named:
                yield WARNING, path, f"has no effect, since nothing refers to it{suggest(name, named)}"


def _machine(session: Session, changes: Collection[Change]) -> Iterator[Finding]:
    site, live = session.site, session.live
    if not live.claim and (blocks := live.milk_blocks()):
        why = f"{site.shm_dir} holds milk's FPS files ({blocks[0]}), so the embedded engine stays out of it"
        yield ERROR, ("name",), f"{why}; install pyMilk, or set another MILK_SHM_DIR"
    if live.engine.name == MILK and len(os.fsencode(site.rootdir / "work")) > _MAX_PATH:
        yield ERROR, ("name",), f"milk holds paths of {_MAX_PATH} bytes, and {site.rootdir}/work is longer"
    if not shutil.which("tmux"):
        yield ERROR, ("name",), "tmux is not installed, and every unit runs in it"
    elif not live.rival and any(change.verb in ("claim", "reserve", "confstart") for change in changes):
        foreign = {pane.session for pane in session.tmux.panes() if pane.mark != site.tmux_mark}
        for name in session.goal.units:
            if site.fps_name(name) in foreign:
                yield ERROR, ("compute_units", name), foreign_session(site.fps_name(name))
            elif live.claim and name not in live.units and live.engine.fps_path(site.fps_name(name)).exists():
                yield (
                    ERROR,
                    ("compute_units", name),
                    f"an FPS named {site.fps_name(name)} exists and is not ours",
                )


def _secrets(session: Session, fetch: bool) -> Iterator[Finding]:
    config = session.config
    holders: list[tuple[KeyPath, Mapping[str, str]]] = [
        (("hooks", i), h.secrets) for i, h in enumerate(config.hooks)
    ]
    holders += [(("compute_units", name), unit.secrets) for name, unit in config.compute_units.items()]
    for path, secrets in holders:
        for name, secret_id in secrets.items():
            try:
                if fetch:
                    fetch_secret(secret_id)
                else:
                    yield (
                        UNCHECKED,
                        (*path, "secrets", name),
                        f"--secrets tries to read it, through {FETCH_VARIABLE}",
                    )
            except MilkPipesError as error:
                yield ERROR, (*path, "secrets", name), str(error)


def _hooks(session: Session) -> Iterator[Finding]:
    for path, why, certain in Hooks(session.goal.directory, session.config).obstacles():
        yield ERROR if certain else UNCHECKED, path, why
