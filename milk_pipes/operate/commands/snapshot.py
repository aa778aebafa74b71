"""snapshot and restore."""

from typing import Any

from milk_config import ConfigError, MilkPipesError, Problem, confresolve
from milk_config.errors import counted
from milk_config.layout import PROVENANCE, read_provenance
from milk_config.references import escape
from milk_config.tree import toml_text
from milk_pipes.engine.params import Value
from milk_pipes.operate.commands.job import Job
from milk_pipes.operate.commands.tune import warn_if_without_effect
from milk_pipes.operate.commands.view import View
from milk_pipes.operate.decide import switches
from milk_pipes.operate.decide.assignments import assignment, changes_by_hand
from milk_pipes.operate.decide.limits import broken_limits
from milk_pipes.operate.decide.parameters import UnknownParameterError
from milk_pipes.operate.decide.state import Accepts, require
from milk_pipes.operate.decide.tuning import Tuned
from milk_pipes.operate.model.changes import RecordUnit, TakeSnapshot
from milk_pipes.operate.model.live import Live
from milk_pipes.operate.model.units import ParamRef
from milk_pipes.operate.records.snapshots import (
    LAST,
    Snapshot,
    all_snapshots,
    find_snapshot,
    new_path,
    snapshot_folder,
    write_snapshot,
)
from milk_pipes.system import files
from milk_pipes.system.listener import Action


def snapshots(view: View) -> list[Snapshot]:
    return all_snapshots(snapshot_folder(view.site.rootdir))


def snapshot(job: Job, name: str | None, keep: bool) -> Snapshot:
    live = job.look()
    job.require_deployed(live.claim)
    tuned = job.tuned(live)
    path = new_path(snapshot_folder(job.site.rootdir), name)
    is_reused = path.exists()
    with job.report.attempt([Action("snapshot", path.stem, counted(len(tuned), "tuned value"))]):
        taken = write_snapshot(path, live.name, tuned, live.applied.settings.modes, "asked for")
    if is_reused:
        job.listener.warning(f"the earlier snapshot {name} is kept, as {name}-until-<now>")
    if keep:
        _keep(job, live, tuned)
    return taken


def _keep(job: Job, live: Live, tuned: Tuned) -> None:
    """Record tuned values as overrides, for every later deploy."""
    _require_known_switches(live)
    switched_on = switches.switched_on(tuned, live.applied)
    for ref in switched_on:
        job.listener.warning(switches.explanation(ref, "not kept as an override"))
    kept = {
        ref: value
        for ref, value in tuned.items()
        if ref not in switched_on and _is_allowed(job, live, ref, value)
    }
    if not kept:
        return
    rootdir = job.site.rootdir
    overrides = _overrides_for(job, live, kept)
    provenance = read_provenance(rootdir)
    provenance["overrides"] = dict(confresolve(rootdir, escape(overrides)).overrides)
    with job.report.attempt([Action("override", key, toml_text(value)) for key, value in overrides.items()]):
        files.write_toml(rootdir / PROVENANCE, provenance)
    specs = {ref.unit: live.applied.units[ref.unit] for ref in kept}
    for ref, value in kept.items():
        specs[ref.unit] = specs[ref.unit]._replace(values={**specs[ref.unit].values, ref.key: value})
    job.carry_out(live, [RecordUnit(name, spec) for name, spec in specs.items()])


def _is_allowed(job: Job, live: Live, ref: ParamRef, value: Value) -> bool:
    """Another tool may have written what no deploy would."""
    spec = live.applied.units[ref.unit]
    limits = broken_limits(spec, ref.key, spec.params[ref.key], value)
    if limits:
        job.listener.warning(f"{ref} is outside its limits {limits}, so it is not kept as an override")
    return not limits


def _overrides_for(job: Job, live: Live, values: Tuned) -> dict[str, Any]:
    """They change these values and nothing else: a key that refers to one is pinned as it is."""
    overrides: dict[str, Any] = {}
    for ref, value in values.items():
        if ref.unit not in job.config.compute_units:
            raise MilkPipesError(f"{ref.unit} is no longer configured; run `milk-pipes apply` first")
        mode = live.applied.units[ref.unit].given_by_mode.get(ref.key)
        overrides[f"modes.{mode}.{ref}" if mode else f"compute_units.{ref.unit}.fps.{ref.key}"] = value
    after = confresolve(job.site.rootdir, escape(overrides)).values()
    for key, before in job.config.values().items():
        if key not in overrides and repr(after.get(key, before)) != repr(before):
            overrides[key] = before
    return overrides


def restore(job: Job, name: str) -> None:
    live = job.look()
    job.require_deployed(live.claim)
    stored = find_snapshot(snapshot_folder(job.site.rootdir), name)
    _require_linkages_of(job, live, stored)
    values = _restorable_values(job, live, stored)
    _require_known_switches(live)
    admitted = job.prepare(live, changes_by_hand(live.units, values), undoes_last=name == LAST)
    if others := [str(ref) for ref in job.tuned(live) if ref not in values]:
        job.listener.warning(f"tuned since, and left so: {', '.join(others)}")
    # Like `set`, it works with shared memory full, unless there is tuning to be saved first.
    job.carry(admitted, urgent=not any(isinstance(change, TakeSnapshot) for change in admitted.changes))
    warn_if_without_effect(job, admitted)


def _restorable_values(job: Job, live: Live, stored: Snapshot) -> dict[ParamRef, Value]:
    """A parameter that is gone is passed over. A value that does not fit refuses them all."""
    values = {}
    gone = []
    problems = []
    for dotted, held in stored.values.items():
        try:
            ref, value = assignment(live.units, ParamRef.parse(dotted), held)
            values[ref] = value
        except UnknownParameterError as error:
            gone.append(f"{dotted} is not restored: there is {error}")
        except MilkPipesError as error:
            problems.append(Problem(dotted, str(error), str(stored.path)))
    if problems:
        raise ConfigError(problems)
    for text in gone:
        job.listener.warning(text)
    return values


def _require_known_switches(live: Live) -> None:
    if not live.applied.units:  # the claim is damaged, and with it the list of switches
        require(live, Accepts.CONSISTENT)


def _require_linkages_of(job: Job, live: Live, stored: Snapshot) -> None:
    modes = live.applied.settings.modes
    if set(stored.links) == set(modes):
        return
    then = ", ".join(stored.links) or "no linkage"
    now = ", ".join(modes) or "no linkage"
    fitting = [other.name for other in snapshots(job) if set(other.links) == set(modes) and not other.minor]
    lacking = [mode for mode in stored.links if mode not in modes]
    if fitting:
        advice = f"the newest under {now} is {fitting[-1]}"
    elif lacking:
        advice = f"`milk-pipes link {lacking[0]}` would change that"
    else:
        advice = "`milk-pipes unlink MODE` would change that"
    raise MilkPipesError(
        f"snapshot {stored.name} was taken under {then}, and the pipeline is under {now}; {advice}"
    )
