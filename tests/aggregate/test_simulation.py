import subprocess
import sys
import tracemalloc
from collections import OrderedDict

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chary import aggregate
from chary.aggregate import Aborted, Stage, simulate
from chary.aggregate.simulation.lazy import random_updates
from chary.core.errors import InputError, UnsafeParameters

ONES = [np.ones(4)] * 5


class TestMeansThatFlowerGetsWrong:
    def test_values_beyond_the_bound(self):
        updates = [{"layer": np.full(4, 20.0)}] * 5
        with pytest.raises(InputError, match=r"Client 0: Tensor 'layer' .* bound of 8"):
            simulate(updates, bound=8)
        assert (simulate(updates, bound=20).mean["layer"] == 20).all()

    def test_a_weight_of_60000(self):
        assert (simulate(ONES, 8, [60_000] * 5).mean == 1).all()

    def test_twenty_heavy_clients(self):
        mean = simulate([np.full(4, 0.05)] * 20, 8, [60_000] * 20).mean
        assert mean == pytest.approx(0.05, abs=2e-6)

    def test_1100_clients(self):
        plan = aggregate.plan(
            1100,
            min_weight=1000,
            max_weight=1000,
            group_size=1,
            coordinator="curious",
            colluders=0,
            dropouts=0,
        )
        assert (simulate([np.ones(4)] * 1100, weights=[1000] * 1100, plan=plan).mean == 1).all()

    def test_float16(self):
        mean = simulate([np.ones(4, np.float16)] * 5, 8, [1000] * 5).mean
        assert mean.dtype == np.float16
        assert (mean == 1).all()

    def test_an_int64_counter(self):
        _, counter = simulate([[np.ones(4), np.array(500)]] * 5, 8, [3, 1, 4, 1, 5]).mean
        assert (counter.dtype, counter.shape, counter) == (np.int64, (), 500)

    @pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
    @pytest.mark.parametrize("clip", [False, True])
    def test_one_nan(self, value, clip):
        with pytest.raises(InputError, match="Client 4: Tensor 'array' holds a NaN"):
            simulate([*ONES[:4], np.array([1, 1, value, 1])], 8, clip=clip)

    @pytest.mark.parametrize("shape", [5, 1, (2, 2)])
    def test_another_shape(self, shape):
        with pytest.raises(InputError, match="Client 4: Tensor 'array' has shape"):
            simulate([*ONES[:4], np.ones(shape)], 8)

    @pytest.mark.parametrize("stage", ["keys", "shares"])
    def test_an_early_dropout(self, stage):
        outcome = simulate([np.full(4, float(i)) for i in range(6)], 8, dropouts={4: stage})
        assert [tuple(outcome.included)] == [group for group in outcome.groups if 4 not in group]
        assert (outcome.mean == np.mean(outcome.included)).all()


