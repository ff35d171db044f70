"""A finding's tables, for a spreadsheet."""

from collections.abc import Sequence

from chary.core.files import StrPath
from chary.core.tables import write_table
from chary.covert.models.ranking import Combination
from chary.covert.studies.finding import Finding


def write_terms(finding: Finding, path: StrPath) -> None:
    factors = finding.study.factors
    rows = (
        [factors.label(e.term), e.value, e.low, e.high, factors.meaning(e.term, e.value)]
        for e in finding.effects
    )
    write_table(path, ["term", "size", "low", "high", "meaning"], rows, private=True)


def write_best(best: Sequence[Combination], path: StrPath) -> None:
    rows = ([each.changes, each.predicted, each.low, each.high] for each in best)
    write_table(path, ["changes", "predicted", "low", "high"], rows, private=True)
