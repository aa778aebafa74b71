"""milk-pipeinit: confdirs and rootdirs."""

from collections.abc import Iterable, Sequence
from typing import Any

import click

import milk_config
import milk_pipes
from milk_config.tree import toml_text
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
from milk_pipes.cli.terminal import Printer, print_json, table, wrapped

set_option = click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Override a dotted key; may be repeated."
)


def _overrides(directory: str, assignments: Sequence[str]) -> dict[str, Any]:
    return milk_config.parse_overrides(directory, assignments) if assignments else {}


def _keys(ctx: click.Context) -> Iterable[str]:
    return milk_config.confresolve(ctx.params.get("directory") or ".").values()


def _hooks(ctx: click.Context) -> Iterable[str]:
    return [
        hook.id for hook in milk_config.confresolve(ctx.params.get("confdir") or [*ctx.args, "."][0]).hooks
    ]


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
        return print_json({"folders": found})
    rows = [
        (f.path.name, f.kind, f.name or "?", "?" if f.problem else str(f.loop_number), f.problem or "")
        for f in found
    ]
    return click.echo(
        table([("FOLDER", "KIND", "NAME", "LOOP", ""), *rows]) if rows else "no confdir or rootdir"
    )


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
    print_json({kind: path}) if as_json else click.echo(path)


@cli.command()
@click.argument("directory", type=FOLDER)
@set_option
@json_option
def resolve(directory: str, assignments: Sequence[str], as_json: bool) -> None:
    """Print the resolved configuration as TOML."""
    config = milk_config.confresolve(directory, _overrides(directory, assignments))
    print_json(config.to_dict()) if as_json else click.echo(config.to_toml(), nl=False)


@cli.command()
@click.argument("directory", type=FOLDER)
@click.argument("key", required=False, shell_complete=completing(_keys))
@set_option
@json_option
def show(directory: str, key: str | None, assignments: Sequence[str], as_json: bool) -> None:
    """Say where each value, or KEY, came from."""
    origins = milk_config.confresolve(directory, _overrides(directory, assignments)).origins(key)
    if as_json:
        return print_json({"values": {name: vars(origin) for name, origin in origins.items()}})
    for name, origin in origins.items():
        place = f"{origin.file}:{origin.line}" if origin.line else origin.file
        notes = [
            place,
            origin.source if origin.source != "file" else "",
            origin.key if origin.key != name else "",
        ]
        source = f", from {toml_text(origin.written)}" if origin.references else ""
        click.echo(
            f"{name} = {toml_text(origin.value)}  "
            + click.style(f"# {' '.join(filter(None, notes))}{source}", dim=True)
        )
    return None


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
    printer = Printer(as_json)
    milk_pipes.consolidate(confdir, listener=printer, **options)
    printer.finish(options["dry_run"])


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
        return print_json(found.to_dict())
    rows = [(key, *found.artifacts[key]) for key in sorted({*found.source_changes, *found.local_changes})]
    click.echo(table([("ARTIFACT", "SOURCE", "LOCAL"), *rows]) if rows else f"no drift from {found.confdir}")
    _print_changes(found.changes)
    for problem in found.problems:
        Printer().warning(problem)
    return None


def _print_changes(changes: Iterable[Any]) -> None:
    for key, old, new, structural in changes:
        before, after = ("(absent)" if value is None else toml_text(value) for value in (old, new))
        click.echo(f"{key}: {before} -> {after}{'  (structural)' * structural}")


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
    else:
        _print_changes(done.changes)
        printer.finish()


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
