"""Which pipeline a command is for, and the names that shell completion offers from it."""

from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any

import click

import milk_pipes
from milk_pipes.cli.printer import printing
from milk_pipes.cli.program import completing, json_option


def _pipelines(_: click.Context) -> Iterable[str]:
    here = [path.name.removesuffix("-rootdir") for path in Path().glob("*-rootdir")]
    return dict.fromkeys([*here, *(deployed.name for deployed in milk_pipes.deployed_pipelines())])


pipeline_option = click.option(
    "-p",
    "--pipeline",
    "where",
    default=".",
    metavar="PIPE",
    shell_complete=completing(_pipelines),
    help="A rootdir or a short name; by default the current folder.",
)


def acting(function: Callable[..., None]) -> Callable[..., None]:
    """A command that is given its pipeline, and prints what it does as it goes."""

    @pipeline_option
    @json_option
    @wraps(function)
    def command(where: str, as_json: bool, **options: Any) -> None:
        with printing(as_json, options.get("dry_run", False)) as printer:
            function(milk_pipes.Pipeline(where, listener=printer), **options)

    return command


def offering(names: "Callable[[milk_pipes.Pipeline], Iterable[str]]") -> Callable[..., list[str]]:
    return completing(lambda ctx: names(milk_pipes.Pipeline(ctx.params.get("where") or ".")))


def _parameters(pipeline: "milk_pipes.Pipeline") -> Iterable[str]:
    units = [name for name, unit in pipeline.config.compute_units.items() if not unit.command]
    return [f"{name}.{key}" for name in units for key in pipeline.get(name)]


UNITS = offering(lambda pipeline: pipeline.config.compute_units)
MODES = offering(lambda pipeline: pipeline.config.systemlinkage)
MODES_OR_ALL = offering(lambda pipeline: [*pipeline.config.systemlinkage, "all"])
PARAMETERS = offering(_parameters)
SNAPSHOTS = offering(lambda pipeline: ["last", *(snapshot.name for snapshot in pipeline.snapshots())])
PLANS = offering(lambda pipeline: pipeline.config.plans)
