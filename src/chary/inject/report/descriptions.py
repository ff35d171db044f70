"""A result in words, as a table and as a picture: for the terminal, a plot or an HTML page."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from chary.core.errors import listing
from chary.core.files import StrPath
from chary.core.report import Report
from chary.inject.estimators.frequencies import MOSTLY_NOISE, TopItem
from chary.inject.mechanisms.schemes import Scheme
from chary.inject.release.planning import Plan
from chary.inject.report import pictures
from chary.inject.report.pictures import Entry, Picture
from chary.inject.survey.findings import Findings
from chary.inject.survey.sizing import Assessment

_LISTED_IN_FULL = 50


@dataclass(frozen=True)
class Description:
    """A result, laid out for people. `describe` makes one.

    Args:
        title: A heading.
        summary: What was found, in sentences.
        picture: Its plot.
        names: The table's headings.
        rows: The table.
        cautions: What to know before relying on it.
    """

    title: str
    summary: Sequence[str]
    picture: Picture
    names: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    cautions: Sequence[str] = ()

    def plot(self, path: StrPath) -> None:
        """Draw the picture.

        Args:
            path: A PNG, SVG or PDF file.
        """
        self.picture.save(path)

    def report(self, path: StrPath) -> None:
        """Write all of it as one page.

        Args:
            path: An HTML file.
        """
        page = Report(self.title)
        for sentence in self.summary:
            page.paragraph(sentence)
        for caution in self.cautions:
            page.notice(caution, "warning")
        with page.figure(self.picture.caption, height=self.picture.height) as figure:
            self.picture.draw(figure)
        if self.rows:
            page.table(self.names, self.rows)
        if self.picture.numbers:
            page.table(*self.picture.numbers())
        page.save(path)


def describe(result: Findings | Plan | Assessment, *, top: int | None = None) -> Description:
    """Lay a result out for people.

    Args:
        result: From `estimate`, `plan` or `bound`.
        top: List only the categories that stand out from the noise, and at most this many. That
            is the default where there are over 50, and most of their shares are noise.
    """
    if isinstance(result, Findings):
        return _findings(result, top)
    return _plan(result) if isinstance(result, Plan) else _assessment(result)


def _findings(findings: Findings, top: int | None) -> Description:
    overall, used = findings.overall.estimate, findings.mechanism
    origin = f"a share of {findings.genuine:.4g} genuine"
    if used is not None:
        origin = f"randomised at epsilon {used.epsilon:.4g} ({used.name})"
    method = "" if used and overall.method == used.name else f" Method: {overall.method}."
    summary = [f"{findings.overall.rows:,} rows, {origin}.{method}"]
    level = f"{100 * overall.confidence:g}%"
    listed = None
    if top is not None or (
        MOSTLY_NOISE in overall.notes and len(findings.labels) > _LISTED_IN_FULL
    ):
        listed = findings.top(top)
        summary.append(
            f"{len(listed):,} of {len(findings.labels):,} categories, whose shares are surely "
            f"above the average. With {level} confidence, their intervals all hold at once."
            if listed
            else f"None of the {len(findings.labels):,} categories stands out from the noise."
        )
        if listed and findings.groups:
            summary.append("The groups' intervals hold one at a time.")
    else:
        summary[0] += f" Intervals are at {level}."
        if MOSTLY_NOISE in overall.notes:
            clear = [findings.labels[item.position] for item in findings.top()]
            summary.append(
                f"Surely above the average share: {listing(clear) or 'none'}. "
                "Any other high share may be luck."
            )

    entries = _entries(findings, listed)
    first = {"share": findings.column, "coefficient": "term"}.get(findings.quantity, "column")
    names = [findings.by or "", first, findings.quantity, "low", "high", "face value"]
    faces = any(not math.isnan(entry.face_value) for entry in entries)
    shown = slice(0 if findings.by else 1, None if faces else -1)
    rows = [[entry.group, entry.label, *_figures(entry)][shown] for entry in entries]
    cautions = [note for note in overall.notes if listed is None or note != MOSTLY_NOISE]
    cautions += [
        f"{group}: {note}"
        for group, answer in findings.groups.items()
        for note in answer.estimate.notes
        if note not in overall.notes
    ]
    cautions += [*findings.notes, *(f"Assumed: {each}" for each in findings.assumptions)]
    title, picture = f"Estimates for {findings.column}", pictures.of_findings(findings, entries)
    return Description(title, summary, picture, names[shown], rows, cautions)


def _entries(findings: Findings, listed: list[TopItem] | None) -> list[Entry]:
    places = range(len(findings.labels)) if listed is None else [item.position for item in listed]
    entries = [
        Entry(group, findings.labels[place], *answer.figures(place))
        for group, answer in [("(all)", findings.overall), *findings.groups.items()]
        for place in places
    ]
    for row, item in enumerate(listed or []):
        entries[row] = entries[row]._replace(low=item.low, high=item.high)
    return entries


def _figures(entry: Entry) -> list[object]:
    """Floats print with four digits. An interval that those would blur is written out in full."""
    figures = [None if each is None or np.isnan(each) else each for each in entry[2:]]
    width = entry.high - entry.low
    if not 0 < width < 0.01 * max(abs(entry.low), abs(entry.high)):
        return ["-" if figure is None else figure for figure in figures]
    decimals = min(15, max(0, 1 - math.floor(math.log10(width))))
    return ["-" if figure is None else f"{figure:,.{decimals}f}" for figure in figures]


def _scheme(scheme: Scheme) -> str:
    return f"{scheme.name}, with reports of {scheme.bits} bits" if scheme.spread else scheme.name


def _plan(plan: Plan) -> Description:
    appended = f", in {plan.rows:,} rows" if plan.rows != plan.records else ""
    lines = [f"Records:        {plan.records:,}{appended}"]
    if plan.scheme:
        lines.append(f"Scheme:         {_scheme(plan.scheme)}")
    reports = plan.scheme is not None and plan.scheme.spread is not None
    if not reports:
        lines.append(f"Genuine share:  {plan.genuine:.4g}")
    lines += [
        "Epsilon:        none for appended rows, or for a range without a step"
        if plan.epsilon is None
        else f"Epsilon:        {plan.epsilon:.4g}",
        f"Error:          {plan.error:.3g} at most (root mean squared)",
    ]
    if not reports:
        lines.append(
            f"Against unknown decoys, an error of {plan.blind_floor:.3g} would remain at any size."
        )
    return Description("A plan", lines, pictures.of_plan(plan), cautions=plan.notes)


def _assessment(found: Assessment) -> Description:
    point, problem = found.point, found.problem
    learner = "an informed" if problem.attack == "uniform" else "a blind"
    setting = (
        f"a share of {point.genuine:.4g} genuine, {problem.attack} decoys, and {learner} learner"
    )
    lines = [f"{point.records:,} records, {setting}."]
    if found.scheme:
        lines.append(f"Scheme: {_scheme(found.scheme)}, at epsilon {found.scheme.epsilon:.4g}.")
    lines += [
        f"For {problem.subject}, every estimator has a worst-case RMSE of at least "
        f"{point.bound.rmse:.3g}.",
        "Chary has no estimator to simulate for this attack, or at this size."
        if point.simulated is None
        else f"Chary's reached {point.simulated:.3g} in simulation.",
        f"For the hardest pair of truths, these are worth {point.bound.effective_records:,.0f} "
        "clean records.",
    ]
    title, picture = "What can be learned among decoys", pictures.of_curves(found)
    return Description(title, lines, picture, cautions=found.notes)
