"""milk-pipes: the live pipeline."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

import milk_pipes
from milk_config import MilkPipesError
from milk_config.errors import suggest
from milk_config.layout import is_confdir, is_rootdir
from milk_config.tree import toml_text
from milk_pipes.cli import choices, screens
from milk_pipes.cli.choices import pipeline_option
from milk_pipes.cli.program import FOLDER, Program, add_completion, dry_run_option, json_option, program, run
from milk_pipes.cli.terminal import Printer, json_text, print_json, say, table, wrapped

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from milk_pipes import Pipeline


def acting(function: Callable[..., None]) -> Callable[..., None]:
    """A command that is given its pipeline, and prints what it does as it goes."""

    @pipeline_option
    @json_option
    @wraps(function)
    def command(where: str, as_json: bool, **options: Any) -> None:
        printer = Printer(as_json)
        function(milk_pipes.Pipeline(where, listener=printer), **options)
        printer.finish(options.get("dry_run", False))

    return command


def _unknown(name: str, plans: Iterable[str]) -> str:
    return f"there is no command or plan {name!r}{suggest(name, [*cli.commands, *plans])}"


def _plan_command(name: str) -> click.Command:
    @click.command(name, help=f"Run the plan {name}.")
    @pipeline_option
    @json_option
    def command(where: str, as_json: bool) -> None:
        printer = Printer(as_json)
        try:
            pipeline = milk_pipes.Pipeline(where, listener=printer)
        except MilkPipesError:
            if where == ".":
                raise click.UsageError(_unknown(name, ())) from None
            raise
        if name not in (plans := pipeline.plans()):
            raise click.UsageError(_unknown(name, plans))
        pipeline.run_plan(name)
        printer.finish()

    return command


class _WithPlans(Program):
    """A name that is no command may be one of the pipeline's plans."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands or cmd_name.startswith("-"):
            return self.commands.get(cmd_name)
        return _plan_command(cmd_name)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        plans = [name for name in choices.PLANS(ctx, None, incomplete) if name not in self.commands]
        return [*super().shell_complete(ctx, incomplete), *map(CompletionItem, plans)]


@program("milk-pipes", _WithPlans)
def cli(errstack: bool) -> None:
    """Run a milk pipeline, tune it, and tear it down.

    \b
    A night:  milk-pipes up myloop-conf --link hardware
              cd myloop-rootdir           (or give each command -p myloop)
              milk-pipes restore last     the tuning of the night before
              milk-pipes set mfilt.loopON=on
              milk-pipes state
              milk-pipes teardown         saves the tuning

    A pipeline's own plans run as commands too; `plans` lists them.
    """


@cli.command()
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
    printer, where = Printer(as_json), confdir or where
    if is_confdir(where) or (confdir and not is_rootdir(where)):
        pipeline = milk_pipes.Pipeline.up_from(where, mode, listener=printer)
    else:
        (pipeline := milk_pipes.Pipeline(where, listener=printer)).up(mode)
    printer.finish()
    if not as_json:
        say(f"{pipeline.name} is up; `milk-pipes state -p {pipeline.name}` shows it")


@cli.command()
@dry_run_option
@acting
def deploy(pipeline: "Pipeline", dry_run: bool) -> None:
    """Check, create each FPS, load data, start conf.

    A second deploy finishes what is missing, and changes nothing else.
    """
    pipeline.deploy(dry_run=dry_run)


@cli.command()
@click.argument("mode", required=False, shell_complete=choices.MODES)
@pipeline_option
@json_option
def link(mode: str | None, where: str, as_json: bool) -> None:
    """Apply a linkage and its values, or list them.

    It replaces any applied linkage that shares a local name with it. Run `runstop` first.
    """
    printer = Printer(as_json)
    pipeline = milk_pipes.Pipeline(where, listener=printer)
    if mode:
        pipeline.link(mode)
        return printer.finish()
    applied, linkages = pipeline.linkages(), pipeline.config.systemlinkage
    if as_json:
        return print_json(
            {"linkages": {m: {"applied": applied[m], "links": dict(linkages[m])} for m in applied}}
        )
    for name, is_applied in applied.items():
        click.echo(f"{name}{' (applied)' * is_applied}")
        click.echo("".join(f"  {local} -> {remote}\n" for local, remote in linkages[name].items()), nl=False)
    return None if applied else click.echo("no linkage is configured")


