"""`dlmsvdd export`."""

import warnings
from pathlib import Path
from typing import Annotated, Literal

import typer

from dlmsvdd.service.cli.display import remark, say
from dlmsvdd.service.cli.options import ModelFolder


def export(
    folder: ModelFolder,
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="The file to write.", readable=False)],
    dtype: Annotated[
        Literal["uint8", "uint16", "float32"] | None,
        typer.Option(help="Of the input pixels.", show_default="the deepest that it was trained on"),
    ] = None,
) -> None:
    """Write one ONNX file, from pixels to score and heat map, that needs neither torch nor this package."""
    from dlmsvdd.detector import Detector

    detector = Detector.load(folder, device="cpu")
    with warnings.catch_warnings(record=True) as caught:
        detector.export(out, dtype=dtype)
    say(f"Saved to {out}")
    for warning in caught:
        remark(f"Warning: {warning.message}")
