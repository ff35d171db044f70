import numpy as np
import pytest
from scipy import stats

from chary import InputError, UnsafeParameters
from chary.certify import Gaussian, Uniform
from chary.certify.smoothing.verdict import check_attainable, probability_bound, votes_needed
from chary.core.randomness import Coins

COVARIANCE = np.array([[4.0, 1.0, 0.0], [1.0, 1.0, 0.0], [0.0, 0.0, 0.0]])


@pytest.mark.parametrize(
    ("votes", "samples", "probability", "radius"),
    [(99_000, 100_000, 0.988989340, 2.290000), (990, 1000, 0.976036187, 1.978010)],
)
def test_known_certificates(votes, samples, probability, radius):
    bound = probability_bound(votes, samples, 0.001 / 0.99)
    assert bound == pytest.approx(probability, abs=1e-9)
    assert Gaussian(0.5).radius(bound) == pytest.approx(radius / 2, abs=1e-5)


def test_a_count_must_also_show_a_majority():
    assert probability_bound(9, 9, 0.001) is None
    assert probability_bound(0, 128, 0.001) is None
    least = votes_needed(128, 0.001)
    assert stats.binom.sf(least - 1, 128, 0.5) <= 5e-6 < stats.binom.sf(least - 2, 128, 0.5)


@pytest.mark.parametrize("samples", [20, 128, 1000])
def test_the_exact_chance_of_a_wrong_certificate_is_within_alpha(samples):
    alpha, counts = 0.05, np.arange(samples + 1)
    bounds = np.array([probability_bound(int(k), samples, alpha) or 0.0 for k in counts])
    for p in np.linspace(0.5, 0.999, 200):
        wrong = (bounds > p) | (bounds[::-1] > 0)  # too large a radius, or the other class
        assert stats.binom.pmf(counts, samples, p)[wrong].sum() <= alpha


@pytest.mark.parametrize("radius", [None, 0.3, 0.8])
def test_the_refusal_names_exactly_the_samples_needed(radius):
    with pytest.raises(UnsafeParameters, match="at least") as refusal:
        check_attainable(Gaussian(0.5), 5, 0.001, radius)
    fewest = int(str(refusal.value).split()[-2])
    probability = Gaussian(0.5).probability(radius or 0)
    assert votes_needed(fewest, 0.001, probability) == fewest
    assert votes_needed(fewest - 1, 0.001, probability) == fewest


@pytest.mark.parametrize(
    ("noise", "norm", "radius"),
    [
        (Gaussian(2.0), "L2", 2.0),
        (Gaussian([1.0, 3.0]), "Mahalanobis", 1.0),
        (Gaussian(covariance=COVARIANCE), "Mahalanobis", 1.0),
        (Uniform(2.0), "L1", 4 * (stats.norm.cdf(1) - 0.5)),
    ],
)
def test_radii(noise, norm, radius):
    assert noise.norm == norm
    assert noise.radius(stats.norm.cdf(1)) == pytest.approx(radius)
    assert noise.probability(radius) == pytest.approx(stats.norm.cdf(1))
    assert len({noise, noise.stored().restore()}) == 1
    assert repr(noise).startswith(type(noise).__name__)


@pytest.mark.parametrize(
    ("noise", "covariance"),
    [
        (Gaussian(2.0), 4 * np.eye(3)),
        (Gaussian([1.0, 0.0, 3.0]), np.diag([1.0, 0.0, 9.0])),
        (Gaussian(covariance=COVARIANCE), COVARIANCE),
        (Uniform(3.0), 3 * np.eye(3)),
    ],
)
@pytest.mark.parametrize("outputs", [1, 5])
def test_noise_has_its_covariance_before_and_after_a_layer(noise, covariance, outputs):
    weights, count = np.random.default_rng(0).normal(size=(outputs, 3)), 50_000
    for draws, expected in (
        (noise.sample(Coins._seeded(1), count, 3), covariance),
        (noise.through(weights)(Coins._seeded(2), count), weights @ covariance @ weights.T),
    ):
        # Seven deviations: correct noise fails less than once in a billion runs.
        tolerance = 7 * np.sqrt(2 / count) * expected.max()
        assert draws.T @ draws / count == pytest.approx(expected, abs=tolerance)
    assert noise.deviations(3) == pytest.approx(np.sqrt(covariance.diagonal()))


def test_features_without_noise_of_their_own_are_not_covered():
    assert Gaussian(1.0).uncovered() == Uniform(1.0).uncovered() == ()
    assert Gaussian([1.0, 0.0]).uncovered() == (1,)
    assert Gaussian(covariance=COVARIANCE).uncovered() == (2,)
    assert Gaussian(covariance=np.ones((2, 2))).uncovered() == (0, 1)
    alone = 2 / np.sqrt(np.linalg.inv(COVARIANCE[:2, :2]).diagonal())
    assert Gaussian(covariance=COVARIANCE).reach(2.0, 3) == pytest.approx([*alone, 0])
    assert Gaussian(0.5).reach(0.3, 2) == pytest.approx(Uniform(1.0).reach(0.3, 2))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Gaussian(), "either"),
        (lambda: Gaussian(0), "positive"),
        (lambda: Gaussian([1, -1]), "positive"),
        (lambda: Gaussian(np.nan), "finite"),
        (lambda: Gaussian("much"), "must be numbers"),
        (lambda: Gaussian(np.eye(2)), "`covariance`"),
        (lambda: Gaussian(covariance=[1, 2]), "square matrix"),
        (lambda: Gaussian(covariance=[[1, 2], [2, 1]]), "semidefinite"),
        (lambda: Gaussian(covariance=[[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: Gaussian([1, 2]).sample(Coins(), 1, 3), "2 features"),
        (lambda: Uniform([1, 2]), "one positive number"),
    ],
)
def test_bad_noise(make, message):
    with pytest.raises(InputError, match=message):
        make()
