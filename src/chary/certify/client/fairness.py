"""What a verdict means, column by column, in words for someone who is no statistician."""

import math
from dataclasses import dataclass, replace
from decimal import ROUND_DOWN, ROUND_UP, Context, Decimal

from chary.certify.model.schema import Input
from chary.certify.protocol.card import Card
from chary.certify.smoothing.noise import Gaussian
from chary.certify.smoothing.verdict import Verdict
from chary.core.errors import InputError
from chary.core.tables import Table

# Noise of one size on more columns than this is described as a distance, as for an image.
_MOST_LISTED = 20


@dataclass(frozen=True)
class Allowance:
    """A column may change by less than `alone`, or by less than `together` as the others do."""

    column: str
    alone: float
    together: float


@dataclass(frozen=True)
class Certificate:
    """Whom else a decision holds for. `str` gives it in plain words.

    Attributes:
        decision: The class's name, or None.
        reason: Why the service abstains.
        radius: The certified radius, in the `norm` of the noise.
        error_probability: The most by which the claim may be wrong, as a probability.
        allowances: How far each numeric column may change.
    """

    decision: str | None
    reason: str | None
    radius: float
    norm: str | None
    error_probability: float
    allowances: tuple[Allowance, ...] = ()
    #: Categorical columns in which any one change is covered, the rest staying as they are.
    any_value: tuple[str, ...] = ()
    #: Columns that the model never sees.
    left_out: tuple[str, ...] = ()
    not_covered: tuple[str, ...] = ()
    #: Empty cells, and what the model took them for.
    filled: tuple[tuple[str, float], ...] = ()
    #: Cells that are none of their column's listed categories.
    unlisted: tuple[str, ...] = ()
    #: Without the record: the columns whose allowance holds only if the cell was not empty.
    unless_empty: tuple[str, ...] = ()
    #: Whether the fields above speak of columns. If not, the claim is the radius alone.
    by_column: bool = False
    #: A regression's prediction.
    value: float | None = None

    @property
    def stated_radius(self) -> str:
        """The radius to three digits, never rounded up."""
        return down(self.radius)

    def __str__(self) -> str:
        if self.reason:
            return f"No decision: {self.reason}"
        lines = [
            f"Decision: {self.decision}" if self.value is None else f"Value: {self.value:,.5g}"
        ]
        lines += [f"{name} was empty, and was taken as {value:g}." for name, value in self.filled]
        lines += [
            f"{name} was taken as none of the values the model knows." for name in self.unlisted
        ]
        if not self.radius:
            return "\n".join([*lines, "It comes without a certificate."])
        if self.allowances or self.any_value:
            lines.append(
                "Anyone who differs from this record in one of these ways is decided alike:"
            )
            lines += [
                f"  {a.column}: less than {down(a.alone)} higher or lower" for a in self.allowances
            ]
            lines += [f"  {name}: any other value" for name in self.any_value]
        elif not self.by_column:
            lines.append(
                f"Any input at an {self.norm} distance below {self.stated_radius} is decided alike."
                if self.norm != "Mahalanobis"
                else f"Any input less than {self.stated_radius} standard deviations of the noise "
                "away is decided alike."
            )
        if len(self.allowances) > 1:
            limits = ", ".join(f"{a.column} {down(a.together)}" for a in self.allowances)
            lines.append(f"If these numbers all change at once, the limits are: {limits}.")
        if self.unless_empty:
            lines.append(
                f"No limit holds for a cell that was left empty in: {', '.join(self.unless_empty)}."
            )
        if self.left_out:
            lines.append(
                f"The model never sees {', '.join(self.left_out)}, so a change there alters "
                "nothing. Other columns may still hint at them."
            )
        if self.not_covered:
            lines.append(
                f"Not covered, so a change may alter the decision: {', '.join(self.not_covered)}."
            )
        percent = Context(2, ROUND_UP).create_decimal(f"{100 * self.error_probability:.6g}")
        lines.append(
            f"The chance of a wrong certificate is at most {percent:f}%. "
            "On a similar case, the service may decline to decide."
        )
        return "\n".join(lines)


def down(limit: float) -> str:
    """Three digits of a limit, never rounded up."""
    return f"{Context(3, ROUND_DOWN).create_decimal(Decimal(repr(limit))).normalize():,f}"


def explain(card: Card, verdict: Verdict, x: Input | None = None) -> Certificate:
    """A verdict in plain words, column by column.

    Args:
        card: The card of the service that answered.
        verdict: Its answer.
        x: The raw row, so that its empty cells can be named.
    """
    schema, noise, radius = card.schema, card.noise, verdict.radius or 0.0
    row = schema.cells(x) if schema.columns and x is not None else None  # type: ignore[arg-type]
    if isinstance(row, Table) and len(row) != 1:
        raise InputError(f"A verdict is about one row, but {len(row):,} were given.")
    gaps = [c for c in schema.columns if isinstance(row, Table) and c.gaps(row).any()]
    basics = Certificate(
        verdict.name,
        verdict.reason,
        radius,
        verdict.norm,
        verdict.error_probability,
        value=verdict.value,
        filled=tuple((column.name, column.fill) for column in gaps if not column.categories),
        unlisted=tuple(column.name for column in gaps if column.categories),
    )
    if noise is None or verdict.label is None:
        return basics
    reach = noise.reach(radius, schema.inputs)
    if not schema.columns or (noise.norm != "Mahalanobis" and len(schema.columns) > _MOST_LISTED):
        uncovered = tuple(map(schema.describe_input, noise.uncovered()))
        return replace(basics, left_out=schema.left_out, not_covered=uncovered)

    # Changes add in squares under independent Gaussian noise. Else the triangle inequality serves.
    independent = isinstance(noise, Gaussian) and noise.covariance is None
    sharing = math.sqrt if independent else float
    alone: dict[str, float] = {}
    any_value: list[str] = []
    not_covered: list[str] = []
    for column, span in schema.spans.items():
        if column.categories:
            covered = reach[span].min() > sharing(2)  # one input falls to 0, another rises to 1
            (any_value if covered else not_covered).append(column.name)
        elif reach[span.start] and not (column.flags_missing and column in gaps):
            alone[column.name] = float(reach[span.start])
        else:
            not_covered.append(column.name)
    allowances = tuple(
        Allowance(n, limit, limit / sharing(len(alone))) for n, limit in alone.items()
    )
    flagged = tuple(c.name for c in schema.columns if c.flags_missing and c.name in alone)
    return replace(
        basics,
        allowances=allowances,
        any_value=tuple(any_value),
        left_out=schema.left_out,
        not_covered=tuple(not_covered),
        unless_empty=() if isinstance(row, Table) else flagged,
        by_column=True,
    )
