"""The resolved configuration: frozen and typed."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import tomli_w

from milk_config import references
from milk_config.errors import MilkPipesError, Problem, unknown
from milk_config.layers import dotted_overrides
from milk_config.terms import DEFAULT_SWITCH, Guard, Limits, Ready, default_fps_name
from milk_config.tree import KeyPath, Tree, copied, join_key, leaves, nested, plain_text, split_key
from milk_config.validate import parse_step

if TYPE_CHECKING:
    from milk_config.origins import Origin, Tracer

Scalar = bool | int | float | str
_EMPTY: Mapping[str, Any] = MappingProxyType({})


class ComputeUnit(NamedTuple):
    name: str
    exec: str | None
    command: tuple[str, ...] | None
    fps: Mapping[str, Scalar]  # by dotted parameter name
    autostart: bool
    switches: tuple[str, ...]
    env: Mapping[str, str]  # over the pipeline's own
    secrets: Mapping[str, str]
    limits: Mapping[str, Limits] = _EMPTY  # by dotted parameter name
    reads: tuple[str, ...] | None = None  # None leaves them to a guess
    writes: tuple[str, ...] | None = None
    after: tuple[str, ...] = ()
    ready: Ready | None = None
    stop_timeout: float | None = None
    respawn: bool = False
    taskset: str = ""


class Hook(NamedTuple):
    id: str
    type: str
    product: str
    source: str | None
    command: tuple[str, ...] | None
    inputs: tuple[str, ...]
    timeout: float | None
    env: Mapping[str, str]  # over the pipeline's own
    secrets: Mapping[str, str]


class Dataload(NamedTuple):
    source: str
    target: str
    axes: str = "numpy"


class StreamSpec(NamedTuple):
    """Deploy creates it from a `source`, or empty with a `shape` and `dtype`. With neither it does not."""

    name: str
    source: str | None = None
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    axes: str = "numpy"
    safe: float | str | None = None  # a number, or a product
    limits: Limits | None = None


class Step(NamedTuple):
    task: str
    units: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.task}[{','.join(self.units)}]" if self.units else self.task


class Plan(NamedTuple):
    steps: tuple[Step, ...]
    on_failure: str = "abort"
    accepts: str = "consistent"


@dataclass(frozen=True)
class Config:
    """Two configurations are equal when their values are, wherever those came from."""

    long_name: str
    name: str
    loop_number: int
    teardown_kill_tmux: bool
    compute_units: Mapping[str, ComputeUnit]
    runstart: tuple[str, ...] | None
    env: Mapping[str, str]
    hooks: tuple[Hook, ...]
    dataloads: tuple[Dataload, ...]
    streams: Mapping[str, StreamSpec]
    guard: Guard
    systemlinkage: Mapping[str, Mapping[str, str]]
    modes: Mapping[str, Mapping[str, Mapping[str, Scalar]]]
    plans: Mapping[str, Plan]
    allowed_plans: tuple[str, ...] | None
    variables: Mapping[str, Any]
    includes: tuple[str, ...] = field(compare=False)
    kind: str = field(compare=False)
    kind_file: str | None = field(compare=False)
    overrides: Mapping[str, Any] = field(compare=False)
    _tree: Tree = field(compare=False, repr=False)
    _trace: "Callable[[], Tracer]" = field(compare=False, repr=False)

    def fps_name(self, unit: str) -> str:
        return default_fps_name(self.name, unit)

    def fps_values(self, unit: str, modes: Iterable[str] = ()) -> dict[str, Scalar]:
        """A unit's parameters while the linkages `modes` are applied."""
        values = dict(self.compute_units[unit].fps)
        for mode in modes:
            values |= self.modes.get(mode, {}).get(unit, {})
        return values

    def created_streams(self) -> dict[KeyPath, StreamSpec]:
        """Every stream that deploy creates, by the key that declares it."""
        created: dict[KeyPath, StreamSpec] = {}
        for index, load in enumerate(self.dataloads):
            created["dataloads", index] = StreamSpec(load.target, load.source, axes=load.axes)
        for key, stream in self.streams.items():
            if stream.source or stream.shape:
                created["streams", key] = stream
        return created

    def values(self) -> dict[str, Any]:
        """Every value by its dotted key."""
        return {join_key(path): copied(value) for path, value in leaves(self._tree)}

    def to_dict(self) -> Tree:
        """The resolved tree, as a copy."""
        return nested(self._tree)

    def to_toml(self) -> str:
        """A conf.toml that resolves to these values."""
        return tomli_w.dumps(references.escape(self.to_dict()))

    def origins(self, key: str | None = None) -> "dict[str, Origin]":
        """Where each value came from: all of them, or those at or under a dotted `key`."""
        try:
            prefix = f"{join_key(split_key(key))}." if key else ""
        except ValueError as error:
            raise MilkPipesError(f"{key}: {error}") from None
        found = {join_key(path): (path, value) for path, value in leaves(self._tree)}
        chosen = {name: leaf for name, leaf in found.items() if f"{name}.".startswith(prefix)}
        if key and not chosen:
            raise MilkPipesError(unknown("key", key, found))
        return {name: self._tracer.origin(path, copied(value)) for name, (path, value) in chosen.items()}

    def origin(self, key: str) -> "Origin":
        """Where one value came from."""
        origins = self.origins(key)
        if len(origins) > 1:
            raise MilkPipesError(f"{key} is a table; origins() gives each of its values")
        return origins.popitem()[1]

    def problems(self, faults: Iterable[tuple[KeyPath, str]]) -> list[Problem]:
        """Each fault, a key's path and what is wrong with it, placed in its file."""
        found = list(faults)
        return self._tracer.problems(found) if found else []

    @cached_property
    def _tracer(self) -> "Tracer":
        return self._trace()


