"""From the labs' results to a finding: screen them, learn, check the labs, verify the model."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from chary.core.errors import InputError
from chary.core.progress import track
from chary.covert.analysis.estimation import Estimate, Labels, estimate, plate_names
from chary.covert.designs.reference import check_results
from chary.covert.learning.observations import LARGEST_VALUE
from chary.covert.sheets.results import Floats, Results, as_numbers
from chary.covert.studies.finding import Finding
from chary.covert.studies.study import Study
from chary.covert.verification.checks import check_labs
from chary.covert.verification.verdict import choose_and_verify, unverified

_LABELS = ((-1.0, 1.0), (0.0, 1.0))
_ABSURD = 100.0  # among results that are otherwise two-valued


def analyze(study: Study, results: Results, reference: ArrayLike | None) -> Finding:
    if results.values.shape != (len(study.rows),):
        raise InputError("These results were read for another study.")
    if np.isnan(results.values).all():
        raise InputError(f"There are no results for {results.response!r}: every row is empty.")
    primary = results.response == study.responses[0]
    trusted = _reference_results(study, reference) if primary else np.empty(0)
    _check_coding(study, results.values, trusted)
    reported = replace(results, values=np.clip(results.values, -LARGEST_VALUE, LARGEST_VALUE))
    labels = _labels(reported, declared=primary and study.request.flip_rate is not None)
    usable = _possible(reported, labels, study.request.response_range if primary else None)
    rounds = track(range(len(study.members)), "Learning", len(study.members))
    estimates = [estimate(study, number, usable, labels) for number in rounds]
    best, verdict = 0, unverified(study, f"the labs are checked only on {study.responses[0]!r}")
    if primary:
        first = estimates[0]
        levelled = _without_plates(study, reported, first)
        checks = check_labs(study, reported, levelled, trusted, first.model, list(first.fit.terms))
        models = [candidate.model for candidate in estimates]
        best, verdict = choose_and_verify(study, reported, trusted, models)
        verdict = replace(verdict, checks=checks)
    failed = int(np.isnan(results.values).sum())
    impossible = int(np.isnan(usable.values).sum()) - failed
    return Finding(study, usable, estimates[best], verdict, failed, impossible)


def _check_coding(study: Study, values: Floats, reference: Floats) -> None:
    """Results of 1 and 0 beside results of +1 and -1 would pass for real ones, or for a cheat."""
    parties = {f"lab {lab}": values[rows] for lab, rows in enumerate(study.sheet_rows, 1)}
    users = {
        tuple(np.unique(own[~np.isnan(own)])[:3].tolist()): party
        for party, own in (parties | {"your reference": reference}).items()
    }
    signs, digits = map(users.get, _LABELS)
    if signs and digits:
        raise InputError(
            f"The results of {signs} are +1 and -1, but those of {digits} are 1 and 0. "
            "Write them all in the same way."
        )


def _labels(results: Results, declared: bool) -> Labels:
    """The two values of a two-valued response. A few absurd results do not make it a real one."""
    values = results.values[~np.isnan(results.values)]
    labels = max(_LABELS, key=lambda pair: np.isin(values, pair).sum())
    others = values[~np.isin(values, labels)]
    if declared and len(others) > len(values) / 2:
        raise InputError(
            "The study declares a flip_rate, so its results must be +1 and -1, or 1 and 0. "
            f"Most are not, such as {others[0]:g}."
        )
    stray = len(others) <= len(values) / 10 and (np.abs(others) >= _ABSURD).all()
    return labels if declared or (stray and not results.censored.any()) else None


def _possible(results: Results, labels: Labels, span: tuple[float, float] | None) -> Results:
    """Treat a result that the response cannot have as a failed experiment."""
    values = results.values
    possible = np.abs(values) < LARGEST_VALUE if labels is None else np.isin(values, labels)
    if span is not None:
        possible &= (span[0] <= values) & (values <= span[1])
    return replace(results, values=np.where(possible, values, np.nan))


def _reference_results(study: Study, given: ArrayLike | None) -> Floats:
    stored = study.reference.results
    results = stored if given is None else as_numbers(given, "reference results")
    if results.shape != stored.shape:
        raise InputError(
            f"The study has {len(stored):,} reference rows, but their results have the shape "
            f"{results.shape}."
        )
    check_results(results, study.request.response_range)
    return results


def _without_plates(study: Study, results: Results, found: Estimate) -> Floats:
    """Plates differ honestly, so their offsets come off before results are compared."""
    if results.plates is None or study.request.exact or len(found.fit.offsets) < 2:
        return results.values
    offsets = {found.plates[plate]: size for plate, size in found.fit.offsets[1].items()}
    shifts = [offsets.get(name, 0.0) for name in plate_names(study, results.plates).tolist()]
    return results.values - np.where(results.censored, 0.0, shifts)
