"""The part of check that is about streams: who provides each, who owns it, and whether there is room."""

import os
import shutil
from collections.abc import Collection, Iterator

from milk_config import MilkPipesError
from milk_config.errors import suggest
from milk_config.layout import is_confdir
from milk_config.procinfo import ENDLESS, TRIGGER_NAME
from milk_config.tree import KeyPath
from milk_pipes.engine import header
from milk_pipes.engine.choice import MILK
from milk_pipes.engine.ledger import Ledger
from milk_pipes.operate.applied import Applied, UnitSpec
from milk_pipes.operate.claim import EARLIER_BOOT, all_claims
from milk_pipes.operate.compare import Change
from milk_pipes.operate.findings import ERROR, UNCHECKED, WARNING, Finding
from milk_pipes.operate.flow import flow_of
from milk_pipes.operate.session import Session
from milk_pipes.operate.streams import content_of, link_obstacle, load_obstacle
from milk_pipes.provision.hooks import Hooks
from milk_pipes.provision.rootdir import data_path

_UNIT_BYTES = {MILK: 2**19}  # about what one FPS takes


def _other_pipelines(session: Session) -> dict[str, Applied]:
    claims = all_claims(session.site.shm_dir, session.site.name)
    return {claim.name: claim.applied for claim in claims if claim.applied and claim.flaw != EARLIER_BOOT}


def _naming(name: str, unit: UnitSpec, stream: str) -> KeyPath:
    """The key by which a unit names a stream."""
    return (
        "compute_units",
        name,
        "fps",
        next((k for k, v in unit.values.items() if v == stream), TRIGGER_NAME),
    )


def inputs(session: Session, changes: Collection[Change]) -> Iterator[Finding]:
    """A stream that nothing provides may yet come, so it is an error only for a unit about to start."""
    goal, live = session.goal, session.live
    flows = {name: flow_of(unit) for name, unit in goal.units.items()}
    starting = {change.subject for change in changes if change.verb == "start"}
    native = {name for name, unit in goal.units.items() if unit.signature and unit.signature.native}
    provided = {*goal.streams, *live.streams, *live.links.keys() - live.our_links.keys()}
    provided.update(*(flow.writes for flow in flows.values()))
    provided.update(*(unit.program.words for unit in goal.units.values()))
    linkable = {local for links in session.config.systemlinkage.values() for local in links}
    # A command may make any stream as it starts, and a C unit any that it names.
    is_certain = all(goal.units[name].program.has_fps for name in starting)
    possible = {stream for name in starting - native for stream in flows[name].named - {flows[name].trigger}}
    for name, flow in flows.items():
        unit = goal.units[name]
        linked = sorted(flow.named & goal.links.keys()) if name in starting else []
        for stream in dict.fromkeys(filter(None, (flow.trigger, *flow.reads * (name in native), *linked))):
            path, real = _naming(name, unit, stream), goal.links.get(stream, stream)
            what = f"the {'trigger ' * (stream == flow.trigger)}stream {stream}"
            if name in starting and is_certain and real not in provided and real not in possible:
                what = what if real == stream else f"{real}, which {stream} links to"
                yield ERROR, path, f"nothing provides {what}, so the unit could not start"
            elif stream not in provided and stream not in linkable:
                yield WARNING, path, f"nothing provides {what}"


def single_steps(session: Session) -> Iterator[Finding]:
    for name, unit in session.goal.units.items():
        values = {**unit.signature.defaults, **unit.values} if unit.signature else {}
        by_mistake = name in session.goal.starts and "procinfo.loopcntMax" not in unit.values
        if values.get("procinfo.loopcntMax") == 1 and (flow_of(unit).trigger or by_mistake):
            why = f"is 1, so the unit stops after one frame; {ENDLESS} keeps it running"
            yield WARNING, ("compute_units", name, "fps", "procinfo.loopcntMax"), why


def outputs(session: Session) -> Iterator[Finding]:
    """Two writers of one stream. A C unit would replace the other pipeline's, if it did not fit."""
    goal, live = session.goal, session.live
    writers = {
        stream: (pipeline, name)
        for pipeline, applied in _other_pipelines(session).items()
        for name, unit in applied.units.items()
        for stream in flow_of(unit).writes
    }
    for name, unit in goal.units.items():
        for stream in flow_of(unit).writes:
            pipeline, other = writers.setdefault(stream, ("", name))
            if pipeline:
                is_theirs = Ledger(live.site.shm_dir, pipeline).owns(stream, live.engine.stream_path(stream))
                why = f"stream {stream} is the output of {other} in pipeline {pipeline}"
                yield ERROR if is_theirs else WARNING, _naming(name, unit, stream), why
            elif other != name:
                yield WARNING, _naming(name, unit, stream), f"{other} writes stream {stream} too"


def data(session: Session, changes: Collection[Change]) -> Iterator[Finding]:
    goal, live, config = session.goal, session.live, session.config
    due = {change.subject for change in changes if change.verb in ("create", "load")}
    products = {hook.product: hook.id for hook in config.hooks}
    pending = Hooks(goal.directory, config).pending() if is_confdir(goal.directory) else {}
    needed = sum(change.verb == "init" for change in changes) * _UNIT_BYTES.get(live.engine.name, 2**14)
    claimed = {name for applied in _other_pipelines(session).values() for name in applied.streams}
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
            beside = "; a fetch hook would bring it into data/" * (goal.directory / spec.source).exists()
            yield ERROR, source, why + (beside or suggest(product, set(products) - {product}))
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
        if spec.name not in claimed and (obstacle := load_obstacle(live, spec.name, layout)):
            yield ERROR, path, obstacle
        if layout and not ((held := live.stream_behind(spec.name)) and held.fits(layout)):
            needed += header.Header("", *layout).size
    if needed > (free := shutil.disk_usage(live.site.shm_dir).free):
        room = f"{live.site.shm_dir} has room for {free / 1e6:.1f} MB"
        yield ERROR, ("name",), f"needs {needed / 1e6:.1f} MB of shared memory, and {room}"


def links(session: Session, changes: Collection[Change]) -> Iterator[Finding]:
    for change in changes:
        if change.verb == "link" and (obstacle := link_obstacle(session.live, change.subject)):
            mode = next(
                m for m in reversed(session.goal.modes) if change.subject in session.config.systemlinkage[m]
            )
            yield ERROR, ("systemlinkage", mode, change.subject), obstacle
