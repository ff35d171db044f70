"""Estimating equations for a line among decoys, each with its sandwich variance.

A row is z = (1, features, response). Each fit returns None if the records do not fix a line.
"""

from dataclasses import dataclass

import numpy as np

from chary.core.types import Floats
from chary.inject.estimators.estimates import effective_records, fixed_count_factor

# With fewer standard errors of genuine spread in the features, a slope is a ratio of two noises.
_LEAST_SIGNAL = 3.0
_WINDOW = 4.0  # noise deviations to each side of the line, beyond which a record counts for nothing


@dataclass(frozen=True)
class Line:
    coefficients: Floats
    covariance: Floats
    decoy_pull: Floats | float = 0.0
    """If the number of decoys is fixed: the gap between the two kinds' mean influence, over √n."""
    genuine: float = 1.0

    def errors(self, contrasts: Floats, records: float) -> Floats:
        variances = np.maximum(((contrasts @ self.covariance) * contrasts).sum(axis=1), 0)
        gaps = (contrasts * self.decoy_pull).sum(axis=1)
        left = fixed_count_factor(variances, self.genuine, gaps, records)
        return np.asarray(np.sqrt(variances * left))


def _second_moments(rows: Floats, weights: Floats) -> Floats:
    return rows.T @ (weights[:, None] * rows)


def _sandwich(bread: Floats, scores: Floats, weights: Floats) -> Floats:
    inverse = np.linalg.inv(bread)
    return np.asarray(inverse @ _second_moments(scores - weights @ scores, weights**2) @ inverse)


def _weakest(bread: Floats) -> Floats:
    """The combination of features with the least genuine spread, beside their mixed spread of 1."""
    return np.asarray(np.linalg.eigh(bread)[1][:, 0])


def _is_clear(bread: Floats, contributions: Floats, weights: Floats) -> bool:
    """Whether the least spread stands out from the noise in the records' `contributions` to it."""
    error = np.sqrt(weights**2 @ np.square(contributions - weights @ contributions))
    return bool(np.linalg.eigvalsh(bread)[0] > _LEAST_SIGNAL * error)


def from_responses(rows: Floats, weights: Floats, fixed_share: float, decoy_line: Floats) -> Line:
    """Least squares on responses that are already debiased."""
    design, response = rows[:, :-1], rows[:, -1]
    bread = _second_moments(design, weights)
    line = _weighted_fit(design, response, weights)
    covariance = _sandwich(bread, design * (response - design @ line)[:, None], weights)
    pull = (decoy_line - line) / fixed_share / np.sqrt(effective_records(weights))
    return Line(line, covariance, pull, fixed_share)


def from_rows(
    rows: Floats, weights: Floats, genuine: float, decoy_moments: Floats, fixed_count: bool
) -> Line | None:
    """The normal equations on (E[zzᵀ] - (1 - α)·the decoys' E[zzᵀ])/α."""
    design = rows[:, :-1]
    moments = (_second_moments(rows, weights) - (1 - genuine) * decoy_moments) / genuine
    bread = moments[:-1, :-1]
    if genuine < 1 and not _is_clear(bread, (design @ _weakest(bread)) ** 2 / genuine, weights):
        return None
    line = np.linalg.solve(bread, moments[:-1, -1]).astype(float)
    to_residual = np.append(-line, 1)
    covariance = _sandwich(bread, design * (rows @ to_residual / genuine)[:, None], weights)
    pull = np.linalg.solve(bread, decoy_moments[:-1] @ to_residual / genuine)
    pull /= np.sqrt(effective_records(weights))
    return Line(line, covariance, pull, genuine if fixed_count else 1.0)


def from_columns(rows: Floats, weights: Floats, kept: Floats, decoy_moments: Floats) -> Line | None:
    """Each column is genuine with its own chance in `kept`, independently of the others.

    Products of debiased columns are then unbiased, and only the squares need a correction.
    """
    debiased = (rows - (1 - kept) * decoy_moments[0]) / kept
    excess = debiased**2 - (rows**2 - (1 - kept) * np.diag(decoy_moments)) / kept
    moments = _second_moments(debiased, weights) - np.diag(weights @ excess)
    bread, design = moments[:-1, :-1], debiased[:, :-1]
    weakest = _weakest(bread)
    if not _is_clear(bread, (design @ weakest) ** 2 - excess[:, :-1] @ weakest**2, weights):
        return None
    line = np.linalg.solve(bread, moments[:-1, -1])
    scores = design * (debiased @ np.append(-line, 1))[:, None] + excess[:, :-1] * line
    return Line(line, _sandwich(bread, scores, weights))


def among_uniform(design: Floats, response: Floats, weights: Floats, genuine: float) -> Line | None:
    """Tukey's biweight, in a window around the line that stays inside the range of the responses.

    Uniform decoys are symmetric in such a window, so they cancel wherever their features lie.
    """
    low, high = response.min(), response.max()
    if low == high:
        return Line(np.zeros(design.shape[1]), np.zeros(2 * design.shape[1:]))
    line, noise = _likeliest_among_uniform(design, response, weights, genuine)
    heights = design @ line
    window = np.minimum(_WINDOW * noise, np.minimum(heights - low, high - heights)).clip(1e-12)
    for _ in range(200):
        residual = response - design @ line
        nearness = np.maximum(1 - (residual / window) ** 2, 0)
        step = _weighted_fit(design, residual, weights * nearness**2)
        line = line + step
        if np.abs(step).max() < 1e-4 * noise / np.sqrt(len(response)):
            break
    slopes = nearness * (5 * nearness - 4)
    bread = _second_moments(design, weights * slopes)
    if not _is_clear(bread, slopes * (design @ _weakest(bread)) ** 2, weights):
        return None
    return Line(line, _sandwich(bread, design * (residual * nearness**2)[:, None], weights))


def _weighted_fit(design: Floats, response: Floats, weights: Floats) -> Floats:
    normal = _second_moments(design, weights)
    return np.asarray(np.linalg.lstsq(normal, design.T @ (weights * response), rcond=None)[0])


def _likeliest_among_uniform(
    design: Floats, response: Floats, weights: Floats, genuine: float
) -> tuple[Floats, float]:
    """A first line and its noise, by expectation-maximisation from the pooled fit, stretched."""
    log_flat = np.log((1 - genuine) / genuine * np.sqrt(2 * np.pi) / np.ptp(response))
    pooled = _weighted_fit(design, response, weights)
    found = []
    for stretch in (1, 1 / genuine, 1 / genuine**2):
        line, noise, reached = stretch * pooled, 0.5, -np.inf
        for _ in range(100):
            log_near = -0.5 * np.square((response - design @ line) / noise) - np.log(noise)
            log_total = np.logaddexp(log_near, log_flat)
            previous, reached = reached, float(weights @ log_total)
            if reached - previous < 1e-5:
                break
            posterior = weights * np.exp(log_near - log_total) + 1e-300
            line = _weighted_fit(design, response, posterior)
            variance = posterior @ np.square(response - design @ line) / posterior.sum()
            noise = max(float(np.sqrt(variance)), 1e-9)
        found.append((reached, line, noise))
    return max(found, key=lambda each: each[0])[1:]
