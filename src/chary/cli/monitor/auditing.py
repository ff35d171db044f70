"""`audit`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from chary.cli.common import JsonFlag, aligned, comma_list, emit, reads_tables, with_options
from chary.cli.monitor.options import Features, Ignore
from chary.core.errors import listing
from chary.core.files import refuse_overwriting
from chary.monitor.options import METHODS, Recipe


@reads_tables
@with_options(Recipe, "false_alarm", "predicts")
def audit(
    model: Annotated[str, typer.Argument(help="An ONNX file, or FILE.py:FUNCTION.")],
    inputs: Annotated[Path, typer.Argument(help="Honest inputs, as the model takes them.")],
    report: Annotated[Path, typer.Option(help="The HTML page to write.")] = Path("audit.html"),
    queries: Annotated[int, typer.Option(help="Queries of each client.")] = 2000,
    trials: Annotated[int, typer.Option(help="Runs of each kind of client.")] = 10,
    fidelity: Annotated[
        float | None,
        typer.Option(
            help="At which a copy is stolen. By default, 80% of the way from chance to 1."
        ),
    ] = None,
    methods: Annotated[str, typer.Option(help="The monitors to try.")] = ",".join(METHODS),
    features: Features = "",
    ignore: Ignore = "",
    design_queries: Annotated[int, typer.Option(help="On bits: for the masked design.")] = 24_000,
    max_degree: Annotated[int, typer.Option(help="On bits: of the parities sought.")] = 8,
    max_terms: Annotated[int, typer.Option(help="On bits: how many parities are sought.")] = 4,
    as_json: JsonFlag = False,
    **recipe: Any,
) -> None:
    """Attack your own local model, see what each monitor stops, and get a query budget."""
    from chary import monitor
    from chary.core.stored import protect_secret

    refuse_overwriting([inputs, model, model.rpartition(":")[0]], [report])
    protect_secret(report)
    chosen: Any = comma_list(methods)
    found = monitor.audit(
        model,
        inputs,
        queries=queries,
        trials=trials,
        fidelity=fidelity,
        methods=chosen,
        features=comma_list(features),
        ignore=comma_list(ignore),
        design_queries=design_queries,
        max_degree=max_degree,
        max_terms=max_terms,
        **recipe,
    )
    found.report(report)
    table = [
        [name, f"{player.queries:,}", f"{player.fidelity:.1%}"]
        + [
            f"{met.flagged}/{met.trials}" + (f" at {n:,}" if (n := met.queries_to_alarm) else "")
            for met in player.against.values()
        ]
        for name, player in found.players.items()
    ]
    lines = [
        f"Inputs: {listing(found.fields)}.",
        "Each monitor's column shows the runs that it flagged, and the median query of the alarm.",
        *aligned(["client", "queries", "fidelity", *dict.fromkeys(chosen)], table),
        *found.notes,
        found.advice,
        f"Wrote {report}.",
    ]
    emit({**asdict(found), "report": report}, lines, as_json)
