"""`chary inject plan`."""

from typing import Annotated

import typer

from chary.cli.common import JsonFlag, emit, reads_tables
from chary.cli.inject import options
from chary.cli.inject.sizes import find_sizes


@reads_tables
def plan(
    table: options.OptionalTable = None,
    column: options.OptionalColumn = None,
    categories: options.CategoryCount = None,
    span: options.Span = None,
    error: Annotated[
        float | None, typer.Option(help="The root mean squared error to meet, such as 0.02.")
    ] = None,
    records: options.Records = None,
    genuine: options.Genuine = None,
    epsilon: options.Epsilon = None,
    replace: Annotated[
        bool, typer.Option("--replace/--append", help="Overwrite values, or add decoy rows.")
    ] = True,
    header: options.Header = None,
    plot: options.Plot = None,
    as_json: JsonFlag = False,
) -> None:
    """Size the decoys or the sample.

    Give two of the error, the records, and the genuine share or epsilon, to get the third.
    """
    from dataclasses import asdict
    from functools import partial

    from chary import inject
    from chary.inject.report import pictures

    sizes = find_sizes(table, column, header, categories, span)
    if records is None and (error is None or (genuine is None and epsilon is None)):
        records = sizes.rows
    solve = partial(inject.plan, sizes.categories, bounds=sizes.bounds, replace=replace)
    found = solve(error=error, records=records, genuine=genuine, epsilon=epsilon)
    if plot:
        least = min(0.1, found.genuine)
        shares = [least + (1 - least) * step / 40 for step in range(40)] + [1.0]
        pictures.of_plans(found, [solve(error=found.error, genuine=s) for s in shares]).save(plot)

    target = "any one share" if sizes.categories else "the mean"
    lines = [
        f"Records:        {found.records:,}" + ("" if replace else f", in {found.rows:,} rows"),
        f"Genuine share:  {found.genuine:.4g}",
        "Epsilon:        none; only replacing categories has one"
        if found.epsilon is None
        else f"Epsilon:        {found.epsilon:.4g}",
        f"Error:          {found.error:.3g} at most in {target} (root mean squared)",
        f"Against unknown decoys, an error of {found.blind_floor:.3g} would remain at any size.",
    ]
    emit(asdict(found), lines, as_json)
