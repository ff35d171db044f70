import itertools
from dataclasses import replace

import numpy as np
import pytest

from chary.core.randomness import Coins
from chary.covert.learning.dense import assay_limits, fit_dense
from chary.covert.learning.dense_prior import DensePrior
from chary.covert.learning.fitting import fit_terms
from chary.covert.learning.learner import learn
from chary.covert.learning.observations import Observations
from chary.covert.learning.polynomial import Polynomial
from chary.covert.learning.sample import Sample
from chary.covert.space import bits
from tests.covert.planted import observe

WEIGHTS = np.array([1.5, -1.2, 1.0, 0.9, -0.7, 0.5, 0.3, 0.2, 0.1, 0.0])
TABLE = bits.pack(np.array(list(itertools.product([0, 1], repeat=10)), np.uint8))


def additive(rows):
    return (1.0 - 2 * bits.unpack(rows, 10)) @ WEIGHTS


def r2(model, response):
    return 1 - np.mean((model.predict(TABLE) - response(TABLE)) ** 2) / response(TABLE).var()


def study(response, count, **more):
    rows = bits.uniform(Coins._seeded(1), count, 10)
    return Observations(rows, 10, response(rows), **more)


def test_many_small_terms_are_predicted_better_than_by_the_significant_ones():
    def response(rows):
        return np.exp(additive(rows) / 3)

    seen = study(response, 150, groups=(np.arange(150) % 2,))
    seen = replace(seen, values=seen.values + 2 * seen.groups[0] - 1)
    fit = learn(seen)
    plain = fit_terms(seen, list(fit.terms)).model
    assert 1 - r2(fit.model, response) < (1 - r2(plain, response)) / 3
    assert fit.held_out_r2 == pytest.approx(r2(fit.model, response), abs=0.03)
    assert fit.offsets[0] == pytest.approx({0: -1, 1: 1}, abs=0.05)
    low, high = fit.model.interval(TABLE)
    assert np.mean((low <= response(TABLE)) & (response(TABLE) <= high)) > 0.8


@pytest.mark.parametrize("sign", [1, -1])
def test_results_piled_on_an_assay_limit_count_as_censored(sign):
    def response(rows):
        return sign * np.maximum(additive(rows), 1.55)

    fit = learn(study(response, 200))
    assert (fit.model.floor, fit.model.ceiling)[::sign] == (sign * 1.55, None)
    assert r2(fit.model, response) > 0.97
    assert fit.wild == ()


def test_a_sparse_response_keeps_its_plain_model():
    fit = learn(observe(0, {(1,): 1.0, (2, 5): 0.7}, 10, 300))
    assert fit.model.terms == fit.terms


@pytest.mark.parametrize("values", [[0, 1] * 50, range(100), list(range(5)) * 20])
def test_scales_without_a_pile_have_no_limit(values):
    assert assay_limits(np.array(values, float)) == (None, None)


def test_the_prior_lists_each_term_once_by_falling_variance():
    prior = DensePrior(np.array([2, 3, 5, 7, 11, 13]), 100, [])
    prior.update(np.random.default_rng(0).normal(0, 0.01, 63), np.full(63, 0.5))
    prior.terms, prior._own = [], np.empty(0)
    prior.choose()
    assert len(list(prior._by_variance())) == len(prior.terms) == 63
    assert (np.diff(np.log(prior.variances())) < 1e-9).all()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"doubt": np.zeros(2)}, "axes"),
        ({"sizes": np.zeros(3)}, "one size"),
        ({"degrees": np.array([-1, 3], np.int32)}, "degrees"),
        ({"factors": 4}, "names a factor"),
        ({"sizes": np.array([0, np.nan])}, "not finite"),
        ({"floor": 2.0, "ceiling": 1.0}, "floor"),
    ],
)
def test_an_inconsistent_model_is_refused(change, words):
    model = Polynomial.of(5, [(), (1, 4)], np.ones(2), np.eye(2), 0.1)
    with pytest.raises(ValueError, match=words):
        replace(model, **change)


def test_flipped_results_are_noise_and_not_outliers():
    seen = observe(0, {(1, 2): 1.0}, 4, 1500, noise=0)
    seen.values[::33] *= -1
    model = fit_dense(Sample(seen, np.ones(1500, bool)), np.arange(4), []).model
    assert model.terms[1, 2] == pytest.approx(0.94, abs=0.01)
    assert model.noise == pytest.approx(0.34, abs=0.02)
