"""milk-pipeinit: confdirs and rootdirs."""

from collections.abc import Iterable, Sequence
from typing import Any

import click

import milk_config
import milk_pipes
from milk_config.tree import toml_text
from milk_pipes.cli.printer import Printer, printing
from milk_pipes.cli.program import (
    FOLDER,
    add_completion,
    completing,
    dry_run_option,
    json_option,
    program,
    run,
    unset_option,
)
from milk_pipes.cli.terminal import json_text, print_json, print_table, wrapped

set_option = click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Override a dotted key; may be repeated."
)


def _overrides(directory: str, assignments: Sequence[str]) -> dict[str, Any]:
    return milk_config.parse_overrides(directory, assignments) if assignments else {}


def _keys(ctx: click.Context) -> Iterable[str]:
    return milk_config.confresolve(ctx.params.get("directory") or ".").values()


def _hooks(ctx: click.Context) -> Iterable[str]:
    confdir = ctx.params.get("confdir") or next(iter(ctx.args), ".")
    return [hook.id for hook in milk_config.confresolve(confdir).hooks]


@program("milk-pipeinit")
def cli(errstack: bool) -> None:
    """Prepare a pipeline's files; milk-pipes runs it.

    A confdir is the folder of TOML that you edit. `init` copies it, with the products of its hooks,
    into a rootdir, which is all that a live pipeline reads.
    """


@cli.command("list")
@click.argument("directory", default=".", type=FOLDER)
@json_option
def list_(directory: str, as_json: bool) -> None:
    """List the confdirs and rootdirs in a folder."""
    found = milk_pipes.list_folders(directory)
    if as_json:
        print_json({"folders": found})
        return
    rows = []
    for folder in found:
        loop = "?" if folder.problem else str(folder.loop_number)
        rows.append((folder.path.name, folder.kind, folder.name or "?", loop, folder.problem or ""))
    print_table(("FOLDER", "KIND", "NAME", "LOOP", ""), rows, "no confdir or rootdir")


@cli.command()
@click.argument("source", type=FOLDER)
@click.argument("parent", default=".", type=FOLDER)
@click.option("-u", "--update", is_flag=True, help="Copy over an existing confdir.")
@click.option("-d", "--delete", is_flag=True, help="Replace an existing confdir's conf files.")
@click.option("--example", is_flag=True, help="SOURCE names a bundled example.")
@click.option("--milk", is_flag=True, help="SOURCE names one of milk's, under $MILK_ROOT.")
@json_option
def clone(source: str, parent: str, as_json: bool, **options: bool) -> None:
    """Copy a confdir's conf files into PARENT.

    The bundled examples are pipelinebasic, calibrated, aoloop, aosim and large.
    """
    if options["example"] and options["milk"]:
        raise click.UsageError("give --example or --milk, not both")
    _print_path("confdir", milk_pipes.clone(source, parent, listener=Printer(), **options), as_json)


def _print_path(kind: str, path: object, as_json: bool) -> None:
    click.echo(json_text({kind: path}) if as_json else path)


@cli.command()
@click.argument("directory", type=FOLDER)
@set_option
@json_option
def resolve(directory: str, assignments: Sequence[str], as_json: bool) -> None:
    """Print the resolved configuration as TOML."""
    config = milk_config.confresolve(directory, _overrides(directory, assignments))
    if as_json:
        print_json(config.to_dict())
    else:
        click.echo(config.to_toml(), nl=False)


@cli.command()
@click.argument("directory", type=FOLDER)
@click.argument("key", required=False, shell_complete=completing(_keys))
@set_option
@json_option
def show(directory: str, key: str | None, assignments: Sequence[str], as_json: bool) -> None:
    """Say where each value, or KEY, came from."""
    origins = milk_config.confresolve(directory, _overrides(directory, assignments)).origins(key)
    if as_json:
        print_json({"values": {name: vars(origin) for name, origin in origins.items()}})
        return
    for name, origin in origins.items():
        comment = click.style(f"# {_where_from(name, origin)}", dim=True)
        click.echo(f"{name} = {toml_text(origin.value)}  {comment}")


def _where_from(name: str, origin: "milk_config.Origin") -> str:
    notes = []
    if origin.file:
        notes.append(f"{origin.file}:{origin.line}" if origin.line else origin.file)
    if origin.source != "file":
        notes.append(origin.source)
    if origin.key != name:
        notes.append(origin.key)
    substituted = f", from {toml_text(origin.written)}" if origin.references else ""
    return " ".join(notes) + substituted


