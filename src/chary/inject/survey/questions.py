"""What can be asked of a table's column: its shares, its mean, or its line on other columns.

A question holds the column's values and the decoys in the form that its estimator takes, and
answers for any subset of the rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from chary.core import checks
from chary.core.errors import InputError
from chary.core.tables import Table
from chary.core.types import Floats, Indices
from chary.inject.domains import arguments
from chary.inject.domains.columns import full_numbers
from chary.inject.domains.declared import Categories, Domain, Range
from chary.inject.estimators.estimates import Estimate
from chary.inject.estimators.frequencies import among_decoys, observed_rates, shares_from
from chary.inject.estimators.means import estimate_mean
from chary.inject.estimators.misfit import lacks_uniform_decoys
from chary.inject.estimators.regression import (
    NOT_UNIFORM,
    DecoyRows,
    estimate_regression,
    unidentified,
)
from chary.inject.mechanisms.schemes import Scheme
from chary.inject.mechanisms.windows import FINE, Windows

Rows = Indices | slice
Source = Domain | Scheme | None
"""What a column holds: values of a domain, the reports of a scheme, or any numbers."""


@dataclass(frozen=True)
class Sampling:
    """The rows to use, and how they came about."""

    rows: Rows
    weights: Floats
    genuine: float
    confidence: float
    fixed_count: bool
    weighted: bool


@dataclass(frozen=True)
class Answer:
    """The result for one set of rows.

    Args:
        estimate: An entry for each label.
        face_value: What taking every row for genuine would give. NaN for a scheme's reports.
        rows: The number of rows.
    """

    estimate: Estimate[Floats]
    face_value: Floats
    rows: int

    def figures(self, entry: int) -> tuple[float | None, float, float, float]:
        """One entry's estimate, the two ends of its interval, and its face value.

        :meta private:
        """
        found = self.estimate
        value = None if found.value is None else float(found.value[entry])
        return (
            value,
            float(found.low[entry]),
            float(found.high[entry]),
            float(self.face_value[entry]),
        )


def is_uniform(decoys: object) -> bool:
    return isinstance(decoys, str) and decoys == "uniform"


def _read(table: Table, name: str, source: Source) -> Floats:
    if isinstance(source, Scheme):
        return source.numbers(source.read_reports(table, name))
    if isinstance(source, Categories):
        return source.levels[source.encode(table, name)]
    return full_numbers(table, name) if source is None else source.read(table, name)


def _uniform_mean(name: str, source: Source) -> float:
    if source is None:
        raise InputError(
            f"Uniform decoys need the range of {name!r}: declare it, such as {name}=0..100. "
            "If it is unknown, use `family='uniform'`; for other decoys, `decoys`."
        )
    return (source.domain if isinstance(source, Scheme) else source).moments[0]


def _uniform_variance(name: str, source: Source, values: Floats, feature: bool) -> float:
    """The decoys' variance, with whatever a scheme adds to its genuine reports put down to them."""
    if not isinstance(source, Scheme):
        assert source is not None
        return (source.for_values(values) if isinstance(source, Range) else source).moments[1]
    sets, odds = source.sets, source.genuine / (1 - source.genuine)
    if isinstance(sets, Windows) and isinstance(source.domain, Range) and sets.width >= FINE:
        blur = (sets.reports**2 - 1) / 12 + odds * (sets.width**2 + 1) / 12
        return blur * (source.domain.width / sets.steps) ** 2
    if feature:
        raise InputError(
            f"The reports in {name!r} ({source.name}) do not show its variance, so it cannot be a "
            "feature of a line. It would have to be mixed as a lookalike."
        )
    return 0.0  # a line does not depend on the variance of its response


class Question(ABC):
    quantity: str
    labels: tuple[str, ...]
    bounds: tuple[float, float] | None = None
    blind = False
    """The decoys could be anything."""

    def face_value(self, sampling: Sampling) -> Floats:
        """What taking every row for genuine would give. Reports have no face value."""
        return np.full(len(self.labels), np.nan)

    @abstractmethod
    def answer(self, on: Sampling) -> Estimate[Floats]: ...


def as_vector(found: Estimate[float]) -> Estimate[Floats]:
    value = None if found.value is None else np.array([found.value])
    low, high = np.array([[found.low], [found.high]])
    return Estimate(value, low, high, found.confidence, found.method, found.notes)


class ReportedShares(Question):
    quantity, bounds = "share", (0.0, 1.0)

    def __init__(self, table: Table, name: str, scheme: Scheme) -> None:
        assert isinstance(scheme.domain, Categories)
        self.labels, self.scheme = tuple(map(str, scheme.domain.names)), scheme
        self.codes = scheme.read_reports(table, name)

    def answer(self, on: Sampling) -> Estimate[Floats]:
        weights = on.weights if on.weighted else None
        return self.scheme.shares(self.codes[on.rows], weights, on.confidence)