@cli.command()
@click.argument("mode", metavar="MODE|all", shell_complete=choices.MODES_OR_ALL)
@acting
def unlink(pipeline: "Pipeline", mode: str) -> None:
    """Remove a linkage; our own streams come back."""
    pipeline.unlink(mode)


@cli.command()
@click.argument("units", nargs=-1, metavar="[CU]...", shell_complete=choices.UNITS)
@acting
def runstart(pipeline: "Pipeline", units: Sequence[str]) -> None:
    """Start these units, or those that start by default.

    A unit that is started again has its switches, such as loopON, put back as configured.
    """
    pipeline.runstart(*units)


@cli.command()
@click.argument("units", nargs=-1, metavar="[CU]...", shell_complete=choices.UNITS)
@acting
def runstop(pipeline: "Pipeline", units: Sequence[str]) -> None:
    """Stop these units, or all. Tuned values stay."""
    pipeline.runstop(*units)


@cli.command()
@click.option("--watch", is_flag=True, help="Refresh until Ctrl-C.")
@click.option("--rates/--no-rates", default=True, help="Measuring frame rates takes half a second.")
@pipeline_option
@json_option
def state(watch: bool, rates: bool, where: str, as_json: bool) -> None:
    """Is it working? Units, streams, rates and drift."""
    pipeline = milk_pipes.Pipeline(where)

    def text() -> str:
        found = pipeline.state(rates=rates)
        return json_text(found.to_dict(), one_line=watch) if as_json else screens.state_text(found)

    screens.watch(text, redraw=not as_json) if watch else click.echo(text())


@cli.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List every pipeline deployed on this machine."""
    found = milk_pipes.deployed_pipelines()
    if as_json:
        return print_json({"pipelines": found})
    rows = [["?" if cell is None else str(cell) for cell in deployed] for deployed in found]
    heading = ("NAME", "STATE", "LOOP", "ENGINE", "USER", "ROOTDIR")
    return click.echo(table([heading, *rows]) if rows else "no pipeline is deployed")


@cli.command()
@click.argument("unit", metavar="CU", shell_complete=choices.UNITS)
@click.option("-f", "--follow", is_flag=True, help="Keep printing, until Ctrl-C.")
@click.option("--conf", is_flag=True, help="The conf process's output, not the run's.")
@pipeline_option
@json_option
def logs(unit: str, follow: bool, conf: bool, where: str, as_json: bool) -> None:
    """Print a unit's output, also after a teardown."""
    if follow and as_json:
        raise click.UsageError("give --follow or --json, not both")
    lines = milk_pipes.Pipeline(where, listener=Printer()).logs(unit, conf=conf, follow=follow)
    if as_json:
        return print_json({"unit": unit, "lines": list(lines)})
    for line in lines:
        print(line, flush=follow)
    return None


@cli.command()
@click.argument("unit", metavar="CU", shell_complete=choices.UNITS)
@pipeline_option
def attach(unit: str, where: str) -> None:
    """Open a unit's tmux session; Ctrl-B D leaves it.

    Ctrl-C in its `run` window stops the unit.
    """
    argv = milk_pipes.Pipeline(where).attach_command(unit)
    if not sys.stdin.isatty():
        raise MilkPipesError(f"attach needs a terminal; `milk-pipes logs {unit}` prints its output")
    os.execvp(argv[0], argv)


@cli.command()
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


@cli.command("set")
@click.argument(
    "assignments", nargs=-1, required=True, metavar="CU.PARAM=VALUE...", shell_complete=choices.PARAMETERS
)
@acting
def set_(pipeline: "Pipeline", assignments: Sequence[str]) -> None:
    """Write live values: all, or if one is wrong, none.

    This is the only command that closes a loop:  milk-pipes set mfilt.loopON=on
    """
    from milk_config.overrides import split_assignment
    from milk_pipes.operate.tuning import Typed

    pipeline.set({key: Typed(text) for key, text in map(split_assignment, assignments)})