@settings(max_examples=60)
@given(
    clients=st.integers(3, 12),
    kind=st.sampled_from(["lying", "curious"]),
    precision=st.sampled_from([1e-2, 1e-4, 1e-7, 1e-9, 1e-11]),
    size=st.integers(1, 4),
    seed=st.integers(0, 2**32),
    data=st.data(),
)
def test_any_dropouts_give_the_exact_fixed_point_sum_or_an_abort(
    clients, kind, precision, size, seed, data
):
    leavers = st.dictionaries(
        st.integers(0, clients - 1), st.sampled_from(Stage), max_size=clients // 2
    )
    dropouts, rng = data.draw(leavers), np.random.default_rng(seed)
    updates, weights = rng.uniform(-3, 3, (clients, 6)), rng.integers(1, 9, clients)
    updates[:, :2], weights[: clients // 2] = [3, -3], 8
    plan = aggregate.plan(
        clients, bound=3, max_weight=8, precision=precision, coordinator=kind, group_size=size
    )
    uploaded = [c for c in range(clients) if dropouts.get(c, Stage.UNMASK).rank > Stage.UPLOAD.rank]
    try:
        outcome = simulate(updates, weights=weights, dropouts=dropouts, plan=plan)
    except Aborted:
        assert len(dropouts) > plan.tolerance.dropouts
        return
    scale = plan.scale(3, plan.bits)
    uploaded = sorted(c for group in outcome.groups if set(group) <= set(uploaded) for c in group)
    unmasked = simulate(updates, weights=weights, dropouts=dropouts, plan=plan, masks=False)
    assert np.array_equal(unmasked.sum, outcome.sum)
    assert outcome.included == uploaded
    assert np.array_equal(
        outcome.sum * scale, np.rint(updates * weights[:, None] * scale)[uploaded].sum(0)
    )
    assert outcome.mean == pytest.approx(
        np.average(updates[uploaded], 0, weights[uploaded]), abs=outcome.error + 1e-15
    )
    assert outcome.error <= precision


@pytest.mark.parametrize(
    ("kind", "neighbours", "size"), [("lying", None, 3), ("curious", None, 3), ("curious", 17, 1)]
)
def test_dropouts_at_every_stage_on_the_ring(kind, neighbours, size):
    updates = np.random.default_rng(0).integers(-1000, 1000, (70, 3))
    dropouts = dict(enumerate([*Stage, Stage.UPLOAD, Stage.UPLOAD]))
    outcome = simulate(
        updates, 1, None, dropouts, coordinator=kind, neighbours=neighbours, group_size=size
    )
    assert not outcome.plan.tolerance.complete
    kept = [c for group in outcome.groups if not {0, 1, 2, 5, 6} & set(group) for c in group]
    assert np.array_equal(outcome.sum, updates[kept].sum(0))


@pytest.mark.parametrize("bits", [16, 24, 32, 40, 48, 56])
def test_no_width_wraps_when_everyone_is_at_the_bound(bits):
    precision = 2.0 ** (6 - bits)
    updates = [np.tile([3.99, -3.99], 20_000)] * 4
    outcome = simulate(updates, 3.99, precision=precision)
    assert outcome.plan.bits == bits
    assert np.abs(outcome.mean - updates[0]).max() <= precision
    assert 0 < outcome.upload_bytes - 40_000 * bits / 8 < 3000


@pytest.mark.parametrize(
    "dtype", [*"?bBhHiIqQefd", ">f4", ">i2", np.longdouble, ml_dtypes.bfloat16], ids=str
)
def test_every_type_comes_back_as_it_went(dtype):
    value = np.array([[0, 1, 1], [1, 0, 7]]).astype(dtype).T
    for model in (None, np.ones_like(value)):
        mean = simulate([value] * 3, 8, [1, 2.5, 3], model=model).mean
        assert mean.dtype == value.dtype
        assert np.allclose(mean.astype(float), value.astype(float), rtol=0, atol=2e-6)


def test_structures_are_kept_and_dicts_match_by_name():
    first = {"b": [np.ones(2), (np.zeros((0, 3)), 2.0)], "a": [1.0, 3.0]}
    mean = simulate([first, dict(reversed(first.items())), first], 8).mean
    assert list(mean) == ["b", "a"]
    assert isinstance(mean["b"][1], tuple)
    assert (mean["b"][1][0].shape, mean["b"][1][1], list(mean["a"])) == ((0, 3), 2, [1, 3])


class Tensor:
    """The part of torch.Tensor that Chary uses, with its refusals."""

    def __init__(self, values, dtype, attached=True):
        self.dtype, self.attached = f"torch.{dtype}", attached
        self.values = np.asarray(values).astype(dtype)

    def detach(self):
        return Tensor(self.values, self.values.dtype.name, attached=False)

    def cpu(self):
        return self

    def float(self):
        return Tensor(self.values, "float32", self.attached)

    def numpy(self):
        assert not self.attached and self.dtype != "torch.bfloat16"
        return self.values

    def new_tensor(self, array):
        assert array.dtype.name != "bfloat16"
        return Tensor(array, self.values.dtype.name)


def test_a_state_dict_with_counters_and_bfloat16_round_trips():
    def state(weight, batches):
        return OrderedDict(weight=Tensor([weight], "bfloat16"), batches=Tensor(batches, "int64"))

    mean = simulate([state(i, 1000 * i) for i in (1, 2, 6)], 8, model=state(0, 10)).mean
    assert isinstance(mean, OrderedDict)
    assert [(t.dtype, t.values.item()) for t in mean.values()] == [
        ("torch.bfloat16", 3),
        ("torch.int64", 3000),
    ]


def test_a_real_state_dict_round_trips():
    torch = pytest.importorskip("torch")

    def network():
        return torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)).bfloat16()

    networks = [network() for _ in range(3)]
    for each in networks:
        each(torch.randn(5, 3).bfloat16())
    states = [each.state_dict() for each in networks]
    mean = simulate(states, aggregate.suggest_bounds(states[0]), model=network().state_dict()).mean
    network().load_state_dict(mean)
    for name, tensor in mean.items():
        expected = torch.stack([state[name].double() for state in states]).mean(0)
        assert tensor.dtype == states[0][name].dtype
        assert torch.allclose(tensor.double(), expected, rtol=2**-8, atol=1e-4)


