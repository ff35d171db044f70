"""What the report says, in the user's units and level names."""

import itertools
import math
from collections.abc import Sequence

from chary.core.files import StrPath
from chary.core.report import Report
from chary.covert.analysis.conclusions import Analysis
from chary.covert.designs.record import Design
from chary.covert.report import plots
from chary.covert.report.trees import draw_tree

_MOST_ROWS = 40
_MOST_TIED = 3
_MOST_LETTERS = 240  # of a row in words


def write_report(findings: Sequence[Analysis], path: StrPath, *, lowest: bool = False) -> None:
    """One page for the findings of one study, one for each response."""
    study, responses = findings[0].study, ", ".join(f.model.response for f in findings)
    page = Report(f"Covert study of {responses}" if study else f"Analysis of {responses}")
    if study and study.plan.weakened:
        page.notice(study.plan.hiding, "warning")
    for finding in findings:
        section = _Section(
            page, finding, f"{finding.model.response}: " * (len(findings) > 1), lowest
        )
        section.summary()
        # What makes the predictions comes first, unless it is a surface.
        if not finding.informative:
            parts = [section.best]
        elif finding.model.tree is not None:
            parts = [section.tree, section.best, section.effects, section.terms]
        elif finding.model.surface is None:
            parts = [section.terms, section.tree, section.best, section.effects]
        else:
            parts = [section.best, section.effects, section.tree, section.terms]
        for part in parts:
            part()
        section.labs()
    if study:
        _design(page, study)
    page.save(path, private=True)


