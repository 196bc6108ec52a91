"""`dlmsvdd models`."""

from pathlib import Path
from typing import Annotated

import typer

from dlmsvdd.service.cli.options import ModelFolder
from dlmsvdd.service.cli.remote.group import Snapshot, connect, new_group, show

app = new_group("Promote, roll back, import and export a service's models.")

Name = Annotated[str, typer.Argument(metavar="MODEL")]
Version = Annotated[int, typer.Argument(metavar="VERSION")]


@app.command("list")
def list_models(context: typer.Context) -> None:
    """List each model's aliases and latest version."""
    show(connect(context).models())


@app.command("show")
def show_model(context: typer.Context, name: Name, version: Annotated[int | None, typer.Argument()] = None) -> None:
    """Show a model's aliases, gate and versions, or one version in full."""
    client = connect(context)
    show(client.model(name) if version is None else client.version(name, version))


@app.command()
def promote(context: typer.Context, name: Name, version: Version, alias: str = "production") -> None:
    """Point an alias at a version."""
    show(connect(context).promote(name, version, alias))


@app.command()
def rollback(context: typer.Context, name: Name, alias: str = "production") -> None:
    """Move an alias back to where it was before."""
    show(connect(context).rollback(name, alias))


@app.command()
def history(context: typer.Context, name: Name) -> None:
    """List each move of an alias, and the key that made it."""
    show(connect(context).history(name))


@app.command()
def gate(
    context: typer.Context,
    name: Name,
    dataset: Annotated[str, typer.Argument(metavar="DATASET", help="The id of good and defective images.")],
    snapshot: Snapshot = None,
    tolerance: Annotated[float, typer.Option(help="How far AUROC may fall, as a fraction.")] = 0,
) -> None:
    """Refuse promotions that do worse on a dataset."""
    show(connect(context).set_gate(name, dataset, snapshot=snapshot, tolerance=tolerance))


@app.command()
def ungate(context: typer.Context, name: Name) -> None:
    """Remove the gate."""
    connect(context).delete_gate(name)


@app.command()
def unalias(context: typer.Context, name: Name, alias: Annotated[str, typer.Argument(metavar="ALIAS")]) -> None:
    """Delete an alias."""
    connect(context).delete_alias(name, alias)


@app.command("import")
def import_model(context: typer.Context, name: Name, folder: ModelFolder) -> None:
    """Register a model folder as the next version."""
    show(connect(context).import_model(name, folder))


@app.command("export")
def export_model(
    context: typer.Context, name: Name, version: Version, out: Annotated[Path, typer.Option(metavar="DIR")]
) -> None:
    """Write a version as a model folder."""
    connect(context).export_model(name, version, out)


@app.command()
def delete(context: typer.Context, name: Name, version: Version) -> None:
    """Delete a version that no alias points at."""
    connect(context).delete_version(name, version)


@app.command()
def cleanup(context: typer.Context) -> None:
    """Delete stored files that nothing refers to."""
    show(connect(context).clean_up())
