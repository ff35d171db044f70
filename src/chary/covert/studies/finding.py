"""The finding that users get, and the analysis of a table that no study drew."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from chary.core import checks
from chary.core.errors import InputError
from chary.core.files import StrPath, refuse_overwriting
from chary.core.tables import Table
from chary.covert.analysis.conclusions import Analysis
from chary.covert.analysis.pipeline import analyze_table
from chary.covert.analysis.terms import Task
from chary.covert.designs.uniformity import uniformity
from chary.covert.models.ranking import Combination
from chary.covert.options.request import Request
from chary.covert.report.page import write_report
from chary.covert.report.tables import TABLES, write_tables
from chary.covert.sheets.reading import column_results, listed_results
from chary.covert.space import bits
from chary.covert.space.defining import Changes, Forbidden, SpaceSpec, define
from chary.covert.space.factor_table import infer_factors
from chary.covert.space.factors import Factors, check_names
from chary.covert.space.gaps import find_gaps
from chary.covert.space.levels import is_named, locate, pieces

_UNIFORM = 1e-4


class Finding(Analysis):
    """A model of one response, with what it shows and how far it can be trusted."""

    def report(self, path: StrPath, *, lowest: bool = False) -> None:
        """Write the HTML report, for its owner's eyes only.

        Args:
            path: The file.
            lowest: Whether a low result is the better one.
        """
        write_report([self], path, lowest=lowest)


def fit(
    columns: Any,
    results: ArrayLike | str | None = None,
    *,
    factors: SpaceSpec = None,
    forbid: Forbidden = None,
    changes: Changes = None,
    candidates: Any = None,
    avoid: bool = True,
    suspects: Iterable[int | str] | None = None,
    ignore: Sequence[str] = (),
    plates: ArrayLike | str | None = None,
    response_range: tuple[float, float] | None = None,
) -> Finding:
    """Analyse rows that were measured some other way than by a study.

    Without `factors` or `candidates`, each column is a factor, and picks leave out the pairs of
    levels that the table avoids. For mutations, a row may have as many as the table's rows have.

    Args:
        columns: A data frame, a dict of columns, a file, a list of variants or a matrix.
        results: One result a row, with NaN for none, or the name of the column that holds them.
            By default, the last column.
        factors: As for `define`, or a `Space`.
        forbid: As for `define`.
        changes: As for `define`.
        candidates: As for `define`: the rows that `best` and `suggest` choose among.
        avoid: False lets picks have the pairs that the table avoids.
        suspects: The only factors that the model may use.
        ignore: Columns that are not factors.
        plates: Each row's plate or batch, or the name of that column. Each gets an offset.
        response_range: The lowest and highest possible result.
    """
    span = Request.of({"response_range": response_range}).response_range
    named = [name for name in (results, plates) if isinstance(name, str)]
    if factors is None and not is_named(columns):
        matrix = checks.numbers(columns, "columns", dimensions=2)
        columns = {f"x{at}": column for at, column in enumerate(matrix.T)}
    if named or is_named(columns):
        columns = Table.join(list(pieces(columns, named, "`columns`")))
    if results is None:
        checks.require(isinstance(columns, Table), "Give the `results`.")
        named.append(results := columns.names[-1])
    skipped = [*named, *([ignore] if isinstance(ignore, str) else ignore)]
    inferred = factors is None and candidates is None
    if inferred:
        factors, rows = infer_factors(columns, skipped, labels=False)
        if set(factors.levels) == {(0, 1), (0,)}:  # a switch that happens never to be on
            factors = Factors.of(factors.names)
    space = define(
        factors, forbid=forbid, changes=changes, candidates=candidates, responses=skipped
    )
    if not inferred:
        rows = space.factors.pack(locate(space.factors, columns))
    uniform = space.free and uniformity(rows, len(space.factors)) > _UNIFORM
    if inferred and changes is None and space.factors.switches and not uniform:
        made = bits.weights(rows)
        space = replace(space, changes=(min(int(made.min()), 1), int(made.max())))

    if isinstance(results, str):
        measured = column_results(columns, results)
    else:
        name = getattr(results, "name", None)
        measured = listed_results(results, name if isinstance(name, str) else "result", len(rows))
    check_names([measured.response], "The response's name")
    if plates is not None:
        labels = np.asarray(columns.text(plates) if isinstance(plates, str) else plates).astype(str)
        if labels.shape != (len(rows),):
            raise InputError(f"`plates` must name one plate for each of the {len(rows):,} rows.")
        measured = replace(measured, plates=labels)
    chosen = range(len(space.factors)) if suspects is None else space.factors.indices(suspects)
    checks.require(chosen, "The list of suspects is empty. Leave it out to suspect every factor.")
    task = Task(space, measured.response, np.array(chosen), uniform, span=span)
    unruled = inferred and avoid and not (uniform or space.mutational)
    gaps = find_gaps(space.factors, rows) if unruled else ()
    return Finding(**vars(analyze_table(task, rows, measured, gaps)))


def write_findings(
    findings: Sequence[Finding],
    folder: StrPath,
    *,
    lowest: bool = False,
    report: bool = True,
    inputs: Iterable[StrPath | None] = (),
) -> list[tuple[Path, list[Combination]]]:
    """Write each finding's model and tables, and one report, for their owner's eyes only.

    Args:
        findings: One for each response.
        folder: Where they go. Those of an earlier analysis are replaced.
        lowest: Whether a low result is the better one.
        report: Whether to write report.html, which takes the longest.
        inputs: Files that must not be replaced.

    Returns:
        For each finding, its model's file and the rows of its best.csv.
    """
    page, files = Path(folder) / "report.html", []
    for number, finding in enumerate(findings, 1):
        name = re.sub(r"\W+", "-", finding.model.response)[:40]
        suffix = f"-{number}-{name}" if len(findings) > 1 else ""
        names = [f"model{suffix}.chary", *(f"{table}{suffix}.csv" for table in TABLES)]
        files.append([page.with_name(name) for name in names])
    paths = [each for each in inputs if isinstance(each, str | os.PathLike)]
    refuse_overwriting(paths, [page, *(path for own in files for path in own)])
    written = []
    for finding, (model, *tables) in zip(findings, files, strict=True):
        best = finding.best(lowest=lowest)
        finding.model.save(model)
        write_tables(finding, best, lowest, tables)
        written.append((model, best))
    if report:
        write_report(findings, page, lowest=lowest)
    return written
