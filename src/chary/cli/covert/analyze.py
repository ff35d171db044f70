"""The commands that come after the experiments: `analyze`, `fit`, `predict` and `suggest`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from chary import covert
from chary.cli.common import JsonFlag, aligned, comma_list, emit, reads_tables
from chary.cli.covert.options import (
    Candidates,
    Changes,
    FactorsOption,
    Forbid,
    Levels,
    Lowest,
    StudyFile,
    Suspects,
    files_among,
    named_factors,
    rules,
    suspect_names,
)
from chary.cli.covert.summary import describe, summarise
from chary.core.files import refuse_overwriting

if TYPE_CHECKING:
    from chary.covert import Finding

_SHOWN = 20

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model from analyze or fit.")]
Plate = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Fit an offset for each plate or batch.")
]
ResponseRange = Annotated[
    tuple[float, float] | None, typer.Option(help="The lowest and highest possible result.")
]
Out = Annotated[
    Path | None,
    typer.Option(help="The folder for the report, tables and model.  [default: NAME-finding]"),
]
Report = Annotated[bool, typer.Option(help="Write report.html, which takes the longest.")]


@reads_tables
def analyze(
    study_path: StudyFile,
    sheets: Annotated[list[Path], typer.Argument(help="The filled sheets, in any order.")],
    own: Annotated[
        list[Path] | None,
        typer.Option(help="Rows measured on your own bench, as from suggest. Repeat it for more."),
    ] = None,
    responses: Annotated[
        str | None, typer.Option(help="The result columns, if not those of the design.")
    ] = None,
    plate: Plate = None,
    reference: Annotated[
        list[Path] | None,
        typer.Option(help="The reference sheet with your own results. Repeat it for each batch."),
    ] = None,
    response_range: ResponseRange = None,
    control_value: Annotated[
        float | None, typer.Option(help="The known result of the controls, to check the labs by.")
    ] = None,
    out: Out = None,
    lowest: Lowest = False,
    report: Report = True,
    as_json: JsonFlag = False,
) -> None:
    """Read the filled sheets, check the labs, and write the model, its tables and the report."""
    findings = covert.Study.load(study_path).analyze_sheets(
        sheets,
        responses=None if responses is None else comma_list(responses),
        plate=plate,
        own=own or (),
        reference=reference or None,
        response_range=response_range,
        control_value=control_value,
    )
    inputs = [study_path, *sheets, *(own or ()), *(reference or ())]
    _write(findings, out or _beside(study_path), lowest, report, inputs, as_json)


@reads_tables
def fit(
    table: Annotated[Path, typer.Argument(help="Measured rows: their factors and their results.")],
    response: Annotated[
        str | None, typer.Option(help="The column of results.  [default: the last]")
    ] = None,
    ignore: Annotated[str, typer.Option(help="Other columns that are not factors.")] = "",
    factors: FactorsOption = None,
    levels: Levels = None,
    forbid: Forbid = None,
    changes: Changes = None,
    candidates: Candidates = None,
    avoid: Annotated[
        bool, typer.Option(help="Keep the pairs of levels that the table avoids out of the picks.")
    ] = True,
    suspects: Suspects = None,
    plate: Plate = None,
    response_range: ResponseRange = None,
    out: Out = None,
    lowest: Lowest = False,
    report: Report = True,
    as_json: JsonFlag = False,
) -> None:
    """Analyse a table that was measured some other way than by a study."""
    finding = covert.fit(
        table,
        response,
        factors=named_factors(factors, levels),
        **rules(forbid, changes, candidates),
        avoid=avoid,
        suspects=suspect_names(suspects, None),
        ignore=comma_list(ignore),
        plates=plate,
        response_range=response_range,
    )
    inputs = [table, candidates, *files_among(factors, suspects, *(forbid or ()))]
    _write([finding], out or _beside(table), lowest, report, inputs, as_json)


def _beside(path: Path) -> Path:
    return path.with_name(f"{path.stem}-finding")


def _write(
    findings: Sequence["Finding"],
    out: Path,
    lowest: bool,
    report: bool,
    inputs: Sequence[Path | str | None],
    as_json: bool,
) -> None:
    written = covert.write_findings(findings, out, lowest=lowest, report=report, inputs=inputs)
    summaries, lines = [], []
    for finding, (model, best) in zip(findings, written, strict=True):
        measured = finding.best_measured(lowest=lowest)
        summaries.append({**summarise(finding), "best": best, "measured": measured, "model": model})
        lines += describe(finding, best, measured)
    lines.append(f"The {'report, the ' * report}tables and the model are in {out}.")
    emit({"findings": summaries, "report": out / "report.html" if report else None}, lines, as_json)


@reads_tables
def predict(
    model_path: ModelFile,
    table: Annotated[Path, typer.Argument(help="Rows, by a column a factor or a changes column.")],
    out: Annotated[Path | None, typer.Option(help="Write the predictions to this table.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Predict the results of new rows, each with its 95% prediction interval."""
    from chary.core.tables import write_table

    refuse_overwriting([model_path, table], [out])
    columns = covert.Model.load(model_path).forecast(table)
    cells = zip(*(column.tolist() for column in columns.values()), strict=True)
    names, listed = ["row", *columns], [(row, *each) for row, each in enumerate(cells, 1)]
    if out is None:
        lines = aligned(names, listed[:_SHOWN])
        if len(listed) > _SHOWN:
            lines.append(f"... and {len(listed) - _SHOWN:,} more. Use --out or --json for all.")
    else:
        write_table(out, names, listed, private=True)
        lines = [f"Wrote {len(listed):,} predictions to {out}."]
    emit(columns, lines, as_json)


def suggest(
    model_path: ModelFile,
    count: Annotated[int, typer.Option(help="How many rows.")] = 24,
    out: Annotated[Path, typer.Option(help="The sheet to write.")] = Path("suggested.csv"),
    lowest: Lowest = False,
    as_json: JsonFlag = False,
) -> None:
    """Choose the next rows worth measuring on your own bench."""
    model = covert.Model.load(model_path)
    rows = covert.suggest(model, count, lowest=lowest)
    if not (found := len(next(iter(rows.values())))):
        avoided = ", apart from pairs that the table avoids. To allow those, fit with --no-avoid"
        line = f"No sheet was written: every row has been tested{avoided * bool(model.gaps)}."
        emit({"sheet": None, "rows": rows}, [line], as_json)
        return
    covert.write_suggestions(model, rows, out)
    lines = [
        f"Wrote {found:,} row{'s' * (found > 1)} to {out}, for the "
        f"{'lowest' if lowest else 'highest'} {model.response}. Fill in the results. Then add the "
        f"rows to the table that you fitted or, for a study, give analyze --own {out}.",
        "They follow from your results, so whoever sees their recipes learns what you found.",
    ]
    emit({"sheet": out, "rows": rows}, lines, as_json)
