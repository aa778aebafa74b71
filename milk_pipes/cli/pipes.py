"""milk-pipes: the live pipeline."""

import signal
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import click

import milk_pipes
from milk_config import MilkPipesError
from milk_config.errors import suggest
from milk_pipes.cli import choices, lifecycle, status, tuning
from milk_pipes.cli.choices import pipeline_option
from milk_pipes.cli.printer import printing
from milk_pipes.cli.program import CommandGroup, add_completion, json_option, program, run
from milk_pipes.engine.choice import MILK, chosen_engine
from milk_pipes.system.interruptions import bear_with

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


def _plan_command(name: str, group: click.Context) -> click.Command:
    def unknown(plans: Iterable[str]) -> click.UsageError:
        hint = suggest(name, [*cli.commands, *plans])
        return click.UsageError(f"there is no command or plan {name!r}{hint}", group)

    @click.command(name, help=f"Run the plan {name}. CU narrows the steps that name no unit.")
    @click.argument("units", nargs=-1, metavar="[CU]...", shell_complete=choices.UNITS)
    @pipeline_option
    @json_option
    def command(units: Sequence[str], where: str, as_json: bool) -> None:
        try:
            pipeline = milk_pipes.Pipeline(where)
        except MilkPipesError:
            if where == ".":
                raise unknown(()) from None
            raise
        plans = pipeline.plans()
        if name not in plans:
            raise unknown(plans)
        with printing(as_json) as printer:
            pipeline.listener = printer
            pipeline.run_plan(name, *units)

    return command


class _WithPlans(CommandGroup):
    """A name that is no command may be one of the pipeline's plans."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args[:1] in (["-p"], ["--pipeline"]) and not ctx.resilient_parsing:
            ctx.fail(f"{args[0]} goes after the command")
        return super().parse_args(ctx, args)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands or cmd_name.startswith("-"):
            return self.commands.get(cmd_name)
        return _plan_command(cmd_name, ctx)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem  # only completion pays for it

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
              milk-pipes open             makes safe, at any time
              milk-pipes teardown         saves the tuning

    A pipeline's own plans run as commands too; `plans` lists them.
    """
    only_looks = click.get_current_context().invoked_subcommand in [each.name for each in status.COMMANDS]
    if not only_looks and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, bear_with)  # a lost terminal must not cut a change short
    with suppress(MilkPipesError):  # the command reports it
        if chosen_engine() == MILK:
            from milk_pipes.engine.bridge import fork_early  # only the milk engine pays for it

            fork_early()


for _command in (*lifecycle.COMMANDS, *status.COMMANDS, *tuning.COMMANDS):
    cli.add_command(_command)
add_completion(cli)


def main() -> None:
    run(cli)
