"""Check: everything that can be known before a configuration is deployed, all at once."""

import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from milk_config import ConfigError, MilkPipesError, Problem
from milk_config.errors import suggest
from milk_config.layout import StrPath, is_confdir
from milk_config.procinfo import ENDLESS, TRIGGER_NAME, cpus_of
from milk_config.tree import KeyPath
from milk_pipes.engine import header
from milk_pipes.engine.choice import MILK
from milk_pipes.engine.params import Value, fitted
from milk_pipes.operate import plans
from milk_pipes.operate.applied import Signature
from milk_pipes.operate.claim import all_claims, clashes
from milk_pipes.operate.compare import Change, compare
from milk_pipes.operate.flow import flow_of
from milk_pipes.operate.launch import foreign_session
from milk_pipes.operate.programs import argv_of
from milk_pipes.operate.session import Session
from milk_pipes.operate.states import flaws
from milk_pipes.operate.streams import content_of, link_obstacle, load_obstacle
from milk_pipes.provision.hooks import Hooks
from milk_pipes.provision.rootdir import conf_folder, data_path
from milk_pipes.system.secrets import FETCH_VARIABLE, fetch_secret

_MAX_PATH = 199  # bytes, in milk
_UNIT_BYTES = {MILK: 2**19}  # about what one FPS takes
ERROR, WARNING, UNCHECKED = "errors", "warnings", "unchecked"
Finding = tuple[str, KeyPath, str]


@dataclass
class Findings:
    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    unchecked: list[Problem] = field(default_factory=list)  # what cannot be known on this host, or yet

    def to_dict(self) -> dict[str, Any]:
        return {
            "ok": not self.errors,
            **{kind: [p._asdict() for p in held] for kind, held in vars(self).items()},
        }


def check(directory: StrPath, *, secrets: bool = False) -> Findings:
    """Check a confdir or a rootdir. With `secrets`, also try to read each one."""
    try:
        session = Session.for_folder(directory)
    except ConfigError as error:
        return Findings(list(error.problems))
    extra = [*_secrets(session, secrets), *(_hooks(session) if is_confdir(directory) else ())]
    if session.live.rival:
        extra.append((ERROR, ("name",), f"is taken by a pipeline deployed from {session.live.rival.rootdir}"))
    extra += [(WARNING, ("name",), f"is inconsistent: {flaw}") for flaw in flaws(session.live)]
    return _placed(session, [*_everything(session, compare(session.goal, session.live)), *extra])


def require_sound(session: Session, changes: Collection[Change], only: Collection[str] | None = None) -> None:
    """Raise every error at once, before `changes` are made. `only` keeps to those units and the links."""
    found = (
        _everything(session, changes) if only is None else (*_units(session, only), *_links(session, changes))
    )
    acts = any(change.verb != "confstart" for change in changes)
    findings = _placed(session, [each for each in found if each[0] == ERROR or (each[0] == WARNING and acts)])
    if findings.errors:
        raise ConfigError(findings.errors)
    for warning in findings.warnings:
        session.listener.warning(str(warning))


def _placed(session: Session, found: Collection[Finding]) -> Findings:
    """A mistake in a template is told once, and not for each unit that inherits it."""
    findings, seen = Findings(), set()
    for kind, path, why in found:
        problem = session.config.problem(path, why)
        if (mark := (kind, path[-1], *problem[1:]) if problem.line else problem) not in seen:
            seen.add(mark)
            getattr(findings, kind).append(problem)
    return findings


def _everything(session: Session, changes: Collection[Change]) -> Iterator[Finding]:
    config, site = session.config, session.site
    yield from _units(session, config.compute_units)
    yield from _triggers(session)
    yield from _cpus(session)
    yield from _data(session, changes)
    yield from _links(session, changes)
    yield from _machine(session, changes)
    faults = (
        *clashes(config, all_claims(site.shm_dir, site.name)),
        *plans.plan_faults(config, conf_folder(session.goal.directory)),
    )
    yield from ((ERROR, path, why) for path, why in faults)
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


def _triggers(session: Session) -> Iterator[Finding]:
    goal, live = session.goal, session.live
    flows = {name: flow_of(unit) for name, unit in goal.units.items()}
    provided = {*goal.streams, *live.streams, *live.links}
    provided.update(*(flow.writes for flow in flows.values()), *session.config.systemlinkage.values())
    provided.update(*(unit.program.words for unit in goal.units.values()))
    for name, flow in flows.items():
        unit, path = goal.units[name], ("compute_units", name, "fps")
        if not flow.trigger or not unit.signature:
            continue
        if flow.trigger not in provided:
            yield (
                WARNING,
                (*path, unit.follows or TRIGGER_NAME),
                f"nothing provides the trigger stream {flow.trigger}",
            )
        if {**unit.signature.defaults, **unit.values}.get("procinfo.loopcntMax") == 1:
            why = f"is 1, so the unit stops after one frame; {ENDLESS} keeps it running"
            yield WARNING, (*path, "procinfo.loopcntMax"), why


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


def _data(session: Session, changes: Collection[Change]) -> Iterator[Finding]:
    goal, live, config = session.goal, session.live, session.config
    due = {change.subject for change in changes if change.verb in ("create", "load")}
    products = {hook.product: hook.id for hook in config.hooks}
    pending = Hooks(goal.directory, config).pending() if is_confdir(goal.directory) else {}
    needed = sum(change.verb == "init" for change in changes) * _UNIT_BYTES.get(live.engine.name, 2**14)
    for path, spec in config.created_streams().items():
        layout, source = None, (*path, "source")
        if "{" in spec.name:
            yield (
                ERROR,
                (*path, "target"),
                "dataloads are never substituted; use a [streams.<id>] table with a `name`",
            )
        if spec.name not in due:
            continue
        product = os.path.normpath(spec.source or "").partition("/")[0]
        if products.get(product) in pending:
            yield UNCHECKED, source, f"hook {products[product]} has yet to make {spec.source}"
        elif spec.source and not data_path(goal.directory, spec.source).is_file():
            why = f"{spec.source} is missing" if product in products else f"no hook produces {spec.source}"
            yield ERROR, source, why + suggest(product, set(products) - {product})
        else:
            if spec.source and product not in products:
                yield (
                    WARNING,
                    source,
                    f"no hook produces {spec.source}, so a clone of the confdir will lack it",
                )
            try:
                with content_of(spec, goal.directory) as (layout, _):
                    session.sizes[spec.name] = header.describe(*layout)
            except MilkPipesError as error:
                yield ERROR, source, str(error)
        if obstacle := load_obstacle(live, spec.name, layout):
            yield ERROR, path, obstacle
        held = live.set_aside(spec.name) or live.streams.get(spec.name)
        if layout and not (held and held.header and (held.header.shape, held.header.dtype) == layout):
            needed += header.Header("", *layout).size
    if needed > (free := shutil.disk_usage(live.site.shm_dir).free):
        room = f"{live.site.shm_dir} has room for {free / 1e6:.1f} MB"
        yield ERROR, ("name",), f"needs {needed / 1e6:.1f} MB of shared memory, and {room}"


def _links(session: Session, changes: Collection[Change]) -> Iterator[Finding]:
    for change in changes:
        if change.verb == "link" and (obstacle := link_obstacle(session.live, change.subject)):
            mode = next(
                m for m in reversed(session.goal.modes) if change.subject in session.config.systemlinkage[m]
            )
            yield ERROR, ("systemlinkage", mode, change.subject), obstacle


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
