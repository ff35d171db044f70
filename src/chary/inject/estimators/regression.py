"""The least-squares line of the genuine records."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from chary.core import checks
from chary.core.errors import InputError
from chary.core.types import Floats
from chary.inject.domains import arguments
from chary.inject.domains.arguments import Frozen
from chary.inject.estimators.estimates import (
    ANY_DECOYS,
    Estimate,
    critical_value,
    effective_records,
    unit_weights,
)
from chary.inject.estimators.lines import among_uniform, from_columns, from_responses, from_rows
from chary.inject.estimators.means import UNIFORM_ONLY, mean_of
from chary.inject.estimators.misfit import lacks_uniform_decoys
from chary.inject.estimators.mixtures import fit_mixture

MAX_FEATURES = 500
MAX_BLIND_FEATURES = 30
NOT_UNIFORM = "Part of the range holds fewer records than uniform decoys alone would put there."


@dataclass(frozen=True)
class DecoyRows:
    """Decoys that are whole rows: the features, and then the response.

    Args:
        mean: The mean of each column.
        covariance: The covariance matrix of the columns.
    """

    mean: ArrayLike
    covariance: ArrayLike

    @classmethod
    def uniform(cls, bounds: Sequence[tuple[float, float]]) -> Self:
        """Decoys that are uniform over a box.

        Args:
            bounds: A (low, high) for each feature, and one for the response.
        """
        low, high = np.array([checks.interval(ends, "bounds") for ends in bounds]).T
        return cls((low + high) / 2, np.diag((high - low) ** 2 / 12))

    @classmethod
    def like(cls, rows: ArrayLike) -> Self:
        """Decoys that are drawn from a sample.

        Args:
            rows: The sample, with the response in its last column.
        """
        sample = checks.numbers(rows, "The decoy rows", 2)
        return cls(sample.mean(axis=0), np.cov(sample, rowvar=False, bias=True))


@dataclass(frozen=True)
class DecoyLine:
    """Decoys whose features look genuine, and whose response follows a line of its own.

    Args:
        coefficients: The intercept, and then the slopes.
    """

    coefficients: ArrayLike


def estimate_regression(
    x: ArrayLike,
    y: ArrayLike,
    genuine: float | Sequence[float],
    decoys: DecoyRows | DecoyLine | Frozen | float | None,
    *,
    family: str | None = None,
    weights: ArrayLike | None = None,
    confidence: float = 0.95,
    fixed_count: bool = False,
) -> Estimate[Floats]:
    """The least-squares line of the genuine records: its intercept, and then its slopes.

    Args:
        x: The features, one row for each record.
        y: The responses.
        genuine: The share of genuine records. If each column was overwritten on its own, one
            share for each, the response last, together with `DecoyRows`.
        decoys: `DecoyRows`, a `DecoyLine`, or the distribution or mean of a decoy's response if it
            ignores the features. None if they are unknown.
        family: For unknown decoys. "linear" is a second line, both with normal noise. "uniform" is
            responses uniform over a range that holds the genuine ones, whose noise is symmetric.
            With None, nothing can be said.
        weights: A survey weight for each record.
        confidence: The level of each interval.
        fixed_count: Exactly that share is genuine, and not each record by chance.
    """
    response = checks.numbers(y, "The responses", 1)
    features = checks.numbers(np.asarray(x)[:, None] if np.ndim(x) == 1 else x, "The features", 2)
    if len(features) != len(response):
        raise InputError(
            f"There are {len(features)} rows of features, but {len(response)} responses."
        )
    most = MAX_FEATURES if family is None else MAX_BLIND_FEATURES
    size = 1 + checks.whole(features.shape[1], "The number of features", 1, most)
    confidence, shares = (
        checks.probability(confidence, "confidence"),
        unit_weights(weights, len(response)),
    )
    critical = critical_value(confidence, shares, size)
    by_column = np.ndim(genuine) > 0
    if by_column and (not isinstance(decoys, DecoyRows) or np.shape(genuine) != (size,)):
        raise InputError(
            f"Shares by column need DecoyRows, and one share for each of {size} columns."
        )
    kept = np.array([arguments.share(each) for each in np.ravel(genuine).tolist()])
    if family is not None:
        checks.choice(family, "family", ["linear", "uniform"])
        if decoys is not None:
            raise InputError("A family is for a blind learner. Give decoys or a family, not both.")

    # Centred and scaled, so that years or incomes cost no precision.
    centre = np.append(shares @ features, shares @ response)
    rows = np.column_stack([features, response]) - centre
    scale = np.sqrt(shares @ rows**2)
    scale[scale <= 1e-14 * np.abs(centre)] = np.inf
    rows = np.column_stack([np.ones(len(rows)), rows / scale])
    design = rows[:, :-1]
    if np.linalg.eigvalsh(design.T @ (shares[:, None] * design))[0] < 1e-12:
        raise InputError("A feature is constant, or a combination of the others. Leave it out.")
    scale[np.isinf(scale)] = 1.0
    to_units = scale[-1] * np.diag(np.append(1, 1 / scale[:-1]))
    to_units[0, 1:] = -centre[:-1] * np.diag(to_units)[1:]
    offset = centre[-1] * np.eye(size)[0]

    method, alpha = "informed, debiased moments", float(kept[0])
    if isinstance(decoys, DecoyRows):
        moments = _moments(decoys, centre, scale)
        if by_column:
            fit = from_columns(rows, shares, np.append(1, kept), moments)
        else:
            fit = from_rows(rows, shares, alpha, moments, fixed_count)
    elif decoys is not None or alpha == 1:
        line = np.linalg.solve(to_units, _line(0.0 if decoys is None else decoys, size) - offset)
        rows[:, -1] = (rows[:, -1] - (1 - alpha) * design @ line) / alpha
        fit = from_responses(rows, shares, alpha if fixed_count else 1.0, line)
    elif family == "linear":
        raw = np.column_stack([design[:, 0], features])
        why = "The records are not two lines with normal noise, so that fit would be biased."
        found = fit_mixture(raw, response, shares, alpha, "normal", confidence)
        return found or unidentified(size, confidence, why)
    elif family == "uniform":
        if lacks_uniform_decoys(response, shares, alpha, (response.min(), response.max())):
            return unidentified(size, confidence, NOT_UNIFORM)
        method, fit = "blind, uniform decoys", among_uniform(design, rows[:, -1], shares, alpha)
    else:
        why = "Unknown decoys can tilt a line to any slope. Name the decoys, or their family."
        return unidentified(size, confidence, why)

    if fit is None:
        why = (
            "The genuine records cannot be told from the decoys' noise well enough to fix a "
            "line. It takes more records, or a larger genuine share."
        )
        return unidentified(size, confidence, why, method)
    value = offset + to_units @ fit.coefficients
    margin = critical * fit.errors(to_units, effective_records(shares))
    notes = (UNIFORM_ONLY,) if family == "uniform" and alpha < 1 else ()
    return Estimate(value, value - margin, value + margin, confidence, method, notes)


def unidentified(
    size: int, confidence: float, why: str, method: str = ANY_DECOYS
) -> Estimate[Floats]:
    return Estimate(None, np.full(size, -np.inf), np.full(size, np.inf), confidence, method, (why,))


def _line(decoys: DecoyLine | Frozen | float, size: int) -> Floats:
    if isinstance(decoys, str):
        raise InputError("For uniform decoys give DecoyRows.uniform(bounds), or family='uniform'.")
    if not isinstance(decoys, DecoyLine):
        return np.asarray(mean_of(decoys, None) * np.eye(size)[0])
    line = checks.numbers(decoys.coefficients, "The decoys' coefficients", 1)
    if len(line) != size:
        raise InputError(f"The decoys' line needs {size} coefficients, the intercept first.")
    return line


def _moments(decoys: DecoyRows, centre: Floats, scale: Floats) -> Floats:
    """E[zzᵀ] of the decoys, for z = (1, scaled features, scaled response)."""
    mean = checks.numbers(decoys.mean, "The decoys' means", 1)
    covariance = checks.numbers(decoys.covariance, "The decoys' covariances", 2)
    if mean.shape != centre.shape or covariance.shape != 2 * centre.shape:
        raise InputError(f"The decoys need {len(centre)} columns: the features, then the response.")
    first = np.append(1, (mean - centre) / scale)
    return np.asarray(np.outer(first, first) + np.pad(covariance / np.outer(scale, scale), (1, 0)))
