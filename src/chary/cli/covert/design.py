"""The commands that come before the experiments: `plan`, `design` and `sheets`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from chary.cli.common import JsonFlag, comma_list, emit, note
from chary.cli.covert.options import (
    Budget,
    FactorsOption,
    Levels,
    Suspects,
    read_factors,
    read_suspects,
    with_request,
)
from chary.core.errors import InputError

if TYPE_CHECKING:
    from chary.covert import Plan, Study

SheetsFolder = Annotated[Path, typer.Option("--sheets", help="The folder for the labs' sheets.")]
FileType = Annotated[str, typer.Option("--format", help="csv or xlsx.")]
Layout = Annotated[
    str, typer.Option(help="columns (one a factor), changes (a list such as A12G; L45M) or both.")
]


@with_request
def plan(
    factors: FactorsOption, suspects: Suspects = None, as_json: JsonFlag = False, **options: Any
) -> None:
    """Choose the cover and suggest a budget."""
    from chary import covert
    from chary.covert.planning.plans import assumptions

    named = read_factors(factors)
    found = covert.plan(named, suspects=read_suspects(suspects, named), **options)
    lines = [
        f"Suggested budget: {found.budget:,} rows in all, under the {found.cover} cover.",
        found.hiding,
        *assumptions(found),
    ]
    emit({**_facts(found), "budget": found.budget, "notes": lines[1:]}, lines, as_json)


@with_request
def design(
    factors: FactorsOption,
    levels: Levels = None,
    suspects: Suspects = None,
    budget: Budget = None,
    responses: Annotated[str, typer.Option(help="The result columns, such as yield,purity.")] = (
        "result"
    ),
    reference: Annotated[
        str | None,
        typer.Option(
            metavar="ROWS|FILE",
            help="How many reference rows to draw for you to measure, or a table of measured ones.",
        ),
    ] = None,
    ledger: Annotated[
        Path | None,
        typer.Option(help="The record of measured rows that were sent.  [default: your own]"),
    ] = None,
    study_path: Annotated[Path, typer.Option("--study", help="The secret study file.")] = Path(
        "study.chary"
    ),
    folder: SheetsFolder = Path("sheets"),
    file_type: FileType = "csv",
    layout: Layout = "columns",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what the sheets would show, and write nothing.")
    ] = False,
    as_json: JsonFlag = False,
    **options: Any,
) -> None:
    """Write one sheet for each lab, and the secret study file."""
    from chary import covert
    from chary.core.files import refuse_existing
    from chary.covert.designs.ledger import Ledger
    from chary.covert.sheets.reading import read_rows
    from chary.covert.sheets.writing import check_sheets, sheet_paths
    from chary.covert.space import bits

    named, columns = read_factors(factors, levels), comma_list(responses) or ["result"]
    _keep_apart(study_path, folder)
    # Every refusal comes before the design, which spends reference rows.
    targets = sheet_paths(named, options.get("labs", 1), folder, file_type, layout)
    for path in [] if dry_run else [study_path, *targets, _reference_path(study_path, file_type)]:
        refuse_existing(path)
    if reference is not None and reference.isdecimal():
        options["reference"] = int(reference)
    elif reference is not None:
        _keep_apart(Path(reference), folder)
        rows, results = read_rows(reference, named, columns[0])
        options["reference"] = bits.unpack(rows, len(named)), results
        options["ledger"] = Ledger(ledger, dry_run=dry_run)
        _keep_apart(options["ledger"].path, folder)
    chosen = read_suspects(suspects, named)
    study = covert.design(named, budget, suspects=chosen, responses=columns, **options)
    check_sheets(study, file_type, layout)
    notes = study.notes
    facts = {**_facts(study.plan), "rows": len(study.rows), "notes": notes}
    if dry_run:
        emit(facts, notes, as_json)
        return
    for line in notes:
        (note if as_json else print)(line)
    study.save(study_path)
    files, lines = _write(study, study_path, folder, file_type, layout)
    emit({**facts, **files}, lines, as_json)


def sheets(
    study_path: Annotated[Path, typer.Argument(metavar="STUDY", help="The secret study file.")],
    folder: SheetsFolder = Path("sheets"),
    file_type: FileType = "csv",
    layout: Layout = "columns",
    as_json: JsonFlag = False,
) -> None:
    """Write a study's sheets again, in any format."""
    from chary.covert import Study

    _keep_apart(study_path, folder)
    emit(*_write(Study.load(study_path), study_path, folder, file_type, layout), as_json)


def _write(
    study: "Study", study_path: Path, folder: Path, file_type: str, layout: str
) -> tuple[dict[str, object], list[str]]:
    from chary.covert.sheets.writing import write_reference

    paths = study.write_sheets(folder, file_type=file_type, layout=layout)
    lines = [
        f"Send {path} ({len(rows):,} rows) to lab {lab} alone."
        for lab, (path, rows) in enumerate(zip(paths, study.sheet_rows, strict=True), 1)
    ]
    own = _reference_path(study_path, file_type) if study.reference.unmeasured else None
    if own is not None:
        if not own.exists():
            write_reference(study, own, layout)
        lines.append(
            f"Measure the {len(study.reference.rows):,} rows of {own} yourself, in private."
        )
    lines.append(f"Keep {study_path} secret and safe: the results mean little without it.")
    return {"study": study_path, "sheets": paths, "reference": own}, lines


def _facts(plan: "Plan") -> dict[str, object]:
    return {"cover": plan.cover, "labs": plan.request.labs, "security": plan.security}


def _reference_path(study_path: Path, file_type: str) -> Path:
    return study_path.with_name(f"{study_path.stem}-reference.{file_type}")


def _keep_apart(secret: Path, folder: Path) -> None:
    if secret.resolve().is_relative_to(folder.resolve()):
        raise InputError(
            f"{secret} is secret, and would lie inside {folder}, the folder to be sent. "
            "Choose another place for one of them."
        )
