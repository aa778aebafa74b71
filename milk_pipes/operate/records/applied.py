"""applied.json, in the rundir: what was last applied.

Every field has a name. One that this release does not know is passed over, and one that is missing has its
default, so a field can be added without a new FORMAT. Units that run the same program share one entry.
"""

import json
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from milk_config.terms import Guard, Limits, Ready, default_fps_name
from milk_pipes.engine.params import Param, Value
from milk_pipes.engine.safe_frame import SafeFrame
from milk_pipes.operate.model.applied import Applied, ClaimFlaw, Settings, StreamRule
from milk_pipes.operate.model.units import ParamRef, Program, ProgramKind, Signature, UnitSpec
from milk_pipes.system import files

FORMAT = 2
_FILE = "applied.json"

Record = dict[str, Any]


def read_applied(rundir: Path, pipeline: str) -> Applied | ClaimFlaw:
    """The record, or why it cannot be had."""
    record = files.read_json(rundir / _FILE) or {}
    try:
        version = record.get("format", 1)
        if version > FORMAT:
            return ClaimFlaw.NEWER_FORMAT
        return _applied(_from_format_1(record, pipeline) if version == 1 else record)
    except (LookupError, TypeError, ValueError, AttributeError):
        return ClaimFlaw.DAMAGED


def write_applied(rundir: Path, applied: Applied) -> None:
    files.write_atomic(rundir / _FILE, json.dumps(_record(applied)))


# Writing


def _record(applied: Applied) -> Record:
    programs: list[tuple[ProgramKind, Program, Signature | None]] = []
    units = {}
    for name, spec in applied.units.items():
        program = (spec.kind, spec.program, spec.signature)
        if program not in programs:
            programs.append(program)
        units[name] = {
            "fps_name": spec.fps_name,
            "program": programs.index(program),
            "values": dict(spec.values),
            "switches": spec.switches,
            "trigger_key": spec.trigger_key,
            "given_by_mode": dict(spec.given_by_mode),
            "value_limits": dict(spec.limits),
            "reads": spec.reads,
            "writes": spec.writes,
            "after": spec.after,
            "ready": spec.ready and spec.ready._asdict(),
            "stop_timeout": spec.stop_timeout,
            "respawn": spec.respawn,
        }
    return {
        "format": FORMAT,
        "rootdir": applied.rootdir,
        "modes": applied.settings.modes,
        "links": dict(applied.settings.links),
        "default_starts": applied.settings.default_starts,
        "kill_tmux": applied.settings.kill_tmux,
        "rules": {name: _rule_record(rule) for name, rule in applied.settings.rules.items()},
        "guard": applied.settings.guard._asdict(),
        "programs": [_program_record(*program) for program in programs],
        "units": units,
        "streams": dict(applied.streams),
        "initialised": sorted(applied.initialised),
        "start_order": applied.start_order,
        "set_by_hand": sorted(map(str, applied.set_by_hand)),
        "awaiting_start": sorted(map(str, applied.awaiting_start)),
        "started_with": {name: dict(values) for name, values in applied.started_with.items()},
        "to_start": applied.to_start,
        "in_snapshot": {str(ref): value for ref, value in applied.in_snapshot.items()},
        "carried_over": {str(ref): value for ref, value in applied.carried_over.items()},
    }


def _program_record(kind: ProgramKind, program: Program, signature: Signature | None) -> Record:
    record = {**program._asdict(), "kind": kind, "env": dict(program.env), "secrets": dict(program.secrets)}
    if signature:
        record["params"] = {key: param._asdict() for key, param in signature.params.items()}
        record["defaults"] = dict(signature.defaults)
        record["value_limits"] = dict(signature.limits)
    return record


def _rule_record(rule: StreamRule) -> Record:
    record: Record = {"limits": rule.limits}
    if rule.safe:
        record["safe"] = {**rule.safe._asdict(), "doubles": b2a_base64(rule.safe.doubles).decode()}
    return record


# Reading


def _applied(record: Record) -> Applied:
    programs = [_program(entry) for entry in record["programs"]]
    settings = Settings(
        modes=tuple(record.get("modes", ())),
        links=dict(record.get("links", {})),
        default_starts=tuple(record.get("default_starts", ())),
        kill_tmux=record.get("kill_tmux", False),
        rules={name: _rule(entry) for name, entry in record.get("rules", {}).items()},
        guard=Guard(**_known(Guard._fields, record.get("guard", {}))),
    )
    return Applied(
        rootdir=record["rootdir"],
        settings=settings,
        units={name: _unit(entry, *programs[entry["program"]]) for name, entry in record["units"].items()},
        streams=dict(record.get("streams", {})),
        initialised=frozenset(record.get("initialised", ())),
        start_order=tuple(record.get("start_order", ())),
        set_by_hand=_refs(record.get("set_by_hand", ())),
        awaiting_start=_refs(record.get("awaiting_start", ())),
        started_with=dict(record.get("started_with", {})),
        to_start=tuple(record.get("to_start", ())),
        in_snapshot=_by_ref(record.get("in_snapshot", {})),
        carried_over=_by_ref(record.get("carried_over", {})),
    )


