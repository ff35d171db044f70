"""`chary inject bound`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from chary.cli.common import JsonFlag, emit, reads_tables
from chary.cli.inject import options
from chary.cli.inject.sizes import Sizes, find_sizes
from chary.core.errors import InputError
from chary.core.files import refuse_overwriting

if TYPE_CHECKING:
    from chary.inject.bounds.curves import Point, Problem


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
    from dataclasses import asdict

    from chary.inject import error_curve
    from chary.inject.report import pictures

    refuse_overwriting([table], [plot, report])
    sizes = find_sizes(table, column, header, categories, span)
    records = sizes.rows if records is None else records
    genuine = sizes.genuine if genuine is None else genuine
    if records is None or genuine is None:
        raise InputError("Give the number of --records, and the --genuine share of them.")
    problem, subject = _problem(sizes, features, noise, attack)
    [point] = error_curve(problem, [(records, genuine)])
    lines = _summary(point, subject, attack)
    result: dict[str, object] = {"records": records, "genuine": genuine, "attack": attack.value}
    result |= {"lower_bound": point.bound.rmse, "simulated": point.simulated}
    result["squared_error_bounds"] = asdict(point.bound)

    if plot or report:
        shares = sorted({0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9, 1.0, genuine})
        counts = sorted({min(10**15, max(1, round(records * f))) for f in (0.1, 0.3, 1, 3, 10)})
        settings = [(records, share) for share in shares] + [(n, genuine) for n in counts]
        points = error_curve(problem, settings)
        picture = pictures.of_curves(points[: len(shares)], points[len(shares) :])
        names = ["records", "genuine share", "lower bound", "simulated error"]
        rows = [[p.records, p.genuine, p.bound.rmse, p.simulated] for p in points]
        result["curve"] = [
            dict(zip(["records", "genuine", "lower_bound", "simulated"], row, strict=True))
            for row in rows
        ]
        if plot:
            picture.save(plot)
        if report:
            pictures.page("What can be learned among decoys", lines, picture, names, rows).save(
                report
            )
    emit(result, lines, as_json)


def _problem(
    sizes: Sizes, features: int | None, noise: float | None, attack: str
) -> tuple["Problem", str]:
    from chary.inject import FrequencyProblem, MeanProblem, RegressionProblem

    if sum(each is not None for each in (sizes.categories, sizes.bounds, features)) > 1:
        raise InputError("Give only one of --categories, --range and --features.")
    if noise is None and sizes.bounds and sizes.rows and not sizes.spread:
        raise InputError("This table does not show the genuine records' spread. Give --noise.")
    noise = (sizes.spread or 1.0) if noise is None else noise
    if sizes.bounds:
        return MeanProblem(sizes.bounds, noise, attack), f"a mean under noise of {noise:.4g}"
    if features is not None:
        return RegressionProblem(features, noise, attack), f"each of {features} slopes"
    count = 2 if sizes.categories is None else sizes.categories
    return FrequencyProblem(count, attack), f"the shares of {count:,} categories"


def _summary(point: "Point", subject: str, attack: str) -> list[str]:
    learner = "an informed" if attack == Attack.UNIFORM else "a blind"
    lines = [
        f"{point.records:,} records, a share of {point.genuine:.4g} genuine, {attack} decoys, and "
        f"{learner} learner.",
        f"For {subject}, every estimator has a worst-case RMSE of at least {point.bound.rmse:.3g}.",
    ]
    if point.simulated is None:
        lines.append("Chary has no estimator to simulate for this attack, or at this size.")
    else:
        lines.append(f"Chary's reached {point.simulated:.3g} in simulation.")
    worth = point.bound.effective_records
    return [*lines, f"For the hardest pair of truths, these are worth {worth:,.0f} clean records."]
