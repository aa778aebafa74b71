"""The commands for live values."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

import milk_pipes
from milk_config.tree import toml_text
from milk_pipes.cli import choices
from milk_pipes.cli.choices import acting, pipeline_option
from milk_pipes.cli.printer import Printer
from milk_pipes.cli.program import json_option
from milk_pipes.cli.terminal import print_json, print_table, table, width

if TYPE_CHECKING:
    from milk_pipes import Pipeline


@click.command()
@click.argument("key", metavar="CU.PARAM", shell_complete=choices.PARAMETERS)
@pipeline_option
@json_option
def get(key: str, where: str, as_json: bool) -> None:
    """Print a live value; for a bare CU, all of them."""
    value = milk_pipes.Pipeline(where).get(key)
    if as_json:
        print_json({"key": key, "value": value})
    elif isinstance(value, dict):
        click.echo("\n".join(f"{name} = {toml_text(held)}" for name, held in value.items()))
    else:
        click.echo(toml_text(value))


@click.command("set")
@click.argument(
    "assignments", nargs=-1, required=True, metavar="CU.PARAM=VALUE...", shell_complete=choices.PARAMETERS
)
@acting
def set_(pipeline: "Pipeline", assignments: Sequence[str]) -> None:
    """Write live values: all, or if one is wrong, none.

    This is the only command that closes a loop:  milk-pipes set mfilt.loopON=on
    """
    from milk_pipes.operate.decide.assignments import as_typed  # it loads all that `set` needs

    pipeline.set(as_typed(assignments))


@click.command()
@pipeline_option
@json_option
def diff(where: str, as_json: bool) -> None:
    """Show the live values that are not as configured."""
    changes = milk_pipes.Pipeline(where).diff()
    if as_json:
        print_json({"changes": changes})
        return
    rows = [(key, toml_text(configured), toml_text(live)) for key, configured, live in changes]
    print_table(("PARAMETER", "CONFIGURED", "LIVE"), rows, "no difference")


@click.command()
@click.argument("name", required=False)
@click.option("--keep", is_flag=True, help="Also record them as overrides, for every later deploy.")
@click.option("--list", "listing", is_flag=True, help="List the snapshots, and take none.")
@pipeline_option
@json_option
def snapshot(name: str | None, keep: bool, listing: bool, where: str, as_json: bool) -> None:
    """Save the tuned values, under NAME or the date."""
    pipeline = milk_pipes.Pipeline(where, listener=Printer(as_json))
    if listing:
        _list_snapshots(pipeline, as_json)
        return
    taken = pipeline.snapshot(name, keep=keep)
    if as_json:
        print_json(taken)


def _list_snapshots(pipeline: "Pipeline", as_json: bool) -> None:
    found = pipeline.snapshots()
    if as_json:
        print_json({"snapshots": found})
        return
    if not found:
        click.echo("no snapshot")
        return
    rows = []
    for each in found:
        values = " ".join(f"{key}={toml_text(value)}" for key, value in each.values.items())
        rows.append((each.name, ", ".join(each.links) or "-", each.reason, values))
    heading, *lines = table([("NAME", "LINKAGE", "TAKEN", "VALUES"), *rows]).split("\n")
    click.echo(heading)
    for line in lines:
        click.echo(line[: width()])


@click.command()
@click.argument("name", shell_complete=choices.SNAPSHOTS)
@acting
def restore(pipeline: "Pipeline", name: str) -> None:
    """Bring a snapshot back; `last` is the newest.

    It never turns a switch on, and is refused under other linkages than it was taken under.
    """
    pipeline.restore(name)


COMMANDS = (get, set_, diff, snapshot, restore)
