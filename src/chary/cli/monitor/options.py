"""Arguments that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Method(StrEnum):
    DEFAULT = "default"
    PRADA = "prada"
    EXTRACTION = "extraction"
    VARDETECT = "vardetect"


class Predicts(StrEnum):
    LABELS = "labels"
    PROBABILITIES = "probabilities"
    VALUES = "values"


Log = Annotated[Path, typer.Argument(help="JSON Lines, CSV, TSV, xlsx or npz; one query a row.")]
FalseAlarm = Annotated[
    float, typer.Option(help="The chance that an honest client is ever flagged.")
]
ClientField = Annotated[
    str | None, typer.Option("--client", help="The field with the client's id, if not a usual one.")
]
Features = Annotated[str, typer.Option(help="The model's input fields, separated by commas.")]
Ignore = Annotated[str, typer.Option(help="Fields that are no inputs, separated by commas.")]
PredictsOption = Annotated[
    Predicts | None, typer.Option(help="What the predictions are, if the guess is wrong.")
]