@cli.command()
@click.argument("directory", type=FOLDER)
@click.option("--secrets", is_flag=True, help="Also try to read each secret.")
@json_option
def check(directory: str, secrets: bool, as_json: bool) -> None:
    """Find every mistake that can be known before deploy.

    Exits 1 on an error, and 0 on warnings alone.
    """
    found = milk_pipes.check(directory, secrets=secrets)
    if as_json:
        print_json(found.to_dict())
    else:
        for problem in found.warnings:
            Printer().warning(str(problem))
        for problem in found.unchecked:
            click.echo(wrapped(f"Not checked: {problem}"))
    if found.errors:
        raise milk_config.ConfigError(found.errors)
    if not as_json:
        click.echo("no errors")


@cli.command()
@click.argument("confdir", type=FOLDER)
@click.option(
    "--refetch", multiple=True, metavar="ID", shell_complete=completing(_hooks), help="Run this hook anyway."
)
@click.option("--refetch-all", is_flag=True, help="Run every hook anyway.")
@dry_run_option
@json_option
def consolidate(confdir: str, as_json: bool, **options: Any) -> None:
    """Run the pending hooks, saying why each is."""
    with printing(as_json, options["dry_run"]) as printer:
        milk_pipes.consolidate(confdir, listener=printer, **options)


@cli.command()
@click.argument("confdir", type=FOLDER)
@click.option("--parent", type=FOLDER, help="Where the rootdir goes; by default, beside the confdir.")
@set_option
@json_option
def init(confdir: str, parent: str | None, assignments: Sequence[str], as_json: bool) -> None:
    """Consolidate a confdir, and build its rootdir."""
    rootdir = milk_pipes.init(confdir, parent, _overrides(confdir, assignments), listener=Printer(as_json))
    _print_path("rootdir", rootdir, as_json)


@cli.command()
@click.argument("rootdir", type=FOLDER)
@json_option
def drift(rootdir: str, as_json: bool) -> None:
    """Show what changed since a rootdir was made.

    SOURCE is the file in the confdir, and LOCAL its copy in the rootdir.
    """
    found = milk_pipes.drift(rootdir)
    if as_json:
        print_json(found.to_dict())
        return
    rows = [(key, *found.artifacts[key]) for key in sorted({*found.source_changes, *found.local_changes})]
    print_table(("ARTIFACT", "SOURCE", "LOCAL"), rows, f"no drift from {found.confdir}")
    _print_changes(found.changes)
    for problem in found.problems:
        Printer().warning(problem)


def _print_changes(changes: Iterable[Any]) -> None:
    for key, old, new, structural in changes:
        before, after = ("(absent)" if value is None else toml_text(value) for value in (old, new))
        note = "  (structural)" if structural else ""
        click.echo(f"{key}: {before} -> {after}{note}")


@cli.command()
@click.argument("rootdir", type=FOLDER)
@click.option(
    "--artifact", "artifacts", multiple=True, metavar="KEY", help="Only this artifact, as drift names it."
)
@set_option
@unset_option
@click.option("--overwrite-local", is_flag=True, help="Replace hand edits in the rootdir, keeping a copy.")
@json_option
def resync(rootdir: str, assignments: Sequence[str], as_json: bool, **options: Any) -> None:
    """Bring a confdir's changes into its rootdir.

    Refused while a run process is active: `milk-pipes apply` is for a running pipeline.
    """
    printer = Printer(as_json)
    done = milk_pipes.resync(rootdir, overrides=_overrides(rootdir, assignments), listener=printer, **options)
    if as_json:
        print_json(done)
        return
    _print_changes(done.changes)
    if not printer.done:
        click.echo("nothing to do")


@cli.command()
@click.argument("rootdir", type=FOLDER)
@click.argument("parent", type=FOLDER)
@json_option
def export(rootdir: str, parent: str, as_json: bool) -> None:
    """Write a rootdir as a self-contained confdir."""
    _print_path("confdir", milk_pipes.export(rootdir, parent, listener=Printer()), as_json)


@cli.command()
@json_option
def schema(as_json: bool) -> None:
    """Print the JSON Schema of conf.toml, for editors."""
    print_json(milk_config.json_schema())


add_completion(cli)


def main() -> None:
    run(cli)