class _Section:
    def __init__(self, page: Report, finding: Analysis, prefix: str, lowest: bool) -> None:
        self._page, self._finding, self._prefix, self._lowest = page, finding, prefix, lowest
        spread = float(finding.model.results.std()) if len(finding.model.results) else 0
        self._digits = 2 - math.floor(math.log10(spread or 1))

    def _heading(self, text: str) -> None:
        self._page.heading(self._prefix + text)

    def _tidy(self, value: float) -> float:
        """Without the digits far below the results' spread."""
        return round(value, self._digits) + 0.0

    def _interval(self, low: float, high: float) -> str:
        if math.isnan(low):
            return ""
        return f"{self._tidy(low):.6g}\u00a0to\u00a0{self._tidy(high):.6g}".replace("-", "−")

    def summary(self) -> None:
        page, finding = self._page, self._finding
        if self._prefix:
            self._heading("Summary")
        for warning in filter(None, [finding.advice, finding.calibration, finding.caution]):
            page.notice(warning, "warning")
        statement = finding.verification.statement.replace("`", "")
        page.notice(statement, "good" if finding.verified else "plain")
        page.paragraph(finding.method)
        facts: dict[str, object] = {"Held-out R²": f"{finding.held_out_r2:.3f}"}
        if finding.kept_r2 != finding.held_out_r2:
            facts["The same, without the results set aside"] = f"{finding.kept_r2:.3f}"
        facts["Scatter about the model (sd)"] = self._tidy(finding.noise)
        facts["Rows learned from"] = finding.estimate.fit.rows_used
        facts["Rows without a result"] = finding.failed
        page.facts(facts)
        if aside := finding.set_aside_rows:
            self._heading(f"Results set aside: {len(aside):,}")
            page.paragraph("Measure these again. Each may be a slip, or a real hit.")
            rows = [[e.id, _listed(e.changes.split("; ")), e.value, e.reason] for e in aside]
            page.table(["Id", "Row", "Result", "Why"], rows[:_MOST_ROWS])

    def best(self) -> None:
        page, finding = self._page, self._finding
        self._heading("Best measured rows")
        measured = finding.best_measured(lowest=self._lowest)
        if len(measured) > _MOST_TIED and measured[0].value == measured[-1].value:
            page.paragraph(f"At least {len(measured)} rows tie for the best. These are some.")
            measured = measured[:_MOST_TIED]
        names, values = ["Measured", "Runs"], [[e.value, e.runs] for e in measured]
        if any(e.value != e.reported for e in measured):
            names = ["Without offsets", "As reported", "Runs"]
            values = [[self._tidy(e.value), e.reported, e.runs] for e in measured]
        self._rows([e.changes for e in measured], names, values)
        if best := finding.best(lowest=self._lowest):
            self._heading("Best untested rows")
            page.paragraph(
                f"The {'lowest' if self._lowest else 'highest'} predictions among rows that can be "
                "made. The best of many tends to be too good, so test before you rely on one."
            )
            cells = [[self._tidy(e.predicted), self._interval(e.low, e.high)] for e in best]
            self._rows([e.changes for e in best], ["Predicted", "95% of new results"], cells)
        elif finding.informative:
            page.paragraph("Every combination that can be made has been tested.")

    def _rows(
        self, recipes: list[str], names: list[str], cells: Sequence[Sequence[object]]
    ) -> None:
        """What all the rows have in common is said once."""
        parts = [recipe.split("; ") for recipe in recipes]
        common = set.intersection(*map(set, parts)) if len(parts) > 1 else set()
        if common:
            shared = _listed([part for part in parts[0] if part in common], 2000)
            self._page.paragraph(f"All of them have: {shared}.")
        own = [_listed([part for part in row if part not in common]) for row in parts]
        rows = [[recipe or "(nothing else)", *row] for recipe, row in zip(own, cells, strict=True)]
        self._page.table(["Row", *names], rows)

    def effects(self) -> None:
        page, finding = self._page, self._finding
        model, singles = finding.model, finding.level_effects
        self._heading("Effects")
        base = model.space.baseline
        words = model.factors.recipe(base).replace(
            "(none)", "nothing on" if model.factors.switches else "none"
        )
        value = float(model.expected(model.factors.pack(base))[0])
        page.paragraph(
            f"Each is the change in {model.response} from the baseline row, which is predicted at "
            f"{self._tidy(value):g} and has {words}."
        )
        if shown := singles[: plots.MOST_BARS]:
            caption = f"The largest of {len(singles):,} effects, with 95% intervals."
            with page.figure(caption, 7.5, 1.0 + 0.24 * len(shown)) as figure:
                plots.effects(figure.subplots(), shown, model.response)
        if heat := plots.heat_map(finding):
            with page.figure(heat.caption, 8.5, min(2.6 + 0.15 * len(heat.down), 7)) as figure:
                heat.draw(figure.subplots(), model.response)
        if pairs := finding.pair_effects[:10]:
            page.paragraph("Together, these pairs do more or less than the sum of their effects.")
            cells = [[e.label, self._tidy(e.value), self._interval(e.low, e.high)] for e in pairs]
            page.table(["Pair", "Adds", "95% interval"], cells)
        self._heading("Predicted against measured")
        held_out = finding.estimate.fit.held_out is not None
        caption = (
            "Each row was predicted without its own result." if held_out else "The fitted rows."
        )
        with page.figure(caption, 4.8, 3.8) as figure:
            plots.fit(figure.subplots(), finding)

    def terms(self) -> None:
        page, finding, factors = self._page, self._finding, self._finding.model.factors
        if len(finding.effects) == 1:
            return
        self._heading(f"Terms: {len(finding.effects) - 1:,}")
        page.paragraph(
            "A term is a pattern over all rows, not a change from the baseline. It adds its size "
            "when an even number of its factors are on, and subtracts it otherwise."
        )
        rows = [
            [
                factors.label(e.term),
                self._tidy(e.value),
                self._interval(e.low, e.high),
                factors.meaning(e.term, e.value),
            ]
            for e in finding.effects[: _MOST_ROWS + 1]
        ]
        page.table(["Factors", "Size", "95% interval", "Meaning"], rows)

    def tree(self) -> None:
        finding, factors = self._finding, self._finding.model.factors
        if (tree := finding.tree) is None:
            return
        self._heading("Decision tree")
        caption = "The learned tree." if finding.model.tree else "A tree that imitates the terms."
        with self._page.figure(caption, 9, 4.6) as figure:
            levels = list(zip(factors.off, factors.on, strict=True))
            draw_tree(figure.subplots(), tree, factors.names, levels)

    def labs(self) -> None:
        page, finding = self._page, self._finding
        checks, offsets = finding.verification.checks, finding.offsets
        if checks or offsets:
            self._heading("Checks and offsets")
        if checks:
            page.table(
                ["Compared", "Rows", "Differing", "By more than", "Such results among all"],
                [
                    [c.what, c.rows, c.differing, c.tolerance, f"up to {c.share_bound:.1%}"]
                    for c in checks
                ],
            )
        if offsets:
            level = finding.estimate.level_in_words
            page.paragraph(
                f"The model allows for these offsets from {level}. That of a plate or batch comes "
                "on top of its lab's."
            )
            largest = sorted(offsets.items(), key=lambda item: -abs(item[1]))[:_MOST_ROWS]
            page.table(["Group", "Offset"], [[n, self._tidy(size)] for n, size in sorted(largest)])
        if finding.study is not None:
            exposure = finding.exposure
            self._heading("What the lab could learn")
            page.paragraph(exposure.statement)
            if finding.enough_data and (picks := exposure.picks(finding.model, self._lowest)):
                page.paragraph(picks.statement)


def _listed(parts: list[str], letters: int = _MOST_LETTERS) -> str:
    """As many whole names as fit. The tables beside the report have them all."""
    ends = itertools.accumulate(len(part) + 2 for part in parts)
    count = max(1, sum(end <= letters for end in ends))
    more = f"; and {len(parts) - count:,} more" * (len(parts) > count)
    return plots.shortened("; ".join(parts[:count]), letters) + more


def _design(page: Report, study: Design) -> None:
    page.heading("The design")
    page.paragraph(study.plan.hiding)
    if study.plan.probing is not None and study.plan.probing.guarantee:
        page.paragraph(study.plan.probing.guarantee)
    page.facts(
        {
            "Cover": study.cover,
            "Blind": study.handling.blind,
            "Labs": study.labs,
            "Rows": len(study.rows),
            "Batches": study.batches,
            "Factors": len(study.factors),
            "Suspects": len(study.suspects),
            "Reference rows sent": len(study.canaries),
            "Reference rows never sent": len(study.reference.rows[study.unsent]),
        }
    )
