"""What can be asked of a table's column: its shares, its mean, or its line on other columns.

A question holds the column's values and the decoys in the form that its estimator takes, and
answers for any subset of the rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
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
from chary.inject.estimators.frequencies import MISFIT, weighted_frequencies
from chary.inject.estimators.means import estimate_mean
from chary.inject.estimators.misfit import lacks_uniform_decoys
from chary.inject.estimators.regression import (
    NOT_UNIFORM,
    DecoyRows,
    estimate_regression,
    unidentified,
)

Rows = Indices | slice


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
    estimate: Estimate[Floats]
    face_value: Floats
    """What taking every row for genuine would give."""
    rows: int

    def figures(self, entry: int) -> tuple[float | None, float, float, float]:
        """One entry's estimate, the two ends of its interval, and its face value."""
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


def _read(table: Table, name: str, domain: Domain | None) -> Floats:
    if isinstance(domain, Categories):
        return _levels(name, domain)[domain.encode(table, name)]
    return full_numbers(table, name) if domain is None else domain.read(table, name)


def _levels(name: str, domain: Categories) -> Floats:
    return checks.numbers(domain.names, f"For a mean or a line, the categories of {name!r}", 1)


def _uniform_moments(name: str, domain: Domain | None, values: Floats) -> tuple[float, float]:
    """The mean and variance of uniform decoys. Categories may be numbers, such as 1 to 5."""
    if isinstance(domain, Range):
        return (domain.low + domain.high) / 2, domain.for_values(values).variance
    if domain is None:
        raise InputError(
            f"Uniform decoys need the range of {name!r}: declare it, such as {name}=0..100. "
            "If it is unknown, use `family='uniform'`; for other decoys, `decoys`."
        )
    levels = _levels(name, domain)
    return float(levels.mean()), float(levels.var())


class Shares:
    quantity = "share"

    def __init__(self, table: Table, name: str, domain: Categories, decoys: Any) -> None:
        self.labels = tuple(map(str, domain.names))
        self.codes = domain.encode(table, name)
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
        def among(decoys: Any) -> Estimate[Floats]:
            return weighted_frequencies(
                self.codes[on.rows], len(self.labels), on.weights if on.weighted else None,
                on.genuine, decoys, on.confidence, on.fixed_count,
            )  # fmt: skip

        found = among(self.decoys)
        if MISFIT not in found.notes:
            return found
        instead = "These intervals hold for any decoys, if the genuine share is right."
        return replace(among(None), notes=(MISFIT, instead))


class Mean:
    quantity = "mean"

    def __init__(
        self, table: Table, name: str, domain: Domain | None, decoys: Any, family: str | None
    ) -> None:
        self.labels, self.family = (name,), family
        self.values = _read(table, name, domain)
        self.bounds = (domain.low, domain.high) if isinstance(domain, Range) else None
        if isinstance(domain, Categories):
            levels = _levels(name, domain)
            self.bounds = float(levels.min()), float(levels.max())
        if isinstance(decoys, Table):
            decoys = float(_read(decoys, name, domain).mean())
        elif isinstance(decoys, Mapping):
            chances = arguments.probabilities(list(decoys.values()), "The decoys' probabilities")
            decoys = float(
                chances @ checks.numbers(list(decoys), "For a mean, the decoys' values", 1)
            )
        elif is_uniform(decoys) and not isinstance(domain, Range):
            decoys = _uniform_moments(name, domain, self.values)[0]
        self.decoys = decoys

    def face_value(self, sampling: Sampling) -> Floats:
        return np.array([sampling.weights @ self.values[sampling.rows]])

    def answer(self, on: Sampling) -> Estimate[Floats]:
        found = estimate_mean(
            self.values[on.rows], on.genuine, self.decoys, family=self.family, bounds=self.bounds,
            weights=on.weights, confidence=on.confidence, fixed_count=on.fixed_count,
        )  # fmt: skip
        value = None if found.value is None else np.array([found.value])
        low, high = np.array([[found.low], [found.high]])
        return Estimate(value, low, high, found.confidence, found.method, found.notes)


class Regression:
    quantity = "coefficient"

    def __init__(
        self,
        table: Table,
        domains: Mapping[str, Domain | None],
        decoys: Any,
        family: str | None,
        column_shares: Sequence[float] | None,
    ) -> None:
        """`domains` has the features and then the response, as have `column_shares`."""
        self.labels, self.family = ("(intercept)", *list(domains)[:-1]), family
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
                decoys = _uniform_moments(*columns[-1])[0]  # only the responses are planted
            else:
                mean, variance = np.transpose([
                    _uniform_moments(*column) if share < 1 else (0.0, 0.0)
                    for column, share in zip(columns, shares, strict=True)
                ])  # fmt: skip
                decoys = DecoyRows(mean, np.diag(variance))
        self.decoys = decoys
        self.column_shares = column_shares if isinstance(decoys, DecoyRows) else None
        if column_shares and self.column_shares is None and min(column_shares[:-1]) < 1:
            raise InputError(
                "Features were overwritten too, so a line needs the decoys of every column: "
                "uniform ones, or the table that they were drawn from (as `decoys`)."
            )

    def face_value(self, sampling: Sampling) -> Floats:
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


Question = Shares | Mean | Regression