def _program(entry: Record) -> tuple[ProgramKind, Program, Signature | None]:
    program = Program(
        declared_by=entry["declared_by"],
        words=tuple(entry["words"]),
        env=tuple(sorted(entry.get("env", {}).items())),
        secrets=tuple(sorted(entry.get("secrets", {}).items())),
        code=entry.get("code", ""),
        cpus=entry.get("cpus", ""),
    )
    signature = None
    if "params" in entry:
        params = {key: Param(**_known(Param._fields, row)) for key, row in entry["params"].items()}
        signature = Signature(params, entry["defaults"], _value_limits(entry))
    return ProgramKind(entry["kind"]), program, signature


def _known(fields: Iterable[str], row: Record) -> Record:
    return {field: row[field] for field in fields if field in row}


def _value_limits(entry: Record) -> dict[str, Limits]:
    return {key: Limits(*pair) for key, pair in entry.get("value_limits", {}).items()}


def _rule(entry: Record) -> StreamRule:
    safe = None
    if frame := entry.get("safe"):
        safe = SafeFrame(
            a2b_base64(frame["doubles"]), tuple(frame["shape"]), frame["source"], frame["digest"]
        )
    return StreamRule(safe, Limits(*entry["limits"]) if entry.get("limits") else None)


def _unit(entry: Record, kind: ProgramKind, program: Program, signature: Signature | None) -> UnitSpec:
    return UnitSpec(
        fps_name=entry["fps_name"],
        kind=kind,
        program=program,
        signature=signature,
        values=entry.get("values", {}),
        switches=tuple(entry["switches"]),
        trigger_key=entry.get("trigger_key", ""),
        given_by_mode=entry.get("given_by_mode", {}),
        limits=_value_limits(entry),
        reads=None if entry.get("reads") is None else tuple(entry["reads"]),
        writes=None if entry.get("writes") is None else tuple(entry["writes"]),
        after=tuple(entry.get("after", ())),
        ready=Ready(**_known(Ready._fields, entry["ready"])) if entry.get("ready") else None,
        stop_timeout=entry.get("stop_timeout"),
        respawn=entry.get("respawn", False),
    )


def _refs(dotted: Iterable[str]) -> frozenset[ParamRef]:
    return frozenset(map(ParamRef.parse, dotted))


def _by_ref(values: Mapping[str, Value]) -> dict[ParamRef, Value]:
    return {ParamRef.parse(dotted): value for dotted, value in values.items()}


# Format 1 had no `format`, other names for some fields, and a list of unnamed fields for each unit.

_RENAMED_SINCE_1 = {
    "ready": "initialised",
    "starts": "default_starts",
    "started": "start_order",
    "touched": "set_by_hand",
    "unseen": "awaiting_start",
    "resume": "to_start",
    "saved": "in_snapshot",
}


def _from_format_1(old: Record, pipeline: str) -> Record:
    programs: list[Record] = []
    units = {}
    for name, (program, signature, values, switches, trigger_key, given_by_mode) in old["units"].items():
        units[name] = {
            "fps_name": default_fps_name(pipeline, name),
            "program": len(programs),
            "values": values,
            "switches": switches,
            "trigger_key": trigger_key,
            "given_by_mode": given_by_mode,
        }
        programs.append(_program_from_format_1(program, signature))
    renamed = {_RENAMED_SINCE_1.get(field, field): value for field, value in old.items()}
    return {**renamed, "programs": programs, "units": units}


def _program_from_format_1(program: list[Any], signature: list[Any] | None) -> Record:
    words, is_exec, env, secrets, code = program
    entry = {"words": words, "env": env, "secrets": secrets, "code": code}
    if not is_exec or not signature:
        return {**entry, "declared_by": "command", "kind": ProgramKind.COMMAND}
    params, defaults, is_python = signature
    fields = ("type", "live", "role", "blocked")
    return {
        **entry,
        "declared_by": "exec",
        "kind": ProgramKind.PYTHON if is_python else ProgramKind.FPSEXEC,
        "params": {key: dict(zip(fields, row, strict=True)) for key, row in params.items()},
        "defaults": defaults,
    }