@cli.command()
@pipeline_option
@json_option
def diff(where: str, as_json: bool) -> None:
    """Show the live values that are not as configured."""
    changes = milk_pipes.Pipeline(where).diff()
    if as_json:
        return print_json({"changes": changes})
    rows = [(key, toml_text(configured), toml_text(live)) for key, configured, live in changes]
    return click.echo(table([("PARAMETER", "CONFIGURED", "LIVE"), *rows]) if rows else "no difference")


@cli.command()
@click.argument("name", required=False)
@click.option("--keep", is_flag=True, help="Also record them as overrides, for every later deploy.")
@click.option("--list", "listing", is_flag=True, help="List the snapshots, and take none.")
@pipeline_option
@json_option
def snapshot(name: str | None, keep: bool, listing: bool, where: str, as_json: bool) -> None:
    """Save the tuned values, under NAME or the date."""
    pipeline = milk_pipes.Pipeline(where, listener=Printer(as_json))
    found = pipeline.snapshots() if listing else [pipeline.snapshot(name, keep=keep)]
    if as_json:
        print_json({"snapshots": found} if listing else found[0])
    elif listing:
        rows = [(s.name, f"{s.time:%F %T}", ", ".join(s.links) or "-", str(len(s.values))) for s in found]
        click.echo(table([("NAME", "TIME (UTC)", "LINKAGE", "VALUES"), *rows]) if rows else "no snapshot")


@cli.command()
@click.argument("name", shell_complete=choices.SNAPSHOTS)
@acting
def restore(pipeline: "Pipeline", name: str) -> None:
    """Bring a snapshot back; `last` is the newest.

    It never turns a switch on, and is refused under other linkages than it was taken under.
    """
    pipeline.restore(name)


@cli.command()
@dry_run_option
@click.option("--restart", is_flag=True, help="Stop and start the units that the edits require.")
@acting
def apply(pipeline: "Pipeline", dry_run: bool, restart: bool) -> None:
    """Bring confdir edits in, with the least change.

    If a running unit would have to stop, nothing at all changes without --restart.
    """
    pipeline.apply(dry_run=dry_run, restart=restart)


@cli.command()
@click.option("--format", "form", type=click.Choice(["text", "mermaid", "dot"]), default="text")
@pipeline_option
@json_option
def graph(form: str, where: str, as_json: bool) -> None:
    """Draw the data flow. -p may name a confdir."""
    found = milk_pipes.graph(where) if is_confdir(where) else milk_pipes.Pipeline(where).graph()
    print_json(found.to_dict()) if as_json else click.echo(found.render(form))


@cli.command()
@pipeline_option
@json_option
def plans(where: str, as_json: bool) -> None:
    """List the plans; `milk-pipes PLAN` runs one."""
    found = {
        name: {**plan._asdict(), "steps": list(map(str, plan.steps))}
        for name, plan in milk_pipes.Pipeline(where).plans().items()
    }
    if as_json:
        return print_json({"plans": found})
    for name, plan in found.items():
        click.echo(f"{name}  (accepts {plan['accepts']}; on failure, {plan['on_failure']})")
        click.echo(wrapped(f"  {', '.join(plan['steps'])}"))
    return None


@cli.command()
@click.option("--streams", is_flag=True, help="Delete the pipeline's own streams too.")
@acting
def teardown(pipeline: "Pipeline", streams: bool) -> None:
    """Go back to cold, from any state.

    Tuned values go to a snapshot. The rootdir and its logs stay.
    """
    pipeline.teardown(streams=streams)


@cli.command()
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@acting
def nuke(pipeline: "Pipeline", yes: bool) -> None:
    """Tear down, then delete the streams and the rootdir.

    The logs and the snapshots go with it.
    """
    if not yes:
        say(
            f"This deletes {pipeline.rootdir}, with its snapshots and logs.\nType {pipeline.name} to go on:",
            err=True,
        )
        if sys.stdin.readline().strip() != pipeline.name:
            raise MilkPipesError("that is not its name, so nothing was changed; --yes does not ask")
    pipeline.nuke()


add_completion(cli)


def main() -> None:
    run(cli)
