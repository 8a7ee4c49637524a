"""Command-line options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Precision = Annotated[str, typer.Option(help="auto, float32, bfloat16 or float16.")]
Unet = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The lung U-net's weights, if the study asks for it."),
]
Weights = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Read BACKBONE.safetensors from here, not from Hugging Face."),
]
