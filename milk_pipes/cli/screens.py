"""The state of a pipeline, as one screen of text."""

import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import click

from milk_pipes.cli.terminal import height, table, width, wrapped

if TYPE_CHECKING:
    from milk_pipes.operate.report import State, StreamState

_COLOURS = {"running": "green", "died": "red", "inconsistent": "red", "mixed": "yellow"}
_DRIFT_SHOWN = 3
_REFRESH_SECONDS = 0.5


def _coloured(status: str) -> str:
    return click.style(status, fg=_COLOURS.get(status.partition(":")[0]))


def state_text(state: "State") -> str:
    """On a terminal that is too low for the tables, like units and like streams are told together."""
    lines = [*_heading(state), *_tables(state), *_troubles(state, everyones_output=True)]
    if width() and "\n".join(lines).count("\n") >= height() - 1:
        note = "(shortened to fit; `milk-pipes state | less` has every row)"
        lines = [*_heading(state), *_troubles(state, everyones_output=False), *_groups(state), note]
    return "\n".join(lines)


def _heading(state: "State") -> Iterator[str]:
    linked = f"linked to {', '.join(state.links)}" if state.links else "not linked"
    tuned = f"{state.tuned} tuned value{'s' * (state.tuned != 1)}"
    yield f"{state.name}: {_coloured(state.state)}  ({state.engine} engine, {linked}, {tuned})"
    yield from (wrapped(f"  {reason}", "    ") for reason in state.reasons)
    if state.drift:
        more = f"; and {len(state.drift) - _DRIFT_SHOWN} more" * (len(state.drift) > _DRIFT_SHOWN)
        yield wrapped(f"drift: {'; '.join(state.drift[:_DRIFT_SHOWN])}{more}")
    else:
        yield "drift: none"


def _tables(state: "State") -> Iterator[str]:
    blocks = []
    if state.units:
        rows = [
            (
                name,
                _coloured(unit.conf.partition(":")[0] or "-"),
                _coloured(unit.run.partition(":")[0]),
                str(unit.run_pid or ""),
            )
            for name, unit in state.units.items()
        ]
        blocks.append(table([("UNIT", "CONF", "RUN", "PID"), *rows], right=[3]).split("\n"))
    if state.streams:
        rows = [_stream_row(name, stream) for name, stream in state.streams.items()]
        blocks.append(table([("STREAM", "SIZE", "FRAMES", "HZ"), *rows], right=[2, 3]).split("\n"))
    yield from _side_by_side(blocks)


def _groups(state: "State") -> Iterator[str]:
    units: dict[str, list[str]] = {}
    for name, unit in state.units.items():
        run, conf = unit.run.partition(":")[0], unit.conf.partition(":")[0]
        units.setdefault(_coloured(run) + f", conf {conf}" * (conf not in ("", "running")), []).append(name)
    streams: dict[str, list[str]] = {}
    for name, stream in state.streams.items():
        label, size, _, rate = _stream_row(name, stream)
        streams.setdefault(size + (rate and f", {float(f'{float(rate):.2g}'):.0f} Hz"), []).append(label)
    for groups in (units, streams):
        yield ""
        yield from (wrapped(f"{status}: {', '.join(names)}") for status, names in groups.items())


def _stream_row(name: str, stream: "StreamState") -> tuple[str, str, str, str]:
    label = f"{name} -> {stream.remote}" if stream.remote else name
    if stream.shape is None:
        return label, "missing", "", ""
    rate = "" if stream.rate_hz is None else f"{stream.rate_hz:.0f}"
    return label, f"{'x'.join(map(str, stream.shape))} {stream.dtype}", str(stream.count), rate


def _side_by_side(blocks: list[list[str]]) -> Iterator[str]:
    """On a terminal that is wide enough; else one under the other."""
    widths = [max(len(click.unstyle(line)) for line in block) for block in blocks]
    if len(blocks) == 2 and sum(widths) + 3 <= (width() or 0):
        yield ""
        for number in range(max(map(len, blocks))):
            left, right = (block[number] if number < len(block) else "" for block in blocks)
            yield (left + " " * (widths[0] + 3 - len(click.unstyle(left))) + right).rstrip()
    else:
        yield from (line for block in blocks for line in ("", *block))


def _troubles(state: "State", everyones_output: bool) -> list[str]:
    lines = []
    for name, unit in state.units.items():
        roles = {"conf": unit.conf, "run": unit.run}
        notes = [f"its {role} process {how}" for role, how in roles.items() if how.startswith("died")]
        if notes:
            mend = f"runstart {name}" if unit.run.startswith("died") else "deploy"
            notes[-1] += f"; `milk-pipes {mend}` starts it"
        notes += unit.warnings
        lines += [wrapped(f"{name}: {note}") for note in notes]
        if unit.last_output and (notes or everyones_output):
            lines.append(f"{'  ' if notes else f'{name}: '}last output: {unit.last_output}"[: width()])
    return ["", *lines] if lines else []


def watch(text: Callable[[], str], redraw: bool) -> None:
    """Until Ctrl-C. On a terminal each screen replaces the last."""
    while True:
        screen = text()
        if redraw and width():
            screen = "\x1b[H" + "\x1b[K\n".join(screen.split("\n")[: height() - 1]) + "\x1b[J"
        click.echo(screen)
        time.sleep(_REFRESH_SECONDS)
