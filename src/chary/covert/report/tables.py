"""A finding's tables, for a spreadsheet."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from chary.core.files import StrPath, refuse_existing
from chary.core.tables import write_table
from chary.covert.analysis.conclusions import Analysis
from chary.covert.models.model import Model
from chary.covert.models.ranking import Combination
from chary.covert.space.factors import Columns
from chary.covert.space.levels import CHANGES_COLUMN, locate

TABLES = ("terms", "effects", "best", "measured", "set-aside")
_MOST_MEASURED = 100


def write_tables(
    finding: Analysis, best: Sequence[Combination], lowest: bool, paths: list[Path]
) -> None:
    """One file for each of `TABLES`."""
    factors = finding.model.factors
    columns = () if factors.switches else factors.names
    tables: list[tuple[list[str], list[list[object]]]] = [
        (
            ["term", "size", "low", "high", "meaning"],
            [
                [factors.label(e.term), e.value, e.low, e.high, factors.meaning(e.term, e.value)]
                for e in finding.effects
            ],
        ),
        (
            ["change", "kind", "effect", "low", "high", "average"],
            [
                [
                    e.label,
                    "pair, beyond the sum" if e.levels[1:] else "level",
                    e.value,
                    e.low,
                    e.high,
                    e.average,
                ]
                for e in (*finding.level_effects, *finding.pair_effects)
            ],
        ),
        (
            [CHANGES_COLUMN, "predicted", "low", "high", *columns],
            [
                [e.changes, e.predicted, e.low, e.high, *(e.levels[n] for n in columns)]
                for e in best
            ],
        ),
        (
            [CHANGES_COLUMN, "measured", "runs", "reported"],
            [
                [e.changes, e.value, e.runs, e.reported]
                for e in finding.best_measured(_MOST_MEASURED, lowest=lowest)
            ],
        ),
        (
            ["id", CHANGES_COLUMN, "result", "reason"],
            [[e.id, e.changes, e.value, e.reason] for e in finding.set_aside_rows],
        ),
    ]
    for path, (names, rows) in zip(paths, tables, strict=True):
        write_table(path, names, rows, private=True)


def write_suggestions(model: Model, rows: Columns, path: StrPath) -> None:
    """Write rows for your own bench, with an empty column for their results.

    Args:
        model: The model that they came from.
        rows: What `suggest` returned.
        path: A new CSV or xlsx file. One that exists may hold results, and is never replaced.
    """
    refuse_existing(path)
    factors = model.factors
    if factors.switches and len(next(iter(rows.values()))):
        rows = {CHANGES_COLUMN: np.array([factors.changes(row) for row in locate(factors, rows)])}
    cells = zip(*(column.tolist() for column in rows.values()), strict=True)
    write_table(path, [*rows, model.response], ([*row, None] for row in cells), private=True)