def test_importing_loads_nothing_heavy():
    script = "import sys; from chary.aggregate import join, serve, simulate; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"torch", "scipy", "fastapi", "httpx", "flwr", "ml_dtypes"}


def test_the_change_from_the_model_is_what_is_bounded():
    model = {"w": np.array([1e6, -np.inf]), "seed": np.array(2**62 + 1)}
    updates = [{"w": model["w"] + step, "seed": model["seed"] + step} for step in (0, 1, 2)]
    outcome = simulate(updates, 2, model=model)
    assert (list(outcome.mean["w"]), outcome.mean["seed"]) == ([1e6 + 1, -np.inf], 2**62 + 2)
    assert outcome.sum["w"][0] == 3e6 + 3
    with pytest.raises(InputError, match="Client 2: Tensor 'w' changes by more"):
        simulate(updates, 1.5, model=model)


def test_a_mean_too_large_for_its_type_is_an_error_and_not_infinite():
    with pytest.raises(Aborted, match="too large for float16"):
        simulate([np.ones(2, np.float16), np.full(2, 1e6), np.full(2, 1e6)], bound=1e6)


def test_a_tensor_near_zero_or_a_stated_precision_is_no_drowning():
    update = {"w": np.ones(2), "bias_before_norm": np.full(2, 1e-12), "n": np.array(3)}
    outcome = simulate([update] * 3, 8)
    assert 0 < outcome.error == outcome.errors["w"] < 2e-6 < 0.5 < outcome.errors["n"]
    assert simulate(ONES, 1e9, precision=100).error > 0.1
    assert not simulate([np.zeros(2)] * 3, 1e9).mean.any()


def test_sums_of_small_integers_do_not_wrap():
    total = simulate([np.array([127, -128], np.int8)] * 3, 1).sum
    assert (total.dtype, list(total)) == (np.int64, [381, -384])


def test_bounds_per_tensor_and_clipping_on_request():
    update = {"small": np.array([1e-6]), "large": np.array([900.0])}
    mean = simulate([update] * 3, {"small": 1e-5, "*": 1000}).mean
    assert mean["small"] == pytest.approx(1e-6, rel=1e-5)
    assert simulate([list(update.values())] * 3, [1, 5], clip=True).mean[1] == 5


def test_weights_and_metrics_are_averaged_under_the_masks():
    metrics = [{"loss": loss, "epochs": 2} for loss in (0.1, 0.2, 0.3, 0.4, 9)]
    outcome = simulate(ONES, 1, [0, 1e5, 1e5, 2e5, 1], {4: "upload"}, metrics=metrics, group_size=1)
    assert outcome.weight == 4e5
    assert outcome.metrics == pytest.approx({"loss": 0.325, "epochs": 2})
    assert outcome.client_seconds >= 0 <= outcome.server_seconds


