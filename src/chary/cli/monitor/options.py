"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Log = Annotated[Path, typer.Argument(help="JSON Lines, CSV, TSV, xlsx or npz; one query a row.")]
ClientField = Annotated[
    str | None, typer.Option("--client", help="The field with the client's id, if not a usual one.")
]
Features = Annotated[str, typer.Option(help="The model's input fields, separated by commas.")]
Ignore = Annotated[str, typer.Option(help="Fields that are no inputs, separated by commas.")]
