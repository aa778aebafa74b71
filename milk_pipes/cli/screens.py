"""The state of a pipeline, as one screen of text."""

import time
from collections.abc import Callable
from datetime import datetime
from itertools import zip_longest

import click

from milk_config.errors import counted
from milk_pipes.cli.terminal import height, padded, table, visible_length, width, wrapped
from milk_pipes.operate.commands.status import State, StreamState, UnitState
from milk_pipes.operate.decide.state import PipelineState
from milk_pipes.operate.model.live import WorkerStatus

_COLOURS: dict[str, str] = {
    WorkerStatus.RUNNING: "green",
    WorkerStatus.DIED: "red",
    PipelineState.INCONSISTENT: "red",
    PipelineState.MIXED: "yellow",
}
_DRIFT_SHOWN = 3
_REFRESH_SECONDS = 0.5
_BETWEEN_TABLES = 3  # columns


def _coloured(status: WorkerStatus | PipelineState) -> str:
    return click.style(status, fg=_COLOURS.get(status))


def state_text(state: State) -> str:
    """On a terminal that is too low for the tables, like units and like streams are told together."""
    text = "\n".join([*_heading(state), *_tables(state), *_troubles(state, everyones_output=True)])
    if not width() or text.count("\n") < height() - 1:
        return text
    note = "(shortened to fit; `milk-pipes state | less` has every row)"
    return "\n".join([*_heading(state), *_troubles(state, everyones_output=False), *_groups(state), note])


def _heading(state: State) -> list[str]:
    linked = f"linked to {', '.join(state.links)}" if state.links else "not linked"
    tuned = counted(state.tuned, "tuned value")
    drift = "; ".join(state.drift[:_DRIFT_SHOWN]) or "none"
    if len(state.drift) > _DRIFT_SHOWN:
        drift += f"; and {len(state.drift) - _DRIFT_SHOWN} more"
    return [
        f"{state.name}: {_coloured(state.state)}  ({state.engine} engine, {linked}, {tuned})",
        *(wrapped(f"  {reason}", "    ") for reason in state.reasons),
        *_safety(state),
        wrapped(f"drift: {drift}"),
    ]


def _safety(state: State) -> list[str]:
    lines = []
    if closed := [switch for switch, is_on in state.loops.items() if is_on]:
        lines.append(wrapped(f"loop: closed ({', '.join(closed)})"))
    elif state.loops:
        lines.append("loop: open")
    if state.guard.is_missing:
        lines.append(click.style("guard: not running; `milk-pipes up` brings it back", fg="red"))
    if trip := state.guard.trip:
        when = f"{datetime.fromisoformat(trip.time).astimezone():%F %T}"
        lines.append(wrapped(f"last trip: {when}, {trip.why}"))
    return lines


def _tables(state: State) -> list[str]:
    tables = []
    if state.units:
        rows = [_unit_row(name, unit) for name, unit in state.units.items()]
        tables.append(table([("UNIT", "CONF", "RUN", "PID"), *rows], right=[3]).split("\n"))
    if state.streams:
        rows = [_stream_row(name, stream) for name, stream in state.streams.items()]
        tables.append(table([("STREAM", "SIZE", "FRAMES", "HZ"), *rows], right=[2, 3]).split("\n"))
    widths = [max(map(visible_length, lines)) for lines in tables]
    if len(tables) == 2 and sum(widths) + _BETWEEN_TABLES <= (width() or 0):
        pairs = zip_longest(*tables, fillvalue="")
        return ["", *((padded(left, widths[0] + _BETWEEN_TABLES) + right).rstrip() for left, right in pairs)]
    return [line for lines in tables for line in ("", *lines)]


def _unit_row(name: str, unit: UnitState) -> tuple[str, str, str, str]:
    conf = _coloured(unit.conf_status) if unit.conf_status else "-"
    return name, conf, _coloured(unit.run_status), str(unit.run_pid or "")


def _stream_row(name: str, stream: StreamState) -> tuple[str, str, str, str]:
    label = f"{name} -> {stream.remote}" if stream.remote else name
    if stream.shape is None:
        return label, "missing", "", ""
    rate = "" if stream.rate_hz is None else f"{stream.rate_hz:.0f}"
    return label, f"{'x'.join(map(str, stream.shape))} {stream.dtype}", str(stream.count), rate


def _groups(state: State) -> list[str]:
    units: dict[str, list[str]] = {}
    for name, unit in state.units.items():
        heading = _coloured(unit.run_status)
        if unit.conf_status not in (None, WorkerStatus.RUNNING):
            heading += f", conf {unit.conf_status}"
        units.setdefault(heading, []).append(name)
    streams: dict[str, list[str]] = {}
    for name, stream in state.streams.items():
        label, heading, _, _ = _stream_row(name, stream)
        if stream.rate_hz is not None:
            roughly = float(f"{stream.rate_hz:.2g}")  # so that like rates fall together
            heading += f", {roughly:.0f} Hz"
        streams.setdefault(heading, []).append(label)
    lines = []
    for groups in (units, streams):
        lines += ["", *(wrapped(f"{heading}: {', '.join(names)}") for heading, names in groups.items())]
    return lines


def _troubles(state: State, everyones_output: bool) -> list[str]:
    lines = []
    for name, unit in state.units.items():
        notes = [*_deaths(name, unit), *unit.warnings]
        lines += [wrapped(f"{name}: {note}") for note in notes]
        if unit.last_output and (notes or everyones_output):
            start = "  " if notes else f"{name}: "
            lines.append(f"{start}last output: {unit.last_output}"[: width()])
    return ["", *lines] if lines else []


def _deaths(name: str, unit: UnitState) -> list[str]:
    notes = []
    remedy = ""
    if unit.conf_status is WorkerStatus.DIED:
        notes.append(f"its conf process {unit.conf}")
        remedy = "deploy"
    if unit.run_status is WorkerStatus.DIED:
        notes.append(f"its run process {unit.run}")
        remedy = f"runstart {name}"
    if notes:
        notes[-1] += f"; `milk-pipes {remedy}` starts it"
    return notes


def watch(text: Callable[[], str], redraw: bool) -> None:
    """Until Ctrl-C. On a terminal each screen replaces the last."""
    while True:
        screen = text()
        if redraw and width():
            screen = "\x1b[H" + "\x1b[K\n".join(screen.split("\n")[: height() - 1]) + "\x1b[J"
        click.echo(screen)
        time.sleep(_REFRESH_SECONDS)
