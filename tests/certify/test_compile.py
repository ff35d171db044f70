import pickle

import numpy as np
import pytest

from chary import InputError, UnsafeParameters, certify
from chary.certify.circuit.backend import route
from chary.certify.ckks.parameters import Parameters
from chary.certify.compiler.planner import KEY_BYTES, REQUEST_BYTES
from tests.certify.helpers import random_network, rows, tiny_service


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"noise": None}, InputError, "needs noise"),
        ({"noise": certify.Gaussian([1, 2])}, InputError, "2 features"),
        ({"samples": 0}, InputError, "whole number"),
        ({"samples": 12.5}, InputError, "whole number"),
        ({"samples": 10}, UnsafeParameters, "at least 18 votes"),
        ({"radius": 0.6}, UnsafeParameters, "radius of 0.6 .* at least 301 votes"),
        ({"radius": 9.0}, UnsafeParameters, "more noise"),
        ({"radius": 1.0, "samples": 30_000}, UnsafeParameters, "at most about 0.84"),
        ({"radius": -1}, InputError, "not negative"),
        ({"radius": 1, "noise": None, "reveal": "scores"}, InputError, "needs noise"),
        ({"alpha": 0}, InputError, "alpha"),
        ({"agreement": 99}, InputError, "`agreement` must be"),
        ({"reveal": "all"}, InputError, "reveal"),
        ({"box": 3}, InputError, "low, high"),
        ({"box": (1, -1)}, InputError, "below its high end"),
        ({"box": (0, 1)}, InputError, "outside the box"),
        ({"calibration": rows(4)}, InputError, "shape"),
        ({"calibration": rows(3) * np.nan}, InputError, "finite"),
        ({"model": random_network(3, 101)}, InputError, "too many classes"),
        ({"model": random_network(4097, 2), "calibration": rows(4097, 5)}, InputError, "too wide"),
        ({"model": certify.Network([certify.Affine([[0, 0, 0]], [1])])}, InputError, "depend"),
    ],
)
def test_refusals(options, error, message):
    usual = {"model": random_network(3, 1), "calibration": rows(3), "noise": certify.Gaussian(0.3)}
    with pytest.raises(error, match=message):
        certify.compile(**usual | options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: certify.Affine([1, 2], [0]), "2 dimension"),
        (lambda: certify.Affine([[1, 2]], [0, 0]), "bias"),
        (lambda: certify.Quadratic([1], [1, 2]), "per unit"),
        (lambda: certify.Network(random_network(2, 3, 1).layers), "one activation"),
        (
            lambda: certify.Network(random_network(2, 3, 1).layers, [certify.Quadratic([1], [1])]),
            "do not fit",
        ),
    ],
)
def test_malformed_networks(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.parametrize("hidden", [False, True])
def test_classes_that_tie_everywhere_are_refused_before_rounding_errors_can_vote(hidden):
    network = certify.Network([certify.Affine(np.ones((2, 3)), [0, 0])])
    if hidden:  # each unit has a twin that cancels it
        first = certify.Affine(np.tile(rows(3, 3), (2, 1)), np.zeros(6))
        network = certify.Network(
            [first, certify.Affine([[1, 2, 3, -1, -2, -3]], [0])],
            [certify.Quadratic(np.ones(6), np.ones(6))],
        )
    with pytest.raises(InputError, match="tie on all the calibration data"):
        certify.compile(network, rows(3), 0.1)


def test_the_box_does_not_give_away_the_extreme_cells():
    boxes = set()
    for oldest in (101, 103, 149):
        network = certify.Network([certify.Affine([[1e-2]], [-1])])
        ages = np.linspace([17 + oldest // 3], [oldest], 50)
        box = certify.compile(network, np.append(ages, [[49]], 0), reveal="scores").card.box
        boxes.add((*box.low, *box.high))
    assert boxes == {(-600, 750)}


def test_a_network_too_deep_for_any_precision_is_refused():
    with pytest.raises(UnsafeParameters, match=r"(?i)hidden layer fewer"):
        certify.compile(random_network(3, *[4] * 9, 2), rows(3), 0.3)


def test_a_box_too_wide_for_the_precision_is_refused():
    with pytest.raises(UnsafeParameters, match=r"(?i)narrow the input box"):
        certify.compile(random_network(3, 4, 4, 2), rows(3), 0.3, box=(-1e12, 1e12), agreement=0.8)


def test_no_modulus_beyond_128_bit_security_can_be_stated():
    primes = tiny_service().card.parameters.primes
    with pytest.raises(InputError, match="below 128-bit security"):
        Parameters(8192, primes)


@pytest.mark.usefixtures("repeatable")
def test_one_calibration_row_compiles_with_a_warning_and_an_honest_bound():
    service = certify.compile(random_network(3, 1), rows(3, 1), 0.3, samples=64, agreement=0.9)
    assert "Only 1 calibration row:" in service.report.warnings[0]
    assert service.report.extra_abstentions_bound >= 0.95
    assert service.compare(rows(3, 50)).agreement() > 0.7


def test_a_digit_sized_network_keeps_the_size_limits_and_says_when_agreement_does_not_fit():
    service = certify.compile(random_network(784, 32, 10), rows(784, 150), 0.5, agreement=1)
    report = service.report
    assert report.key_bytes <= KEY_BYTES + 1e6
    assert report.request_bytes <= REQUEST_BYTES
    assert report.reply_bytes <= 1e6
    assert f"room for {report.folds} folds" in report.warnings[0]
    assert {"Depth", "Request", "Server time", "Extra abstentions"} <= dict(report.lines()).keys()


def test_the_interactive_route_is_left_out_where_it_would_be_the_coarser_one():
    service = certify.compile(
        random_network(3, 10), rows(3, 100), 0.2, samples=100_000, agreement=0.9
    )
    assert service.interactive is service


def test_less_agreement_takes_fewer_folds():
    assert tiny_service().report.folds < tiny_service(agreement=0.99).report.folds


@pytest.mark.usefixtures("repeatable")
def test_columns_in_raw_units_need_no_scaling():
    units = np.array([1e-4, 1.0, 1e6])
    network = random_network(3, 4, 2)
    raw = certify.Affine(network.layers[0].weights / units, network.layers[0].bias)
    network = certify.Network([raw, network.layers[1]], network.activations)
    service = certify.compile(
        network, rows(3) * units, certify.Gaussian(0.1 * units), agreement=0.95
    )
    comparison = service.compare(rows(3, 100, seed=3) * units)
    assert comparison.overcounts == 0
    assert comparison.agreement() > 0.85


def test_the_card_holds_no_weights_and_compiling_repeats():
    service = tiny_service()
    again = tiny_service.__wrapped__()
    assert again.card.id == service.card.id == pickle.loads(pickle.dumps(service)).card.id
    weights = service.network.layers[0].weights.ravel()
    assert all(weight.tobytes() in service.to_bytes() for weight in weights)
    assert not any(weight.tobytes() in service.card.to_bytes() for weight in weights)
    assert "3 inputs, 2 classes" in repr(service)


def test_rotations_are_composed_from_the_keys_there_are():
    assert route(14, [-1, 0, 1, 6]) == [6, 6, 1, 1]
    assert route(3, [2]) == []
