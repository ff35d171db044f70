"""The commands that come before the experiments: `plan`, `design`, `sheets` and `extend`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from chary import covert
from chary.cli.common import JsonFlag, comma_list, emit, reads_tables, with_options
from chary.cli.covert.options import (
    Budget,
    Candidates,
    Changes,
    FactorsOption,
    Forbid,
    Levels,
    StudyFile,
    Suspects,
    named_factors,
    rules,
    suspect_names,
)

if TYPE_CHECKING:
    from chary.covert import Plan, Written

Responses = Annotated[str, typer.Option(help="The result columns, such as yield,purity.")]
SheetsFolder = Annotated[Path, typer.Option("--sheets", help="The folder for the labs' sheets.")]
LedgerFile = Annotated[
    Path | None,
    typer.Option(help="The record of reference rows that were sent.  [default: your own]"),
]
FileType = Annotated[str, typer.Option("--format", help="csv or xlsx.")]
Layout = Annotated[
    str | None,
    typer.Option(help="columns (one a factor), changes (a list such as A12G; L45M) or both."),
]


@reads_tables
@with_options(covert.Request)
def plan(
    factors: FactorsOption = None,
    levels: Levels = None,
    forbid: Forbid = None,
    changes: Changes = None,
    candidates: Candidates = None,
    responses: Responses = "result",
    suspects: Suspects = None,
    as_json: JsonFlag = False,
    **options: Any,
) -> None:
    """Choose the cover and suggest a budget."""
    space = covert.define(
        named_factors(factors, levels),
        **rules(forbid, changes, candidates),
        responses=comma_list(responses),
    )
    found = covert.plan(space, suspects=suspect_names(suspects, space), **options)
    lines = [
        f"Suggested budget: {found.budget:,} rows in all, under the {found.cover} cover.",
        found.hiding,
        *covert.assumptions(found, space),
    ]
    emit({**_facts(found), "budget": found.budget, "notes": lines[1:]}, lines, as_json)


@reads_tables
@with_options(covert.Request)
@with_options(covert.Handling)
def design(
    factors: FactorsOption = None,
    levels: Levels = None,
    forbid: Forbid = None,
    changes: Changes = None,
    candidates: Candidates = None,
    suspects: Suspects = None,
    budget: Budget = None,
    responses: Responses = "result",
    reference: Annotated[
        str | None,
        typer.Option(
            metavar="ROWS|FILE",
            help="How many reference rows to draw for you to measure, or a table of measured ones.",
        ),
    ] = None,
    ledger: LedgerFile = None,
    study_path: Annotated[Path, typer.Option("--study", help="The secret study file.")] = Path(
        "study.chary"
    ),
    folder: SheetsFolder = Path("sheets"),
    file_type: FileType = "csv",
    layout: Layout = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what the sheets would show, and write nothing.")
    ] = False,
    as_json: JsonFlag = False,
    **options: Any,
) -> None:
    """Write the labs' sheets and the secret study file. If it is interrupted, run it again."""
    files, columns = covert.StudyFiles(study_path, folder, file_type, layout), comma_list(responses)
    space = covert.define(
        named_factors(factors, levels), **rules(forbid, changes, candidates), responses=columns
    )
    written = files.design(
        space,
        budget,
        dry_run=dry_run,
        suspects=suspect_names(suspects, space),
        responses=columns or ["result"],
        reference=int(reference) if reference and reference.isdecimal() else reference,
        ledger=ledger,
        **options,
    )
    study = written.study
    facts = {**_facts(study.plan), "rows": len(study.rows), "notes": study.notes}
    paths, lines = ({}, []) if dry_run else _describe(written, study_path)
    emit({**facts, **paths}, [*study.notes, *lines], as_json)


def sheets(
    study_path: StudyFile,
    folder: SheetsFolder = Path("sheets"),
    file_type: FileType = "csv",
    layout: Layout = None,
    batch: Annotated[int | None, typer.Option(help="Which batch.  [default: the last]")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a study's sheets again, in any format, or those that are missing."""
    written = covert.StudyFiles(study_path, folder, file_type, layout).sheets(batch)
    emit(*_describe(written, study_path), as_json)


def extend(
    study_path: StudyFile,
    budget: Annotated[int, typer.Option(help="How many rows to add, over all labs.")],
    canaries: Annotated[
        int | None,
        typer.Option(
            help="How many of them are canaries.  [default: the first batch's share, or up to a "
            "third if a check needs that]"
        ),
    ] = None,
    ledger: LedgerFile = None,
    folder: SheetsFolder = Path("sheets"),
    file_type: FileType = "csv",
    layout: Layout = None,
    as_json: JsonFlag = False,
) -> None:
    """Add a batch of rows for the labs, hidden as the first was, and checked if it has room."""
    files = covert.StudyFiles(study_path, folder, file_type, layout)
    written = files.extend(budget, canaries=canaries, ledger=ledger)
    paths, lines = _describe(written, study_path)
    lines.append("Give analyze the sheets of every batch.")
    unchecked = written.study.unchecked
    lines += filter(None, [unchecked])
    emit({**paths, "rows": len(written.study.rows), "unchecked": unchecked}, lines, as_json)


def _describe(written: "Written", study_path: Path) -> tuple[dict[str, object], list[str]]:
    study = written.study
    roles = ["whoever makes", "whoever measures"] if study.handling.blind else [""]
    lines = [f"Finished the interrupted design in {study_path}."] if written.resumed else []
    for place, (path, rows) in enumerate(written.rows.items()):
        lab, role = divmod(place, len(roles))
        to = f"{roles[role]} the samples of lab {lab + 1}," if roles[role] else f"lab {lab + 1}"
        lines.append(f"Send {path} ({rows:,} rows) to {to} alone.")
    if written.reference is not None:
        counted = "row" if written.to_measure == 1 else f"{written.to_measure:,} rows"
        lines.append(f"Measure the {counted} of {written.reference} yourself, in private.")
    lines.append(f"Keep {study_path} secret and safe: the results mean little without it.")
    return {"study": study_path, "sheets": [*written.rows], "reference": written.reference}, lines


def _facts(plan: "Plan") -> dict[str, object]:
    return {"cover": plan.cover, "labs": plan.request.labs, "security": plan.security}
