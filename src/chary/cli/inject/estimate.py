"""`chary inject estimate`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from chary.cli.common import JsonFlag, aligned, emit, reads_tables
from chary.cli.inject import options
from chary.core.files import refuse_overwriting

if TYPE_CHECKING:
    from chary.inject import Findings
    from chary.inject.survey.questions import Answer


@reads_tables
def estimate(
    table: options.TableFile,
    column: Annotated[
        str, typer.Option(metavar=options.COLUMN, help=f"The column. {options.VALUES_HELP}")
    ],
    genuine: options.Genuine = None,
    epsilon: options.Epsilon = None,
    decoys: Annotated[
        str,
        typer.Option(
            help="uniform; unknown; yes=0.8,no=0.2; their mean; a scipy.stats distribution such as "
            "norm(3,1); uniform(LOW,HIGH); line(INTERCEPT,SLOPE,...); or the table that they were "
            "drawn from. auto follows the recipe, and is otherwise uniform."
        ),
    ] = "auto",
    family: Annotated[
        str | None,
        typer.Option(
            help="The family of unknown decoys: normal, poisson, exponential or uniform for a "
            "mean; linear or uniform with --on."
        ),
    ] = None,
    mean: Annotated[bool, typer.Option("--mean", help="Estimate the mean, not shares.")] = False,
    on: Annotated[
        list[str] | None,
        typer.Option(metavar=options.COLUMN, help="Fit a line on this feature. Repeatable."),
    ] = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Also estimate by group.")] = None,
    weights: Annotated[str | None, typer.Option(metavar="NAME", help="Survey weights.")] = None,
    confidence: Annotated[float, typer.Option(help="The level of each interval.")] = 0.95,
    recipe: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The recipe, if it is not TABLE.recipe.")
    ] = None,
    no_recipe: Annotated[bool, typer.Option("--no-recipe", help="Ignore TABLE.recipe.")] = False,
    fixed_count: Annotated[
        bool, typer.Option("--fixed-count", help="The genuine share is exact, not by chance.")
    ] = False,
    header: options.Header = None,
    plot: options.Plot = None,
    report: options.Page = None,
    as_json: JsonFlag = False,
) -> None:
    """Estimate the genuine records' shares, mean or regression line, with intervals."""
    from chary import inject
    from chary.inject.report import pictures

    refuse_overwriting([table, decoys], [plot, report])
    *features, response = declared = [options.parse_column(each) for each in [*(on or []), column]]
    wanted = [name for name, _ in declared] + [name for name in (by, weights) if name]
    beside = None if no_recipe or recipe else options.find_recipe(table)
    findings = inject.estimate(
        options.load_table(table, wanted, header),
        response[0],
        recipe=inject.Recipe.load(recipe) if recipe else beside,
        genuine=genuine,
        epsilon=epsilon,
        declared={name: domain for name, domain in declared if domain is not None},
        decoys=options.parse_decoys(decoys),
        family=family,
        mean=mean,
        on=[name for name, _ in features],
        by=by,
        weights=weights,
        confidence=confidence,
        fixed_count=fixed_count,
    )
    source = " by the recipe" if recipe or beside else ""
    summary = (
        f"{findings.overall.rows:,} rows, a share of {findings.genuine:.4g} genuine{source}. "
        f"Method: {findings.overall.estimate.method}; {100 * confidence:g}% intervals."
    )
    names, rows = _table(findings, by)
    cautions = _cautions(findings)
    if plot:
        pictures.of_findings(findings).save(plot)
    if report:
        title, picture = (
            f"{findings.column} among the genuine records",
            pictures.of_findings(findings),
        )
        pictures.page(title, [summary], picture, names, rows, cautions).save(report)
    result = {
        "column": findings.column,
        "quantity": findings.quantity,
        "labels": findings.labels,
        "genuine": findings.genuine,
        "confidence": confidence,
        **_as_fields(findings.overall),
        "groups": {name: _as_fields(answer) for name, answer in findings.groups.items()},
        "assumptions": findings.assumptions,
    }
    emit(result, [summary, *aligned(names, rows), *cautions], as_json)


def _as_fields(answer: "Answer") -> dict[str, object]:
    found = answer.estimate
    fields: dict[str, object] = {"value": found.value, "low": found.low, "high": found.high}
    fields |= {"face_value": answer.face_value, "rows": answer.rows}
    return fields | {"method": found.method, "notes": found.notes}


def _table(findings: "Findings", by: str | None) -> tuple[list[str], list[list[object]]]:
    first = {"share": findings.column, "mean": "column", "coefficient": "term"}[findings.quantity]
    names = [by or "", first, findings.quantity, "low", "high", "face value"]
    rows: list[list[object]] = [
        [group, label, *_shown(*answer.figures(entry))]
        for group, answer in [("(all)", findings.overall), *findings.groups.items()]
        for entry, label in enumerate(findings.labels)
    ]
    return (names, rows) if by else (names[1:], [row[1:] for row in rows])


def _shown(value: float | None, low: float, high: float, face_value: float) -> list[object]:
    """Floats print with four digits. An interval that those would blur is written out in full."""
    figures, width = (value, low, high, face_value), high - low
    if not 0 < width < 0.01 * max(abs(low), abs(high)):
        return ["-" if figure is None else figure for figure in figures]
    decimals = min(15, max(0, 1 - math.floor(math.log10(width))))
    return ["-" if figure is None else f"{figure:,.{decimals}f}" for figure in figures]


def _cautions(findings: "Findings") -> list[str]:
    general = findings.overall.estimate.notes
    by_group = [
        f"{group}: {note}"
        for group, answer in findings.groups.items()
        for note in answer.estimate.notes
        if note not in general
    ]
    return [*general, *by_group, *(f"Assumed: {each}" for each in findings.assumptions)]
