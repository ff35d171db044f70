"""Options that several aggregate commands share."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from chary.core.errors import InputError

if TYPE_CHECKING:
    from chary.aggregate.planning.tolerance import Adversary


class CoordinatorKind(StrEnum):
    LYING = "lying"
    CURIOUS = "curious"

    @property
    def adversary(self) -> "Adversary":
        return "lying" if self is CoordinatorKind.LYING else "curious"


COORDINATOR_HELP = "lying: it may deviate at will. curious: it follows the protocol."
Bounds = Annotated[
    list[str] | None,
    typer.Option(
        "--bound",
        metavar="[TENSOR=]B",
        help="The largest change in a value. Repeat it for single tensors.",
    ),
]
Clip = Annotated[
    bool, typer.Option("--clip", help="Clip values past the bound, instead of failing.")
]
Neighbours = Annotated[int | None, typer.Option(help="Neighbours per client. Derived by default.")]
Threshold = Annotated[int | None, typer.Option(help="Shares that rebuild a secret. Derived too.")]
Precision = Annotated[
    float | None, typer.Option(help="The largest rounding error. By default bound / 2^22.")
]


def parse_bounds(items: list[str] | None) -> dict[str, float]:
    bounds = {}
    for item in items or []:
        name, _, number = item.rpartition("=")
        try:
            bounds[name or "*"] = float(number)
        except ValueError:
            raise InputError(f"Write --bound as 8 or as TENSOR=8, not as {item!r}.") from None
    return bounds
