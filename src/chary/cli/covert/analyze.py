"""The commands that come after the experiments: `analyze` and `predict`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from chary.cli.common import JsonFlag, aligned, comma_list, emit
from chary.cli.covert.options import Lowest
from chary.cli.covert.summary import describe, summarise
from chary.core.errors import InputError
from chary.core.files import refuse_overwriting

_SHOWN = 20


def analyze(
    study_path: Annotated[Path, typer.Argument(metavar="STUDY", help="The secret study file.")],
    sheets: Annotated[list[Path], typer.Argument(help="The filled sheets, in any order.")],
    responses: Annotated[
        str | None, typer.Option(help="The result columns, if not those of the design.")
    ] = None,
    plate: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Fit an offset for each plate or batch.")
    ] = None,
    reference: Annotated[
        Path | None, typer.Option(help="The reference sheet, with your own results filled in.")
    ] = None,
    response_range: Annotated[
        tuple[float, float] | None,
        typer.Option(help="The lowest and highest possible result, if not those of the design."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="The folder for the report, terms and model.  [default: STUDY-finding]"),
    ] = None,
    lowest: Lowest = False,
    as_json: JsonFlag = False,
) -> None:
    """Read the filled sheets, check the labs, and write the terms, the model and the report."""
    from chary.covert import Study
    from chary.covert.report import write_report
    from chary.covert.report.tables import write_best, write_terms
    from chary.covert.sheets.reading import read_reference

    study = Study.load(study_path)
    out = out or study_path.with_name(f"{study_path.stem}-finding")
    if reference is not None and not study.reference.unmeasured:
        raise InputError("This study drew no reference rows to measure. Leave out --reference.")
    columns = None if responses is None else comma_list(responses)
    results = study.read_sheets(sheets, responses=columns, plate=plate)
    if (reference or response_range) and study.responses[0] not in results:
        raise InputError(
            f"--reference and --response-range are for {study.responses[0]!r}, which --responses "
            "leaves out. If the labs renamed that column, name it back."
        )
    files = [_files(out, name, number, len(results)) for number, name in enumerate(results, 1)]
    outputs = [out / "report.html", *(path for own_files in files for path in own_files)]
    refuse_overwriting([study_path, *sheets, reference], outputs)
    own = None if reference is None else read_reference(study, reference)
    findings = [
        study.analyze(each, reference=own, response_range=response_range)
        for each in results.values()
    ]

    summaries, lines = [], []
    for finding, (model, terms_path, best_path) in zip(findings, files, strict=True):
        best = finding.best(lowest=lowest)
        finding.model.save(model)
        write_terms(finding, terms_path)
        write_best(best, best_path)
        summaries.append({**summarise(finding), "best": best, "model": model})
        lines += describe(finding, best)
    write_report(findings, out / "report.html", lowest=lowest)
    lines.append(f"The report, the terms and the model are in {out}.")
    emit({"findings": summaries, "report": out / "report.html"}, lines, as_json)


def _files(out: Path, response: str, number: int, responses: int) -> tuple[Path, Path, Path]:
    """Where one response's model, terms and best combinations go."""
    name = re.sub(r"\W+", "-", response)[:40]
    suffix = f"-{number}-{name}" if responses > 1 else ""
    return out / f"model{suffix}.chary", out / f"terms{suffix}.csv", out / f"best{suffix}.csv"


def predict(
    model_path: Annotated[Path, typer.Argument(metavar="MODEL", help="A model from analyze.")],
    table: Annotated[Path, typer.Argument(help="Rows, by a column a factor or a changes column.")],
    out: Annotated[Path | None, typer.Option(help="Write the predictions to this table.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Predict the response of new combinations."""
    from chary.core.tables import write_table
    from chary.covert import Model
    from chary.covert.sheets.reading import read_rows

    model = Model.load(model_path)
    refuse_overwriting([model_path, table], [out])
    rows, _ = read_rows(table, model.factors)
    columns = [model.predict_packed(rows), *model.interval_packed(rows)]
    names = ["row", "predicted", "low", "high"]
    listed = list(zip(range(1, len(rows) + 1), *(c.tolist() for c in columns), strict=True))
    if out is None:
        lines = aligned(names, listed[:_SHOWN])
        if len(listed) > _SHOWN:
            lines.append(f"... and {len(listed) - _SHOWN:,} more. Use --out or --json for all.")
    else:
        write_table(out, names, listed, private=True)
        lines = [f"Wrote {len(listed):,} predictions to {out}."]
    emit(dict(zip(names[1:], columns, strict=True)), lines, as_json)
