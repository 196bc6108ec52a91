"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

ModelFolder = Annotated[Path, typer.Argument(metavar="DIR", help="A model folder.", readable=False)]
Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA", help="A folder of images, class folders or annotations, a manifest, or a ZIP of one."
    ),
]
Normal = Annotated[
    list[str] | None, typer.Option("--normal", metavar="NAME", help="A further folder or label that is good.")
]
Anomalous = Annotated[
    list[str] | None, typer.Option("--anomalous", metavar="NAME", help="A folder or label that holds defects.")
]
Skip = Annotated[list[str] | None, typer.Option("--skip", metavar="NAME", help="A folder or label to leave out.")]
AllNormal = Annotated[bool, typer.Option("--all-normal", help="Take every image as good.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Preset = Annotated[str | None, typer.Option(help="accurate, fast, edge or paper.", show_default="accurate")]
ConfigFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Settings in YAML, JSON or TOML.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One setting; may be repeated.")
]
Seed = Annotated[int | None, typer.Option(help="The same seed gives the same model.", show_default="0")]


def label_options(normal: Normal, all_normal: bool, anomalous: Anomalous, skip: Skip) -> dict[str, Any]:
    """The options as the library takes them."""
    return {"normal": normal or (), "all_normal": all_normal, "anomalous": anomalous or (), "skip": skip or ()}