def build_config(tree: Tree, kind_file: str | None, overrides: Tree, trace: "Callable[[], Tracer]") -> Config:
    """The typed form of a tree that has passed validation."""
    kind = tree.pop("kind")
    includes = tree.pop("includes", ())
    env = _environment(_EMPTY, tree)
    plans, allowed_plans = _plans(tree.get("plans", {}))
    units = {name: _unit(name, unit, env) for name, unit in tree.get("compute_units", {}).items()}
    streams = {key: _stream(key, stream) for key, stream in tree.get("streams", {}).items()}
    return Config(
        long_name=tree["long_name"],
        name=tree["name"],
        loop_number=tree["loop_number"],
        teardown_kill_tmux=tree.get("teardown_kill_tmux", False),
        compute_units=MappingProxyType(units),
        runstart=_frozen(tree.get("runstart")),
        env=env,
        hooks=tuple(_hook(hook, env) for hook in tree.get("hooks", ())),
        dataloads=tuple(Dataload(**load) for load in tree.get("dataloads", ())),
        streams=MappingProxyType(streams),
        guard=Guard(**tree.get("guard", {})),
        systemlinkage=_frozen(tree.get("systemlinkage", {})),
        modes=_frozen(tree.get("modes", {})),
        plans=plans,
        allowed_plans=allowed_plans,
        variables=_frozen({key: value for key, value in tree.items() if key.startswith("_")}),
        includes=tuple(includes),
        kind=kind,
        kind_file=kind_file,
        overrides=MappingProxyType(dotted_overrides(overrides)),
        _tree=tree,
        _trace=trace,
    )


def _frozen(value: Any) -> Any:
    if type(value) is dict:
        return MappingProxyType({key: _frozen(item) for key, item in value.items()})
    return tuple(map(_frozen, value)) if type(value) is list else value


def _environment(inherited: Mapping[str, str], table: Tree) -> Mapping[str, str]:
    if "env" not in table:
        return inherited
    own = {name: plain_text(value) for name, value in table["env"].items()}
    return MappingProxyType({**inherited, **own})


def _unit(name: str, unit: Tree, env: Mapping[str, str]) -> ComputeUnit:
    return ComputeUnit(
        name,
        unit.get("exec"),
        _frozen(unit.get("command")),
        MappingProxyType(unit.get("fps", {})),
        unit.get("autostart", True),
        tuple(unit.get("switches", (DEFAULT_SWITCH,))),
        _environment(env, unit),
        _frozen(unit.get("secrets", _EMPTY)),
        MappingProxyType({key: Limits(*pair) for key, pair in unit.get("limits", {}).items()}),
        _frozen(unit.get("reads")),
        _frozen(unit.get("writes")),
        tuple(unit.get("after", ())),
        Ready(**unit["ready"]) if "ready" in unit else None,
        unit.get("stop_timeout"),
        unit.get("respawn", False),
        unit.get("taskset", ""),
    )


def _hook(hook: Tree, env: Mapping[str, str]) -> Hook:
    absent = {"source": None, "command": None, "inputs": (), "timeout": None, "secrets": _EMPTY}
    fields = {**absent, **_frozen(hook), "env": _environment(env, hook)}
    return Hook(**fields)


def _stream(key: str, stream: Tree) -> StreamSpec:
    fields = {"name": key, **_frozen(stream)}
    if "limits" in stream:
        fields["limits"] = Limits(*stream["limits"])
    return StreamSpec(**fields)


def _plans(plans: Any) -> tuple[Mapping[str, Plan], tuple[str, ...] | None]:
    """The new plans and the allowed ones: `plans` is a table of the first, or a list of the second."""
    if type(plans) is list:
        return _EMPTY, tuple(plans)
    return MappingProxyType({name: _plan(plan) for name, plan in plans.items()}), None


def _plan(plan: Tree) -> Plan:
    steps = []
    for text in plan["steps"]:
        if parsed := parse_step(text):
            task, units = parsed
            steps.append(Step(task, tuple(units)))
    fields = {**plan, "steps": tuple(steps)}
    return Plan(**fields)
