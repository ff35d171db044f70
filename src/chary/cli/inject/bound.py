"""`chary inject bound`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from chary.cli.common import JsonFlag, emit, reads_tables
from chary.cli.inject import options
from chary.core.files import refuse_overwriting

if TYPE_CHECKING:
    from chary.inject import Point


class Attack(StrEnum):
    UNIFORM = "uniform"
    MIMIC = "mimic"
    UNRESTRICTED = "unrestricted"


@reads_tables
def bound(
    table: options.OptionalTable = None,
    column: options.OptionalColumn = None,
    records: options.Records = None,
    genuine: options.Genuine = None,
    epsilon: options.Epsilon = None,
    lookalike: options.Lookalike = False,
    categories: options.CategoryCount = None,
    span: options.Span = None,
    features: Annotated[
        int | None, typer.Option(help="For this many slopes from -1 to 1, on standard features.")
    ] = None,
    noise: Annotated[
        float | None, typer.Option(help="The genuine records' standard deviation.  [default: 1]")
    ] = None,
    attack: Annotated[
        Attack, typer.Option(help="The learner knows uniform decoys, and is blind to the others.")
    ] = Attack.UNIFORM,
    header: options.Header = None,
    plot: options.Plot = None,
    report: options.Page = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the error that no estimator can beat, beside that of Chary's own.

    The problem is a yes-or-no share, unless --categories, --range or --features names another.
    """
    from chary import inject

    refuse_overwriting([table], [plot, report])
    found = inject.bound(
        options.find_sizes(table, column, header, categories, span),
        records=records,
        genuine=genuine,
        epsilon=epsilon,
        lookalike=lookalike,
        features=features,
        noise=noise,
        attack=attack.value,
    )
    described = options.described(found, plot, report)
    result = _fields(found.point) | {"attack": attack.value, "notes": found.notes}
    result["squared_error_bounds"] = found.point.bound
    result["scheme"] = found.scheme and found.scheme.name
    if plot or report:
        result["curve"] = [_fields(point) for curve in found.curves for point in curve]
    emit(result, [*described.summary, *described.cautions], as_json)


def _fields(point: "Point") -> dict[str, object]:
    fields: dict[str, object] = {"records": point.records, "genuine": point.genuine}
    return fields | {"lower_bound": point.bound.rmse, "simulated": point.simulated}