class Shares(Question):
    quantity, bounds = "share", (0.0, 1.0)

    def __init__(self, table: Table, name: str, domain: Categories, decoys: Any) -> None:
        self.labels, self.domain = tuple(map(str, domain.names)), domain
        self.codes, self.blind = domain.encode(table, name), decoys is None
        if isinstance(decoys, Table):
            decoys = np.bincount(domain.encode(decoys, name), minlength=domain.size) / len(decoys)
        elif isinstance(decoys, Mapping):
            codes = domain.look_up(list(map(str, decoys)))
            if (codes < 0).any():
                unknown = list(decoys)[int(codes.argmin())]
                raise InputError(f"The decoys name {unknown!r}, an unknown category of {name!r}.")
            chances = arguments.probabilities(list(decoys.values()), "The decoys' probabilities")
            decoys = np.bincount(codes, chances, domain.size)
        elif not (decoys is None or isinstance(decoys, str) or np.ndim(decoys) == 1):
            raise InputError(
                "Decoys among categories are uniform, unknown, a table, or a probability for each. "
                "For the mean of a number, add `mean=True`."
            )
        self.decoys = decoys

    def face_value(self, sampling: Sampling) -> Floats:
        weights = sampling.weights if sampling.weighted else None
        totals = np.bincount(self.codes[sampling.rows], weights, len(self.labels))
        return totals / float(totals.sum())

    def answer(self, on: Sampling) -> Estimate[Floats]:
        codes, weights = self.codes[on.rows], on.weights if on.weighted else None
        seen = observed_rates(
            lambda each: np.bincount(codes, each, len(self.labels)).astype(float),
            len(codes),
            weights,
        )
        tally = among_decoys(*seen, on.genuine, self.decoys)
        return shares_from(tally, self.domain.names, on.confidence, on.fixed_count, weights=weights)


class Mean(Question):
    quantity = "mean"

    def __init__(
        self, table: Table, name: str, domain: Source, decoys: Any, family: str | None
    ) -> None:
        self.labels, self.family, self.blind = (name,), family, decoys is None and family is None
        self.values = _read(table, name, domain)
        self.scheme = domain if isinstance(domain, Scheme) else None
        if domain is not None:
            self.bounds = (domain.domain if isinstance(domain, Scheme) else domain).ends
        if isinstance(decoys, Table):
            decoys = float(_read(decoys, name, domain).mean())
        elif isinstance(decoys, Mapping):
            chances = arguments.probabilities(list(decoys.values()), "The decoys' probabilities")
            decoys = float(
                chances @ checks.numbers(list(decoys), "For a mean, the decoys' values", 1)
            )
        elif is_uniform(decoys) and not isinstance(domain, Range):
            decoys = _uniform_mean(name, domain)
        self.decoys = decoys

    def face_value(self, sampling: Sampling) -> Floats:
        if self.scheme:
            return super().face_value(sampling)
        return np.array([sampling.weights @ self.values[sampling.rows]])

    def answer(self, on: Sampling) -> Estimate[Floats]:
        if self.scheme:
            return as_vector(self.scheme.mean(self.values[on.rows], on.weights, on.confidence))
        found = estimate_mean(
            self.values[on.rows], on.genuine, self.decoys, family=self.family, bounds=self.bounds,
            weights=on.weights, confidence=on.confidence, fixed_count=on.fixed_count,
        )  # fmt: skip
        return as_vector(found)


class Regression(Question):
    quantity = "coefficient"

    def __init__(
        self,
        table: Table,
        domains: Mapping[str, Source],
        decoys: Any,
        family: str | None,
        column_shares: Sequence[float] | None,
    ) -> None:
        """`domains` has the features and then the response, as have `column_shares`."""
        self.labels, self.family = ("(intercept)", *list(domains)[:-1]), family
        self.blind = decoys is None and family is None
        self.reported = any(isinstance(each, Scheme) for each in domains.values())
        self.values = np.column_stack([_read(table, *each) for each in domains.items()])
        shares = column_shares or [0.0] * len(domains)
        # With `column_shares` each column has its own share, by a recipe that needs no test.
        tested = is_uniform(decoys) and column_shares is None
        self.ranges = [each if tested else None for each in domains.values()]
        if isinstance(decoys, Table):
            planted = [
                _read(decoys, *each) if share < 1 else np.zeros(len(decoys))
                for each, share in zip(domains.items(), shares, strict=True)
            ]
            decoys = DecoyRows.like(np.column_stack(planted))
        elif is_uniform(decoys):
            columns = list(zip(domains, domains.values(), self.values.T, strict=True))
            if column_shares is None and not any(list(domains.values())[:-1]):
                decoys = _uniform_mean(*columns[-1][:2])  # only the responses are planted
            else:
                mean, variance = np.zeros((2, len(columns)))
                for place, column in enumerate(columns):
                    if shares[place] < 1:
                        mean[place] = _uniform_mean(*column[:2])
                        variance[place] = _uniform_variance(*column, place < len(columns) - 1)
                decoys = DecoyRows(mean, np.diag(variance))
        self.decoys = decoys
        self.column_shares = column_shares if isinstance(decoys, DecoyRows) else None
        if column_shares and self.column_shares is None and min(column_shares[:-1]) < 1:
            raise InputError(
                "Features were overwritten too, so a line needs the decoys of every column: "
                "uniform ones, or the table that they were drawn from (as `decoys`)."
            )

    def face_value(self, sampling: Sampling) -> Floats:
        if self.reported:
            return super().face_value(sampling)
        rows, roots = self.values[sampling.rows], np.sqrt(sampling.weights)[:, None]
        centre = sampling.weights @ rows
        centred = roots * (rows - centre)
        slopes = np.linalg.lstsq(centred[:, :-1], centred[:, -1], rcond=None)[0]
        return np.append(centre[-1] - centre[:-1] @ slopes, slopes)

    def answer(self, on: Sampling) -> Estimate[Floats]:
        rows = self.values[on.rows]
        for values, span in zip(rows.T, self.ranges, strict=True):
            if isinstance(span, Range) and lacks_uniform_decoys(
                values, on.weights, on.genuine, (span.low, span.high)
            ):
                return unidentified(len(self.labels), on.confidence, NOT_UNIFORM)
        return estimate_regression(
            rows[:, :-1], rows[:, -1], self.column_shares or on.genuine, self.decoys,
            family=self.family, weights=on.weights, confidence=on.confidence,
            fixed_count=on.fixed_count,
        )  # fmt: skip