@pytest.mark.parametrize("weights", [[1e-9] * 3, [1, 1, 1e7], [0, 0, 3], [0.1, 0.1, 0.1]])
def test_precision_holds_for_lopsided_weights(weights):
    updates = np.random.default_rng(0).uniform(-1, 1, (3, 50))
    assert simulate(updates, 1, weights).mean == pytest.approx(
        np.average(updates, 0, weights), abs=2**-22
    )


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"dropouts": {0: "upload"}}, "Only 4 of 5 clients completed the upload"),
        ({"dropouts": {0: "upload"}, "masks": False}, "Only 0 updates remain"),
        ({"metrics": [{"a": 1}] * 4 + [{"b": 1}], "masks": False}, "same metrics"),
        ({"dropouts": dict.fromkeys(range(3), "unmask")}, "stayed to unmask"),
        ({"metrics": [{"a": 1}] * 4 + [{"b": 1}]}, "same metrics"),
        ({"bound": None, "plan": aggregate.plan(5, min_weight=2)}, "`min_weight` of 2"),
    ],
)
def test_aborts_say_why(options, complaint):
    with pytest.raises(Aborted, match=complaint):
        simulate(ONES, **{"bound": 1} | options)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"bound": None}, "Give a `bound`"),
        ({"updates": {"north": 1.0}}, "one entry per client"),
        ({"bound": 1e9}, "so loose that its rounding error of .* would drown"),
        ({"cohort": 3, "group_size": 1}, "give the `round`"),
        ({"bound": 0}, "must be positive"),
        ({"bound": "wide"}, "A bound is a number"),
        ({"bound": {"other": 1}}, "no bound for tensor 'array'"),
        ({"weights": [1]}, "5 updates but 1 weights"),
        ({"weights": [1, 1, 1, 1, -1]}, "not negative"),
        ({"weights": "heavy"}, "one number per client"),
        ({"dropouts": {5: "keys"}}, "clients 0 to 4"),
        ({"dropouts": {0: "lunch"}}, "not one of the stages"),
        ({"dropouts": [0]}, "map a client to a stage"),
        ({"metrics": [{}]}, "1 sets of metrics"),
        ({"metrics": [{"loss": np.nan}] * 5}, "Metric 'loss' must lie"),
        ({"metrics": [{"loss": None}] * 5}, "must be a number"),
        ({"metrics": [{1: 1}] * 5}, "names to numbers"),
        ({"metrics": [{"a\n": 1}] * 5}, "printable"),
        ({"metrics": [{str(i): 1 for i in range(129)}] * 5}, "at most 128"),
        ({"coordinator": "honest"}, "one of lying, curious"),
        ({"plan": aggregate.plan(5)}, "already fixes `bound`"),
        ({"bound": None, "plan": aggregate.plan(6)}, "for 6 clients"),
        ({"bound": None, "plan": aggregate.plan(5), "weights": [2e6] * 5}, "max_weight"),
        ({"updates": [{"a": 1.0}, {"a": 1.0}, {}]}, "Client 2: Tensor 'a' is missing"),
        ({"updates": [{"a": 1.0}, {"b": 1.0}, {}]}, "'b' is not among"),
        ({"updates": [{"a": {"b": 1.0}, "a.b": 1.0}] * 3}, "both named"),
        ({"updates": [np.array([1]), np.array([0.5]), 1]}, "float64 values; the round expects int"),
        ({"updates": [np.int8([1]), np.array([300]), 1]}, "expects int8"),
        ({"updates": [np.array([2**62])] * 3}, "more than its bound"),
        ({"updates": [np.array([1j])] * 3}, "not floats or integers"),
        ({"updates": [np.broadcast_to(0.0, 10**9)] * 3}, "may hold 250,000,000"),
    ],
)
def test_bad_input_names_its_cause(options, complaint):
    with pytest.raises(InputError, match=complaint):
        simulate(**{"updates": ONES, "bound": 1} | options)


@pytest.mark.parametrize("count", [0, 1, 2])
def test_fewer_than_three_clients_are_refused(count):
    with pytest.raises(UnsafeParameters, match="at least 3"):
        simulate(ONES[:count], 1)


def test_memory_does_not_grow_with_clients_times_length():
    def peak(clients):
        tracemalloc.start()
        try:
            simulate(random_updates(clients, 500_000), 1, coordinator="curious")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(16) < peak(4) + 4 * 500_000
