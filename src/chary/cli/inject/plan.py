"""`chary inject plan`."""

from typing import Annotated

import typer

from chary.cli.common import JsonFlag, emit, reads_tables
from chary.cli.inject import options
from chary.core.files import refuse_overwriting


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
    lookalike: options.Lookalike = False,
    header: options.Header = None,
    plot: options.Plot = None,
    as_json: JsonFlag = False,
) -> None:
    """Size a private survey: its sample, its privacy or its error.

    Give two of the error, the records, and the genuine share or epsilon, to get the third.
    """
    from chary import inject

    refuse_overwriting([table], [plot])
    sizes = options.find_sizes(table, column, header, categories, span)
    if records is None and (error is None or (genuine is None and epsilon is None)):
        records = sizes.records
    found = inject.plan(
        sizes.categories,
        bounds=sizes.within,
        error=error,
        records=records,
        genuine=genuine,
        epsilon=epsilon,
        replace=replace,
        lookalike=lookalike,
    )
    described = options.described(found, plot, None)
    figures = ["records", "rows", "genuine", "epsilon", "error", "blind_floor", "notes"]
    result = {name: getattr(found, name) for name in figures}
    result["scheme"] = found.scheme and found.scheme.name
    emit(result, [*described.summary, *described.cautions], as_json)
