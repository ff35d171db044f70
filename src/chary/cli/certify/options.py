"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from chary.cli.common import comma_list
from chary.core.errors import InputError

if TYPE_CHECKING:
    from chary.certify import Noise


class Reveal(StrEnum):
    COUNTS = "counts"
    LABEL = "label"
    SCORES = "scores"


def listed(help: str) -> Any:
    return typer.Option(metavar="A,B,...", help=help, show_default=False)


ServiceFile = Annotated[Path, typer.Argument(help="A service, from `compile` or `train`.")]
Label = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column of classes.")]
Columns = Annotated[
    str | None, typer.Option(metavar="A,B,...", help="The columns of a file that has no header.")
]
Sigma = Annotated[
    str | None,
    typer.Option(
        metavar="SIZE",
        help="Gaussian noise in the data's own units: one number, or by column, as in \"age 5, "
        'hours 3". 8-bit pixels count from 0 to 1.',
    ),
]
HalfWidth = Annotated[
    float | None,
    typer.Option("--uniform", metavar="SIZE", help="Uniform noise within ±SIZE, for an L1 radius."),
]
Samples = Annotated[int, typer.Option(help="Noisy copies that vote. More allow a larger radius.")]
Alpha = Annotated[float, typer.Option(help="The chance that a certificate is wrong.")]
Revealed = Annotated[
    Reveal,
    typer.Option(
        help="What a reply shows: the votes of every class, of the winner alone, or the logits, "
        "which give the model away."
    ),
]
Agreement = Annotated[
    float | None,
    typer.Option(help="The share of decisions that must match exact counting. Less is faster."),
]
Radius = Annotated[float | None, typer.Option(help="Answer yes or no at this radius.")]
Regression = Annotated[
    bool, typer.Option("--regression", help="The model's output is a value, and not a logit.")
]
Threshold = Annotated[
    float | None,
    typer.Option(
        help="The probability above which the positive class wins. For a regressor, the value "
        "that divides its two classes."
    ),
]
Positive = Annotated[
    str | None, typer.Option(metavar="CLASS", help="Of two classes, the one that approves.")
]
Groups = Annotated[str, listed("Columns to break approvals and abstentions down by.")]
Token = Annotated[
    str | None,
    typer.Option(envvar="CHARY_TOKEN", show_envvar=True, help="The server's access token."),
]


def names(text: str | None) -> list[str] | None:
    return None if text is None else comma_list(text)


def stated_noise(sigma: str | None, half_width: float | None) -> "Noise | str | None":
    from chary.certify import Uniform

    if sigma is not None and half_width is not None:
        raise InputError("Give --sigma or --uniform, not both.")
    return sigma if half_width is None else Uniform(half_width)


def given(**options: object) -> dict[str, Any]:
    """The options that were set, so that the library's defaults hold for the rest."""
    return {name: value for name, value in options.items() if value is not None}


def check_outputs(
    inputs: list[Path | None], *outputs: Path | None, service: Path | None = None
) -> None:
    """Before any work: no output may be an input, another output, or a secret."""
    from chary.certify import EvaluationKeys  # noqa: F401 (a kind not yet loaded counts as secret)
    from chary.core import files
    from chary.core.stored import protect_secret

    files.refuse_overwriting(inputs, [service, *outputs])
    for output in filter(None, [service, *outputs]):
        protect_secret(output, unless="certify-service" if output == service else None)


def files_in(path: Path, ending: str) -> list[Path]:
    """A file, or the files of a folder."""
    found = sorted(path.glob(f"*{ending}")) if path.is_dir() else [path]
    if not found:
        raise InputError(f"The folder {path} holds no {ending} file.")
    return found
