"""`dlmsvdd convert`."""

from pathlib import Path
from typing import Annotated

import typer

from dlmsvdd.service.cli.display import say
from dlmsvdd.service.cli.options import ModelFolder


def convert(
    folder: ModelFolder,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to save it; DIR itself replaces it.")],
) -> None:
    """Add ONNX graphs to a model from an earlier release, so that it scores without torch and in dlmsvdd-edge."""
    from dlmsvdd.model.io.folder import check_destination
    from dlmsvdd.model.io.saved import load_model, save_model
    from dlmsvdd.model.io.torch_networks import as_graphs

    check_destination(out)
    save_model(as_graphs(load_model(folder, "cpu"), strict=True), out)
    say(f"Saved the model in {out}.")
