"""`chary inject estimate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from chary.cli.common import JsonFlag, aligned, emit, reads_tables
from chary.cli.inject import options
from chary.core.files import refuse_overwriting

if TYPE_CHECKING:
    from chary.inject import Answer


@reads_tables
def estimate(
    table: options.TableFile,
    column: Annotated[
        str, typer.Option(metavar=options.COLUMN, help=f"The column. {options.VALUES_HELP}")
    ],
    genuine: options.Genuine = None,
    epsilon: options.Epsilon = None,
    design: Annotated[
        str | None, typer.Option(help=f"How a yes or no was asked: {options.DESIGNS}.")
    ] = None,
    scheme: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The saved scheme that made the reports.")
    ] = None,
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
        typer.Option(metavar=options.COLUMN, help="Regress on this column. Repeatable."),
    ] = None,
    logistic: Annotated[
        bool, typer.Option("--logistic", help="With --on: a logistic regression, not a line.")
    ] = False,
    top: Annotated[
        int | None, typer.Option(help="List at most this many categories that stand out.")
    ] = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Also estimate by group.")] = None,
    weights: Annotated[str | None, typer.Option(metavar="NAME", help="Survey weights.")] = None,
    confidence: Annotated[float, typer.Option(help="The level of each interval.")] = 0.95,
    recipe: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The recipe, if it is not TABLE.recipe.")
    ] = None,
    no_recipe: Annotated[bool, typer.Option("--no-recipe", help="Ignore TABLE.recipe.")] = False,
    subset: Annotated[
        bool, typer.Option("--subset", help="The table holds only some of the recipe's rows.")
    ] = False,
    fixed_count: Annotated[
        bool, typer.Option("--fixed-count", help="The genuine share is exact, not by chance.")
    ] = False,
    header: options.Header = None,
    plot: options.Plot = None,
    report: options.Page = None,
    as_json: JsonFlag = False,
) -> None:
    """Estimate the genuine records' shares, mean or regression, with intervals."""
    from chary import inject

    refuse_overwriting([table, decoys, scheme, recipe], [plot, report])
    *features, response = declared = [options.parse_column(each) for each in [*(on or []), column]]
    wanted = [name for name, _ in declared] + [name for name in (by, weights) if name]
    beside = None if no_recipe or recipe else inject.Recipe.beside(table)
    findings = inject.estimate(
        options.load_table(table, wanted, header),
        response[0],
        recipe=inject.Recipe.load(recipe) if recipe else beside,
        scheme=inject.Scheme.load(scheme) if scheme else None,
        design=options.parse_design(design) if design else None,
        genuine=genuine,
        epsilon=epsilon,
        declared={name: domain for name, domain in declared if domain is not None},
        decoys=options.parse_decoys(decoys),
        family=family,
        mean=mean,
        on=[name for name, _ in features],
        logistic=logistic,
        by=by,
        weights=weights,
        confidence=confidence,
        fixed_count=fixed_count,
        subset=subset,
    )
    described = options.described(findings, plot, report, top)
    result = {
        "column": findings.column,
        "quantity": findings.quantity,
        "labels": findings.labels,
        "genuine": findings.genuine,
        "confidence": confidence,
        **_as_fields(findings.overall),
        "groups": {name: _as_fields(answer) for name, answer in findings.groups.items()},
        "assumptions": findings.assumptions,
        "advice": findings.notes,
        "scheme": findings.mechanism and findings.mechanism.name,
        "epsilon": findings.mechanism and findings.mechanism.epsilon,
    }
    if as_json and findings.quantity == "share":
        result["top"] = findings.top(top)
    shown = aligned(described.names, described.rows) if described.rows and not as_json else []
    emit(result, [*described.summary, *shown, *described.cautions], as_json)


def _as_fields(answer: "Answer") -> dict[str, object]:
    found = answer.estimate
    fields: dict[str, object] = {"value": found.value, "low": found.low, "high": found.high}
    fields |= {"face_value": answer.face_value, "rows": answer.rows}
    return fields | {"method": found.method, "notes": found.notes}
