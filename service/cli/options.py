"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ModelFolder = Annotated[Path, typer.Argument(metavar="DIR", help="A model folder.", readable=False)]
Data = Annotated[
    str, typer.Argument(metavar="DATA", help="A folder of images or of class folders, a manifest, or a ZIP of one.")
]
Normal = Annotated[
    list[str] | None, typer.Option("--normal", metavar="NAME", help="A further folder or label that is good.")
]
AllNormal = Annotated[bool, typer.Option("--all-normal", help="Take every image as good.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Preset = Annotated[str | None, typer.Option(help="fast, accurate, edge or paper.", show_default="fast")]
ConfigFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Settings in YAML, JSON or TOML.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One setting; may be repeated.")
]
Seed = Annotated[int | None, typer.Option(help="The same seed gives the same model.", show_default="0")]
