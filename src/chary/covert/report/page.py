"""What the report says, in the user's units and level names."""

import math
from collections.abc import Sequence

from chary.core.files import StrPath
from chary.core.report import Report
from chary.covert.report import plots
from chary.covert.report.trees import draw_tree
from chary.covert.studies.finding import Finding
from chary.covert.studies.study import Study

_MOST_EFFECTS = 40
_MOST_OFFSETS = 40


def write_report(findings: Sequence[Finding], path: StrPath, *, lowest: bool = False) -> None:
    """One page for the findings of one study, one for each response."""
    study = findings[0].study
    page = Report("Covert study of " + ", ".join(f.model.response for f in findings))
    if study.plan.weakened:
        page.notice(study.plan.hiding, "warning")
    for finding in findings:
        prefix = f"{finding.model.response}: " if len(findings) > 1 else ""
        _summary(page, finding, prefix)
        if len(finding.effects) > 1:
            _effects(page, finding, prefix)
        if len(finding.effects) > 1 or finding.enough_data:
            _best(page, finding, prefix, lowest)
        _labs(page, finding, prefix)
        page.heading(f"{prefix}What the lab could learn")
        page.paragraph(finding.exposure.statement)
    _design(page, study)
    page.save(path, private=True)


def _summary(page: Report, finding: Finding, prefix: str) -> None:
    if prefix:
        page.heading(f"{prefix}Summary")
    if finding.advice:
        page.notice(finding.advice, "warning")
    page.notice(finding.verification.statement, "good" if finding.verified else "plain")
    fit = finding.estimate.fit
    facts = {
        "Terms found": len(finding.effects) - 1,
        "Held-out R²": f"{finding.held_out_r2:.3f}",
        "Scatter about the model (sd)": _tidy(finding, finding.noise),
        "Rows learned from": fit.rows_used,
        "Rows without a result": finding.failed,
        "Wild or impossible results set aside": finding.set_aside,
    }
    page.facts(facts)


def _effects(page: Report, finding: Finding, prefix: str) -> None:
    factors, tree = finding.study.factors, finding.tree
    if tree is not None:
        page.heading(f"{prefix}Decision tree")
        caption = "The learned tree." if finding.model.tree else "A tree that imitates the terms."
        with page.figure(caption, 9, 4.6) as figure:
            levels = list(zip(factors.off, factors.on, strict=True))
            draw_tree(figure.subplots(), tree, factors.names, levels)
    page.heading(f"{prefix}Effects")
    shown = finding.effects[: _MOST_EFFECTS + 1]
    dense = len(finding.model.polynomial.sizes) > len(finding.effects)
    page.paragraph(
        f"These are the terms of {finding.model.response}. Each adds its size when an even number "
        "of its factors are on, and subtracts it otherwise."
        + (" The predictions also use terms too small to be sure of singly." if dense else "")
        + (f" The largest {_MOST_EFFECTS} are shown." if len(shown) < len(finding.effects) else "")
    )
    height = 1.0 + 0.24 * min(len(shown) - 1, plots.MOST_BARS)
    with page.figure("The largest terms, with 95% confidence intervals.", 7.5, height) as figure:
        plots.effects(figure.subplots(), finding)
    interaction = next((e.term for e in finding.effects if len(e.term) > 1), None)
    caption = "The labs' results against the model's predictions for the same rows."
    if interaction is not None:
        caption += " Right: mean results across the strongest interaction, with 95% intervals."
    with page.figure(caption, 8.5 if interaction else 4.5, 3.6) as figure:
        plots.fit(figure.add_subplot(1, 2 if interaction else 1, 1), finding)
        if interaction is not None:
            plots.interaction(figure.add_subplot(1, 2, 2), finding, interaction)
    page.table(
        ["Factors", "Size", "95% interval", "Meaning"],
        [
            [
                factors.label(effect.term),
                _tidy(finding, effect.value),
                _interval(finding, effect.low, effect.high),
                factors.meaning(effect.term, effect.value),
            ]
            for effect in shown
        ],
    )


def _best(page: Report, finding: Finding, prefix: str, lowest: bool) -> None:
    page.heading(f"{prefix}Best untested combinations")
    best = finding.best(lowest=lowest)
    if not best:
        page.paragraph("Every combination has been tested.")
        return
    page.paragraph(
        f"The {'lowest' if lowest else 'highest'} predictions for combinations that no lab has "
        "run. Each interval is for the mean response and assumes that the model lacks no term. "
        "The best of many predictions tends to be too good, so test before you rely on one."
    )
    changes = finding.study.factors.changes
    common = set.intersection(*(set(each.on) for each in best)) if len(best) > 1 else set()
    if common:
        page.paragraph(f"All of them switch on: {changes(sorted(common))}.")
    page.table(
        ["Also switched on" if common else "Switched on", "Predicted", "95% interval"],
        [
            [
                changes(factor for factor in each.on if factor not in common),
                _tidy(finding, each.predicted),
                _interval(finding, each.low, each.high),
            ]
            for each in best
        ],
    )


def _labs(page: Report, finding: Finding, prefix: str) -> None:
    checks, offsets = finding.verification.checks, finding.offsets
    if checks or offsets:
        page.heading(f"{prefix}The labs")
    if checks:
        page.table(
            ["Compared", "Rows", "Differing", "By more than", "Such results among all"],
            [
                [c.what, c.rows, c.differing, c.tolerance, f"up to {c.share_bound:.1%}"]
                for c in checks
            ],
        )
    if offsets:
        page.paragraph("These offsets from the overall mean were fitted and removed.")
        largest = sorted(offsets.items(), key=lambda item: -abs(item[1]))[:_MOST_OFFSETS]
        page.table(["Group", "Offset"], sorted(largest))


def _design(page: Report, study: Study) -> None:
    page.heading("The design")
    page.paragraph(study.plan.hiding)
    if study.plan.probing is not None and study.plan.probing.guarantee:
        page.paragraph(study.plan.probing.guarantee)
    page.facts(
        {
            "Cover": study.cover,
            "Labs": study.labs,
            "Rows": len(study.rows),
            "Factors": len(study.factors),
            "Suspects": len(study.suspects),
            "Reference rows sent": study.reference.canaries,
            "Reference rows never sent": len(study.reference.rows) - study.reference.canaries,
        }
    )


def _tidy(finding: Finding, value: float) -> float:
    """Without the digits, far below the largest term, that rounding errors leave."""
    largest = max(abs(effect.value) for effect in finding.effects[1:] or finding.effects) or 1.0
    return round(value, 3 - math.floor(math.log10(largest))) + 0.0


def _interval(finding: Finding, low: float, high: float) -> str:
    if math.isnan(low):
        return ""
    return f"{_tidy(finding, low):.6g}\u00a0to\u00a0{_tidy(finding, high):.6g}".replace("-", "−")
