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
