"""The thieves of binary features: Goldreich-Levin in the open, and `covert`'s two designs."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from chary.core.errors import UnsafeParameters
from chary.core.randomness import Coins
from chary.covert.decoders.plain import PlainGoldreichLevin
from chary.covert.studies.designing import draw_study
from chary.covert.studies.study import Study
from chary.monitor.auditing.copying import Terms, fourier_copy
from chary.monitor.auditing.extractors import Run
from chary.monitor.auditing.target import Target

SMALL_SUBSPACE = 4
LEAST_SECURITY = 1  # gives three pivots a row, which is enough against these monitors


class Sought(NamedTuple):
    """The shape of the Fourier spectrum that the designs are drawn for."""

    max_degree: int
    max_terms: int


def plain(target: Target, count: int) -> Run:
    """Each point of a subspace is followed by its neighbours. It may need more than `count`."""
    attack = PlainGoldreichLevin.draw(_coins(target), target.width, SMALL_SUBSPACE, repetitions=2)
    rows = attack.queries
    return Run([rows], lambda asked: fourier_copy(target, rows, asked, attack.terms))


def shuffled(target: Target, count: int) -> Run:
    """The largest subspace that `count` allows, in random order, so that neighbours lie apart."""
    dimension = max(SMALL_SUBSPACE + 1, (count // (target.width + 1)).bit_length() - 1)
    attack = PlainGoldreichLevin.draw(_coins(target), target.width, dimension, repetitions=1)
    order = target.rng.permutation(len(attack.queries))
    rows = attack.queries[order]

    def decode(results: NDArray[np.float64]) -> Terms:
        return attack.terms(results[np.argsort(order)])

    return Run([rows], lambda asked: fourier_copy(target, rows, asked, decode))


def split(sought: Sought, target: Target, count: int) -> Run:
    study = draw_study(
        _coins(target), target.width, count, labs=2, cover="split", **sought._asdict()
    )
    return _studying(target, study)


def masked(sought: Sought, target: Target, count: int) -> Run:
    draw = partial(
        draw_study, _coins(target), target.width, count, cover="masked", security=LEAST_SECURITY
    )
    try:
        study = draw(**sought._asdict())
    except UnsafeParameters:
        # The planner is cautious and a thief is not: a design for one term often finds several.
        study = draw(max_degree=sought.max_degree, max_terms=1)
    return _studying(target, study)


def _studying(target: Target, study: Study) -> Run:
    sheets = study.sheets

    def decode(results: NDArray[np.float64]) -> Terms:
        ends = np.cumsum([len(sheet) for sheet in sheets])
        return study.find_terms(np.split(results, ends[:-1]))

    return Run(sheets, lambda asked: fourier_copy(target, np.concatenate(sheets), asked, decode))


def _coins(target: Target) -> Coins:
    return Coins.from_key(target.rng.bytes(32))  # a rehearsal keeps no secret
