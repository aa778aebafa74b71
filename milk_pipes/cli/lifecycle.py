"""The commands that bring a pipeline up, change it and take it down."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

import milk_pipes
from milk_config import MilkPipesError
from milk_config.layout import is_confdir, is_rootdir
from milk_pipes.cli import choices
from milk_pipes.cli.choices import acting, pipeline_option
from milk_pipes.cli.printer import printing
from milk_pipes.cli.program import FOLDER, dry_run_option, json_option, unset_option
from milk_pipes.cli.terminal import print_json, say

if TYPE_CHECKING:
    from milk_pipes import Pipeline


@click.command("open")
@click.argument("pipe", required=False)
@click.option("--all", "everything", is_flag=True, help="Every pipeline in this MILK_SHM_DIR.")
@pipeline_option
@json_option
def open_(pipe: str | None, everything: bool, where: str, as_json: bool) -> None:
    """Open the loop, at once, whatever else is going on.

    Turns every switch off, interrupts a running plan, and writes each safe frame. PIPE needs no -p here.
    """
    with printing(as_json) as printer:
        if everything:
            milk_pipes.open_all(listener=printer)
            return
        try:
            pipeline = milk_pipes.Pipeline(pipe or where, listener=printer)
        except MilkPipesError as error:
            raise MilkPipesError(
                f"{error}\nNo loop was opened; `milk-pipes open --all` opens every one"
            ) from None
        pipeline.open()


@click.command()
@click.argument("confdir", required=False, type=FOLDER)
@click.option("--link", "mode", metavar="MODE", shell_complete=choices.MODES, help="Apply this linkage.")
@pipeline_option
@json_option
def up(confdir: str | None, mode: str | None, where: str, as_json: bool) -> None:
    """Init if need be, deploy, link and start.

    What is already done is left as it is, so this also restarts whatever has died.
    """
    if confdir and where != ".":
        raise click.UsageError("give CONFDIR or -p, not both")
    where = confdir or where
    with printing(as_json) as printer:
        if is_confdir(where) or (confdir and not is_rootdir(where)):
            pipeline = milk_pipes.Pipeline.up_from(where, mode, listener=printer)
        else:
            pipeline = milk_pipes.Pipeline(where, listener=printer)
            pipeline.up(mode)
    if not as_json:
        say(f"{pipeline.name} is up; `milk-pipes state -p {pipeline.name}` shows it")
        if any(action.verb == "claim" for action in printer.done) and pipeline.snapshots():
            say(f"`milk-pipes restore last -p {pipeline.name}` brings back the saved tuning")


@click.command()
@dry_run_option
@acting
def deploy(pipeline: "Pipeline", dry_run: bool) -> None:
    """Check, create each FPS, load data, start conf.

    A second deploy finishes what is missing, and changes nothing else.
    """
    pipeline.deploy(dry_run=dry_run)


@click.command()
@click.argument("mode", required=False, shell_complete=choices.MODES)
@pipeline_option
@json_option
def link(mode: str | None, where: str, as_json: bool) -> None:
    """Apply a linkage and its values, or list them.

    It replaces any applied linkage that shares a local name with it. Run `runstop` first.
    """
    if mode:
        with printing(as_json) as printer:
            milk_pipes.Pipeline(where, listener=printer).link(mode)
    else:
        _list_linkages(milk_pipes.Pipeline(where), as_json)


def _list_linkages(pipeline: "Pipeline", as_json: bool) -> None:
    applied = pipeline.linkages()
    linkages = pipeline.config.systemlinkage
    if as_json:
        listing = {mode: {"applied": applied[mode], "links": dict(linkages[mode])} for mode in applied}
        print_json({"linkages": listing})
        return
    for mode, is_applied in applied.items():
        click.echo(f"{mode} (applied)" if is_applied else mode)
        for local, remote in linkages[mode].items():
            click.echo(f"  {local} -> {remote}")
    if not applied:
        click.echo("no linkage is configured")


@click.command()
@click.argument("mode", metavar="MODE|all", shell_complete=choices.MODES_OR_ALL)
@acting
def unlink(pipeline: "Pipeline", mode: str) -> None:
    """Remove a linkage; our own streams come back."""
    pipeline.unlink(mode)


@click.command()
@click.argument("units", nargs=-1, metavar="[CU]...", shell_complete=choices.UNITS)
@acting
def runstart(pipeline: "Pipeline", units: Sequence[str]) -> None:
    """Start these units, or those that start by default.

    Each loop that runs through one of them is opened first.
    """
    pipeline.runstart(*units)


@click.command()
@click.argument("units", nargs=-1, metavar="[CU]...", shell_complete=choices.UNITS)
@acting
def runstop(pipeline: "Pipeline", units: Sequence[str]) -> None:
    """Stop these units, or all. Tuned values stay.

    It first opens each loop that runs through one of them, and interrupts any other command.
    """
    pipeline.runstop(*units)


@click.command()
@click.argument("units", nargs=-1, required=True, metavar="CU...", shell_complete=choices.UNITS)
@acting
def restart(pipeline: "Pipeline", units: Sequence[str]) -> None:
    """Stop and start these units; the loop is left open.

    Any reader of a stream that one of them makes anew is restarted too.
    """
    pipeline.restart(*units)


@click.command()
@dry_run_option
@click.option("--restart", is_flag=True, help="Stop and start the units that the edits require.")
@unset_option
@acting
def apply(pipeline: "Pipeline", dry_run: bool, restart: bool, unset: Sequence[str]) -> None:
    """Bring confdir edits in, with the least change.

    If a running unit would have to stop, nothing at all changes without --restart.
    """
    pipeline.apply(dry_run=dry_run, restart=restart, unset=unset)


@click.command()
@click.option("--streams", is_flag=True, help="Delete the pipeline's own streams too.")
@acting
def teardown(pipeline: "Pipeline", streams: bool) -> None:
    """Go back to cold, from any state.

    Tuned values go to a snapshot. The rootdir and its logs stay.
    """
    pipeline.teardown(streams=streams)


@click.command()
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@acting
def nuke(pipeline: "Pipeline", yes: bool) -> None:
    """Tear down, then delete the streams and the rootdir.

    The logs and the snapshots go with it.
    """
    if not yes:
        say(f"This deletes {pipeline.rootdir}, with its snapshots and logs.", err=True)
        say(f"Type {pipeline.name} to go on:", err=True)
        if sys.stdin.readline().strip() != pipeline.name:
            raise MilkPipesError("that is not its name, so nothing was changed; --yes does not ask")
    pipeline.nuke()


COMMANDS = (open_, up, deploy, link, unlink, runstart, runstop, restart, apply, teardown, nuke)
