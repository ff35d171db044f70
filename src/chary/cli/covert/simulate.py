"""`chary covert simulate`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from chary import covert
from chary.cli.common import JsonFlag, emit, reads_tables, with_options
from chary.cli.covert.options import (
    Budget,
    Candidates,
    Changes,
    FactorsOption,
    Forbid,
    Levels,
    Lowest,
    Suspects,
    files_among,
    named_factors,
    rules,
    suspect_names,
)
from chary.cli.covert.summary import describe, summarise
from chary.core.errors import InputError
from chary.core.files import refuse_overwriting
from chary.core.functions import load_function
from chary.core.progress import track

if TYPE_CHECKING:
    from chary.covert import Rehearsal


@reads_tables
@with_options(covert.Request)
@with_options(covert.Handling)
def simulate(
    table: Annotated[
        Path | None, typer.Option(help="Answer from this table of measurements.")
    ] = None,
    response: Annotated[
        str | None, typer.Option(help="The table's response column.  [default: its last]")
    ] = None,
    function: Annotated[
        str | None,
        typer.Option(metavar="FILE:NAME", help="Run this Python function of the rows."),
    ] = None,
    factors: FactorsOption = None,
    levels: Levels = None,
    forbid: Forbid = None,
    changes: Changes = None,
    candidates: Candidates = None,
    suspects: Suspects = None,
    budget: Budget = None,
    reference: Annotated[int | None, typer.Option(help="Reference rows to measure.")] = None,
    cheat: Annotated[str | None, typer.Option(help="flip, bias, swap or huge.")] = None,
    strength: Annotated[
        float | None, typer.Option(help="The share of results falsified, or the bias in sd.")
    ] = None,
    cheaters: Annotated[int, typer.Option(help="How many labs cheat.")] = 1,
    runs: Annotated[int, typer.Option(min=1, help="Repeat with fresh designs.")] = 1,
    report: Annotated[Path | None, typer.Option(help="Write the last run's HTML report.")] = None,
    lowest: Lowest = False,
    as_json: JsonFlag = False,
    **options: Any,
) -> None:
    """Rehearse a study against a table, a Python function, or else a planted random response."""
    if bool(table) == bool(factors or (candidates and not table)) or (table and function):
        raise InputError("Give --table, or --factors or --candidates with or without --function.")
    script = function and function.rpartition(":")[0]
    inputs = [table, script, candidates, *files_among(factors, suspects, *(forbid or ()))]
    refuse_overwriting(inputs, [report])
    landscape = None if table is None else covert.Landscape.read(table, response)
    ruled, named = rules(forbid, changes, candidates), named_factors(factors, levels)
    space = landscape.space(**ruled) if landscape else covert.define(named, **ruled)
    oracle = landscape or (_load(function) if function else None)
    liar = None if cheat is None else covert.Cheat(cheat, strength, cheaters)
    chosen = suspect_names(suspects, space)

    summaries = []
    for _ in track(range(runs), "Rehearsing", runs):
        rehearsal = covert.simulate(
            oracle,
            budget,
            factors=space,
            suspects=chosen,
            reference=reference,
            cheat=liar,
            **options,
        )
        summaries.append(_summarise(rehearsal))
    lines = _describe(rehearsal) if runs == 1 else _tally(summaries)
    if report is not None and rehearsal.finding is not None:
        rehearsal.finding.report(report, lowest=lowest)
        lines.append(f"The report is {report}.")
    study = rehearsal.study
    size = f"{len(study.rows):,} rows of {len(study.factors):,} factors"
    heading = f"{size}, under the {study.cover} cover."
    facts = {"cover": study.cover, "rows": len(study.rows), "runs": summaries}
    emit(facts, [heading, *lines], as_json)


def _load(text: str) -> Callable[[Any], Any]:
    function = load_function(text)

    def oracle(rows: Any) -> Any:
        try:
            return function(rows)
        except Exception as error:
            given = "a dict of columns" if isinstance(rows, dict) else f"a matrix of {rows.shape}"
            raise InputError(f"{text} failed on {given}: {error!r}") from None

    return oracle


def _summarise(rehearsal: "Rehearsal") -> dict[str, Any]:
    facts = {name: getattr(rehearsal, name) for name in ("caught", "r2", "missed", "invented")}
    return facts | ({} if rehearsal.finding is None else summarise(rehearsal.finding))


def _describe(rehearsal: "Rehearsal") -> list[str]:
    if rehearsal.finding is None:
        return [f"Caught: {rehearsal.caught}"]
    truth = f"Against the truth: R² {rehearsal.r2:.3f}"
    if rehearsal.missed is not None and rehearsal.invented is not None:
        truth += f", terms missed {len(rehearsal.missed)}, false terms {len(rehearsal.invented)}"
    return [*describe(rehearsal.finding), truth + "."]


def _tally(runs: list[dict[str, Any]]) -> list[str]:
    done = [run for run in runs if run["caught"] is None]
    lines = [f"Of {len(runs):,} runs, a lab was accused in {len(runs) - len(done):,}."]
    if done:
        true, held_out = (
            sum(run[key] for run in done) / len(done) for key in ("r2", "held_out_r2")
        )
        lines += [
            f"Mean R² against the truth {true:.3f}, and as reported {held_out:.3f}.",
            f"Enough data in {sum(run['enough_data'] for run in done):,}, "
            f"verified in {sum(run['verified'] for run in done):,}.",
        ]
    if done and done[0]["missed"] is not None:
        exact = sum(not run["missed"] and not run["invented"] for run in done)
        lines.append(f"Every term and no false one in {exact:,}.")
    return lines
