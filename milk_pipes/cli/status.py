"""The commands that only look."""

import os

import click

import milk_pipes
from milk_config import MilkPipesError
from milk_config.layout import is_confdir
from milk_pipes.cli import choices
from milk_pipes.cli.choices import pipeline_option
from milk_pipes.cli.printer import Printer
from milk_pipes.cli.program import json_option
from milk_pipes.cli.terminal import json_text, print_json, print_table, wrapped


@click.command()
@click.option("--watch", is_flag=True, help="Refresh until Ctrl-C.")
@click.option("--rates/--no-rates", default=True, help="Measuring frame rates takes half a second.")
@pipeline_option
@json_option
def state(watch: bool, rates: bool, where: str, as_json: bool) -> None:
    """Is it working? Units, streams, rates and drift."""
    from milk_pipes.cli import screens  # it loads all that `state` needs

    pipeline = milk_pipes.Pipeline(where, listener=Printer())

    def text() -> str:
        found = pipeline.state(rates=rates)
        return json_text(found.to_dict(), one_line=watch) if as_json else screens.state_text(found)

    if watch:
        screens.watch(text, redraw=not as_json)
    else:
        click.echo(text())


@click.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List every pipeline deployed on this machine."""
    found = milk_pipes.deployed_pipelines()
    if as_json:
        print_json({"pipelines": found})
        return
    rows = [["?" if cell is None else str(cell) for cell in deployed] for deployed in found]
    print_table(("NAME", "STATE", "LOOP", "ENGINE", "USER", "ROOTDIR"), rows, "no pipeline is deployed")


@click.command()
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
        print_json({"unit": unit, "lines": list(lines)})
        return
    for line in lines:
        print(line, flush=follow)


@click.command()
@click.argument("unit", metavar="CU", shell_complete=choices.UNITS)
@pipeline_option
def attach(unit: str, where: str) -> None:
    """Open a unit's tmux session; Ctrl-B D leaves it.

    Ctrl-C in its `run` window stops the unit.
    """
    argv = milk_pipes.Pipeline(where).attach_command(unit)
    if not os.isatty(0):
        raise MilkPipesError(f"attach needs a terminal; `milk-pipes logs {unit}` prints its output")
    os.execvp(argv[0], argv)


@click.command()
@click.option("--format", "form", type=click.Choice(["text", "mermaid", "dot"]), default="text")
@pipeline_option
@json_option
def graph(form: str, where: str, as_json: bool) -> None:
    """Draw the data flow. -p may name a confdir."""
    found = milk_pipes.graph(where) if is_confdir(where) else milk_pipes.Pipeline(where).graph()
    click.echo(json_text(found.to_dict()) if as_json else found.render(form))


@click.command()
@pipeline_option
@json_option
def plans(where: str, as_json: bool) -> None:
    """List the plans; `milk-pipes PLAN` runs one."""
    found = {
        name: {**plan._asdict(), "steps": list(map(str, plan.steps))}
        for name, plan in milk_pipes.Pipeline(where).plans().items()
    }
    if as_json:
        print_json({"plans": found})
        return
    for name, plan in found.items():
        click.echo(f"{name}  (accepts {plan['accepts']}; on failure, {plan['on_failure']})")
        click.echo(wrapped(f"  {', '.join(plan['steps'])}"))


COMMANDS = (state, list_, logs, attach, graph, plans)
