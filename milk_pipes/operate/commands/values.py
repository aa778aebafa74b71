"""get and diff: looking at live values. And opening a stream."""

from functools import reduce
from typing import TYPE_CHECKING

from milk_config.terms import Limits
from milk_pipes.engine.params import Value
from milk_pipes.operate.commands.view import View
from milk_pipes.operate.decide.parameters import find_parameter, fps_of
from milk_pipes.operate.decide.tuning import Difference, differences
from milk_pipes.operate.model.goal import with_configured_values
from milk_pipes.operate.model.units import ParamRef
from milk_pipes.operate.records.claim import claims_of_this_boot

if TYPE_CHECKING:
    from milk_pipes.engine.stream import Stream


def get(view: View, dotted: str) -> Value | dict[str, Value]:
    """One value, or for a bare unit all of them."""
    ref = ParamRef.parse(dotted)
    claim, units = view.look_at_few([ref.unit])
    view.require_deployed(claim)
    values = fps_of(units, ref.unit).values
    if dotted == ref.unit:
        return dict(values)
    return values[find_parameter(units, ref).key]


def diff(view: View) -> list[Difference]:
    """Against what the rootdir now says, which a resync may have changed since it was applied."""
    live = view.look()
    view.require_deployed(live.claim)
    specs = dict(view.specs(live))
    for name, spec in live.applied.units.items():
        if name in view.config.compute_units:
            specs[name] = with_configured_values(spec, view.config, name, live.applied.settings.modes)
    return differences(live, specs)


def stream(view: View, name: str) -> "Stream":
    """With the limits that any pipeline gives it, under this name or through a link."""
    from milk_pipes.engine.stream import Stream  # numpy is slow to load

    path = view.site.stream_path(name)
    found = []
    for claim in claims_of_this_boot(view.site.shm_dir).values():
        for local, rule in claim.applied.settings.rules.items():
            if rule.limits and view.site.stream_path(local).resolve() == path.resolve():
                found.append(rule.limits)
    return Stream(path, reduce(Limits.shared_with, found) if found else None)
