"""What the two programs share: their options, their exit codes, and shell completion."""

import gc
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeVar

import click

from milk_config import ConfigError, MilkPipesError
from milk_pipes import __version__
from milk_pipes.cli.terminal import say, wrapped

F = TypeVar("F", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Print what would be done, and do none of it.")
unset_option = click.option("--unset", multiple=True, metavar="KEY", help="Drop a recorded override.")
FOLDER = click.Path(file_okay=False)
# Python's own 700 would collect again and again during imports, which make no garbage.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


class CommandGroup(click.Group):
    """Lists its commands in the order of their use, and turns errors into messages."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (KeyboardInterrupt, click.Abort) as interrupt:
            by_what = f" by {interrupt}" if str(interrupt) else ""
            _leave(130, f"Interrupted{by_what}. The same command can be run again.")
        except (BrokenPipeError, click.ClickException, click.exceptions.Exit):
            raise
        except Exception as error:
            if ctx.params["errstack"]:
                raise
            _leave(1, wrapped(f"Error: {_message(error)}", "    "))


def _message(error: Exception) -> str:
    if isinstance(error, ConfigError) and len(error.problems) > 1:
        return "\n".join([f"{len(error.problems)} problems", *map(str, error.problems)])
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MilkPipesError | OSError | UnicodeError):
        return str(error)
    return f"a fault in milk-pipes: {error!r}; --errstack before the command shows where"


def _leave(status: int, message: str) -> NoReturn:
    say(message, err=True)
    raise click.exceptions.Exit(status)


def program(name: str, cls: type[CommandGroup] = CommandGroup) -> Callable[[Callable[..., Any]], click.Group]:
    def decorate(function: Callable[..., Any]) -> click.Group:
        function = click.option("--errstack", is_flag=True, help="Show the traceback of an error.")(function)
        function = click.version_option(__version__, prog_name=name)(function)
        return click.group(name, cls=cls, context_settings={"help_option_names": ["-h", "--help"]})(function)

    return decorate


def add_completion(group: click.Group) -> None:
    @group.command()
    @click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
    def completion(shell: str) -> None:
        """Print the shell completion script.

        \b
        bash, zsh:  eval "$(PROGRAM completion bash)"    in ~/.bashrc; zsh likewise
        fish:       PROGRAM completion fish | source     in config.fish
        """
        from click.shell_completion import get_completion_class  # only completion pays for it

        name = str(group.name)
        completer = get_completion_class(shell)
        assert completer
        click.echo(completer(group, {}, name, f"_{name.replace('-', '_').upper()}_COMPLETE").source())

    completion.help = str(completion.help).replace("PROGRAM", str(group.name))


def completing(names: Callable[[click.Context], Iterable[str]]) -> Callable[..., list[str]]:
    """A completer that offers `names`, or nothing when they cannot be had."""

    def complete(ctx: click.Context, _: object, begun: str) -> list[str]:
        try:
            return [name for name in names(ctx) if name.startswith(begun)]
        except (MilkPipesError, OSError):
            return []

    return complete


def run(group: click.Group) -> NoReturn:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        group(prog_name=group.name)
    finally:
        gc.freeze()  # the process is ending, so a last collection would be wasted
    sys.exit(0)
