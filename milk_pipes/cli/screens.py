"""The state of a pipeline, as one screen of text."""

import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import click

from milk_pipes.cli.terminal import table, width, wrapped

if TYPE_CHECKING:
    from milk_pipes.operate.report import State, StreamState

_COLOURS = {"running": "green", "died": "red", "inconsistent": "red", "mixed": "yellow"}
_DRIFT_SHOWN = 3
_REFRESH_SECONDS = 0.5


def _coloured(status: str) -> str:
    return click.style(status, fg=_COLOURS.get(status.partition(":")[0]))


def state_text(state: "State") -> str:
    return "\n".join(_lines(state))


def _lines(state: "State") -> Iterator[str]:
    linked = f"linked to {', '.join(state.links)}" if state.links else "not linked"
    tuned = f"{state.tuned} tuned value{'s' * (state.tuned != 1)}"
    yield f"{state.name}: {_coloured(state.state)}  ({state.engine} engine, {linked}, {tuned})"
    yield from (wrapped(f"  {reason}", "    ") for reason in state.reasons)
    if state.drift:
        more = f"; and {len(state.drift) - _DRIFT_SHOWN} more" * (len(state.drift) > _DRIFT_SHOWN)
        yield wrapped(f"drift: {'; '.join(state.drift[:_DRIFT_SHOWN])}{more}")
    else:
        yield "drift: none"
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
    if troubles := list(_troubles(state)):
        yield ""
        yield from troubles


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


def _troubles(state: "State") -> Iterator[str]:
    for name, unit in state.units.items():
        notes = [
            f"{name}: its {role} process {how}"
            for role, how in (("conf", unit.conf), ("run", unit.run))
            if how.startswith("died")
        ]
        if notes:
            notes[-1] += (
                f"; `milk-pipes {f'runstart {name}' if unit.run.startswith('died') else 'deploy'}` starts it"
            )
        notes += [f"{name}: {warning}" for warning in unit.warnings]
        yield from (wrapped(note) for note in notes)
        if unit.last_output:
            yield f"{'  ' if notes else f'{name}: '}last output: {unit.last_output}"[: width()]


def watch(text: Callable[[], str], redraw: bool) -> None:
    """Until Ctrl-C. On a terminal each screen replaces the last."""
    while True:
        screen = text()
        click.echo("\x1b[H" + screen.replace("\n", "\x1b[K\n") + "\x1b[J" if redraw and width() else screen)
        time.sleep(_REFRESH_SECONDS)
