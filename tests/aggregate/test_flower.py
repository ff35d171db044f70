"""Flower's real apps and strategies. The grid is in process here, and real in test_examples."""

import os
import sys

import numpy as np
import pytest

os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
)

from flwr.app import (
    Array,
    ArrayRecord,
    ConfigRecord,
    Context,
    Error,
    Message,
    MetricRecord,
    RecordDict,
)
from flwr.clientapp import ClientApp
from flwr.common import serde
from flwr.common.constant import FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE
from flwr.serverapp import strategy as strategies
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects

from chary import aggregate
from chary.aggregate.flower import SecureAggregation, masking_mod, records
from chary.aggregate.flower.grid import SecureGrid
from chary.aggregate.protocol import messages
from chary.core.errors import InputError
from tests.aggregate.helpers import Federation

WEIGHTS = [123_451, 223_452, 323_453, 423_454, 523_455, 623_456]


@pytest.fixture(autouse=True)
def flower_process(monkeypatch, tmp_path):
    monkeypatch.setenv("FLWR_HOME", str(tmp_path / "flwr"))
    for name in ("run_id", "node_id", "task_id"):
        monkeypatch.setattr(sys.modules[Message.__module__].TaskIdentity, f"_{name}", 1)


def first_model():
    return ArrayRecord({"w": Array(np.zeros(4, np.float32)), "batches": Array(np.array(0))})


def client_app(mods, fails=None):
    app = ClientApp(mods=mods)

    def reply(message, context, arrays=None):
        site = context.node_id - 10
        metrics = MetricRecord(
            {"num-examples": WEIGHTS[site], "loss": site / 4, "recall": [0.5, site / 8]}
        )
        content = RecordDict({"metrics": metrics, "notes": ConfigRecord({"diary": "private text"})})
        if arrays:
            content["arrays"] = ArrayRecord({k: Array(np.asarray(v)) for k, v in arrays.items()})
        return Message(content, reply_to=message)

    def train(message, context):
        if fails and context.node_id == 14:
            return fails(message)
        assert set(message.content) == {"arrays", "config"}
        w, batches = (array.numpy() for array in message.content["arrays"].values())
        return reply(message, context, {"w": w + context.node_id / 8, "batches": batches + 500})

    app.train()(train)
    app.train("custom")(train)
    app.evaluate()(reply)
    app.query()(reply)
    app.query("ready")(lambda message, context: Message(RecordDict(), reply_to=message))
    app.query("fails")(lambda message, context: Message(Error(0, "private text"), reply_to=message))
    app.query("weights")(lambda message, context: reply(message, context, {"w": np.ones(4)}))
    return app


class Nodes:
    """A grid on which messages and contexts cross Flower's serialisation, as between processes."""

    def __init__(self, app, folder, pinned=True, alter=None):
        self.app, self.alter, self.replies, self.contexts = app, alter, [], {}
        for site in range(6):
            config = {
                "chary-identity": f"{folder}/{site}.key",
                "chary-roster": f"{folder}/roster.chary",
            }
            config |= {"chary-plan": f"{folder}/plan.chary"} if pinned else {}
            self.contexts[10 + site] = serde.context_to_proto(
                Context(1, 10 + site, config, RecordDict(), {})
            )

    def get_node_ids(self):
        return list(self.contexts)

    def push_messages(self, messages):
        first = len(self.replies)
        for message in messages:
            message.metadata.__dict__["_message_id"] = str(len(self.replies))
            node = message.metadata.dst_node_id
            context = serde.context_from_proto(self.contexts[node])
            message = serde.message_from_proto(serde.message_to_proto(message))
            if self.alter:
                self.alter(node, message.content)
            self.replies.append(serde.message_to_proto(self.app(message, context)))
            self.contexts[node] = serde.context_to_proto(context)
        return map(str, range(first, len(self.replies)))

    def pull_messages(self, ids):
        return [serde.message_from_proto(self.replies[int(each)]) for each in ids]

    def send_and_receive(self, messages, timeout=None):
        return self.pull_messages(self.push_messages(messages))

    def configure(self, node, own=(), run=()):
        context = serde.context_from_proto(self.contexts[node])
        context.node_config.update(own)
        context.run_config.update(run)
        self.contexts[node] = serde.context_to_proto(context)

    def wire(self):
        return b"".join(reply.SerializeToString() for reply in self.replies)


@pytest.fixture
def federation(tmp_path):
    federation = Federation(6, bound=4, max_weight=1e6)
    federation.save(tmp_path)
    return federation


def mean_of(sites):
    return np.average([(10 + site) / 8 for site in sites], 0, [WEIGHTS[site] for site in sites])


def secure_run(federation, nodes, strategy=None, rounds=1):
    wrapper = SecureAggregation(strategy or strategies.FedAvg(), federation.roster, federation.plan)
    return wrapper.start(nodes, first_model(), num_rounds=rounds)


@pytest.mark.parametrize(
    "strategy",
    [
        strategies.FedAvg,
        lambda: strategies.FedProx(proximal_mu=0.1),
        lambda: strategies.FedAvgM(server_momentum=0.5),
    ],
)
def test_the_result_is_flower_s_own_and_nothing_leaves_unmasked(federation, tmp_path, strategy):
    open_nodes, nodes = (
        Nodes(client_app([]), tmp_path),
        Nodes(client_app([masking_mod]), tmp_path, False),
    )
    for context in open_nodes.contexts.values():
        context.node_config.clear()
    expected = strategy().start(open_nodes, first_model(), num_rounds=2)
    result = SecureAggregation(strategy(), tmp_path / "roster.chary").start(nodes, first_model(), 2)
    for name, array in expected.arrays.items():
        assert result.arrays[name].numpy() == pytest.approx(array.numpy(), rel=1e-6)
    for kind in ("train_metrics_clientapp", "evaluate_metrics_clientapp"):
        ours, theirs = getattr(result, kind)[2], getattr(expected, kind)[2]
        assert [ours["loss"], *ours["recall"]] == pytest.approx([theirs["loss"], *theirs["recall"]])
    for private in (np.full(4, 10 / 8, np.float32).tobytes(), b"private text", b"num-examples"):
        assert private in open_nodes.wire()
        assert private not in nodes.wire()


def test_every_node_takes_part_whatever_the_strategy_samples(federation, tmp_path):
    result = secure_run(
        federation, Nodes(client_app([masking_mod]), tmp_path), strategies.FedAvg(0.4)
    )
    assert result.arrays["w"].numpy()[0] == pytest.approx(
        np.average(np.arange(10, 16) / 8, 0, WEIGHTS)
    )


@pytest.mark.parametrize(
    "kind", ["train", "train.custom", "evaluate", "query", "query.weights", "query.fails"]
)
def test_the_mod_fails_closed(federation, tmp_path, kind):
    nodes = Nodes(client_app([masking_mod]), tmp_path)
    nodes.configure(10, own={"chary-open-queries": "train, evaluate, query.weights, query.fails"})
    content = RecordDict({"arrays": first_model(), "config": ConfigRecord()})
    [reply] = nodes.send_and_receive([Message(content, 10, kind)])
    assert reply.has_error()
    assert b"private text" not in nodes.wire()


def test_a_node_with_an_identity_masks_wherever_the_app_has_put_the_mod(federation, tmp_path):
    def outer(message, context, call_next):
        reply = call_next(message, context)
        reply.content["more"] = ConfigRecord({"diary": "private text"})
        return reply

    for mods in ([], [outer, masking_mod]):
        nodes = Nodes(client_app(mods), tmp_path)
        result = secure_run(federation, nodes, strategies.FedAvg(fraction_evaluate=0))
        assert result.arrays["w"].numpy()[0] == pytest.approx(mean_of(range(6)))
        assert b"private text" not in nodes.wire()


def test_other_actions_are_masked_and_only_empty_or_opened_queries_pass(federation, tmp_path):
    nodes = Nodes(client_app([masking_mod]), tmp_path)
    assert nodes.send_and_receive([Message(RecordDict(), 10, "query.ready")])[0].has_content()
    nodes.configure(10, own={"chary-open-queries": "query.status, query"})
    grid = SecureGrid(nodes, federation.roster, federation.plan, first_model(), "num-examples", 60)
    content = RecordDict({"arrays": first_model(), "config": ConfigRecord()})
    [mean] = grid.send_and_receive([Message(content, 10, "train.custom")])
    assert mean.content["metrics"]["num-examples"] == sum(WEIGHTS)
    [plain] = grid.send_and_receive([Message(content, 10, "query")])
    assert plain.content["metrics"]["loss"] == 0
    assert list(grid.pull_messages(grid.push_messages([Message(content, 10, "query")])))
    other = RecordDict({"arrays": first_model(), "config": ConfigRecord({"rate": 0})})
    with pytest.raises(InputError, match="one config for all"):
        grid.send_and_receive([Message(content, 10, "train"), Message(other, 11, "train")])


def raising(message):
    raise ValueError("private text")


@pytest.mark.parametrize(
    "failure",
    [
        raising,
        lambda message: Message(Error(0, "private text"), reply_to=message),
        lambda message: Message(RecordDict({"arrays": first_model()}), reply_to=message),
        lambda message: Message(
            RecordDict({"m": MetricRecord({"num-examples": 1})}), reply_to=message
        ),
    ],
)
def test_a_failing_node_is_a_dropout_and_its_error_stays_at_home(federation, tmp_path, failure):
    nodes = Nodes(client_app([masking_mod], failure), tmp_path)
    result = secure_run(federation, nodes, strategies.FedAvg(fraction_evaluate=0))
    assert result.arrays["w"].numpy()[0] == pytest.approx(mean_of(federation.without(4)))
    assert b"private text" not in nodes.wire()


def test_a_config_for_one_node_alone_aborts_the_round(federation, tmp_path, caplog):
    def alter(node, content):
        if node == 12 and "config" in content:
            content["config"]["rate"] = 0.0

    assert not secure_run(
        federation, Nodes(client_app([masking_mod]), tmp_path, alter=alter)
    ).arrays
    assert "different models or settings" in caplog.text


def test_a_run_config_for_one_node_alone_aborts_the_round(federation, tmp_path, caplog):
    nodes = Nodes(client_app([masking_mod]), tmp_path)
    for node in nodes.contexts:
        nodes.configure(node, run={"rate": 0.1 * (node == 12)})
    assert not secure_run(federation, nodes, strategies.FedAvg(fraction_evaluate=0)).arrays
    assert "different models or settings" in caplog.text


def test_the_nodes_choose_their_weight_and_not_the_server(federation, tmp_path, caplog):
    nodes = Nodes(client_app([masking_mod]), tmp_path)
    strategy = strategies.FedAvg(weighted_by_key="recall[000]")
    assert not secure_run(federation, nodes, strategy).arrays
    assert "weights by 'num-examples'" in caplog.text
    for node in nodes.contexts:
        nodes.configure(node, own={"chary-weight-key": "loss"})
    plan = aggregate.plan(6, min_weight=0.1, max_weight=2)
    plan.save(tmp_path / "plan.chary")
    wrapper = SecureAggregation(strategies.FedAvg(weighted_by_key="loss"), federation.roster, plan)
    assert wrapper.start(nodes, first_model(), 1).arrays["w"].numpy()[0] == pytest.approx(
        np.average(np.arange(10, 16) / 8, 0, np.arange(6))
    )


def test_nodes_without_their_files_or_with_another_plan_refuse(federation, tmp_path, caplog):
    nodes = Nodes(client_app([masking_mod]), tmp_path, pinned=False)
    nodes.contexts[10] = serde.context_to_proto(Context(1, 10, {}, RecordDict(), {}))
    assert not secure_run(federation, nodes).arrays
    assert "--node-config chary-identity" in caplog.text
    assert f"uses plan {federation.plan.fingerprint}" in caplog.text


def test_with_privacy_no_metric_is_averaged(tmp_path, caplog):
    federation = Federation(6, privacy=aggregate.Privacy(1, 1.0))
    federation.save(tmp_path)
    app = ClientApp(mods=[masking_mod])

    @app.train()
    def train(message, context):
        message.content["metrics"] = MetricRecord({"num-examples": 7, "loss": 1.0})
        return Message(message.content, reply_to=message)

    wrapper = SecureAggregation(strategies.FedAvg(), federation.roster, tmp_path / "plan.chary")
    result = wrapper.start(Nodes(app, tmp_path), ArrayRecord([np.zeros(4)]), num_rounds=1)
    assert result.arrays["0"].numpy().any()
    assert (dict(result.train_metrics_clientapp[1]), result.evaluate_metrics_clientapp) == ({}, {})
    assert "spent ε = 1" in caplog.text


def test_strategies_that_need_single_updates_are_refused(federation):
    nested = strategies.DifferentialPrivacyClientSideFixedClipping(strategies.FedMedian(), 1, 1, 5)
    for strategy in (strategies.Krum(), nested):
        with pytest.raises(InputError, match="each node's own update"):
            SecureAggregation(strategy, federation.roster)
    wrapper = SecureAggregation(strategies.FedAvg(), federation.roster)
    with pytest.raises(InputError, match="outermost"):
        wrapper.configure_train(1, first_model(), ConfigRecord(), None)


def test_flowers_privacy_accountant_is_refused(federation):
    """It would discard every round, whose one reply is not the number of nodes that it expects."""
    strategy = strategies.DifferentialPrivacyClientSideFixedClipping(strategies.FedAvg(), 1, 1, 5)
    SecureAggregation(strategy, federation.roster)
    strategy.accountant = object()  # A real one needs Flower's `dp` extra.
    with pytest.raises(InputError, match="accountant"):
        SecureAggregation(strategy, federation.roster)


def test_a_failed_push_costs_only_its_own_node(federation, tmp_path):
    class Skipping(Nodes):
        """As Flower's simulation grid does, it leaves a failed message out of the ids."""

        def push_messages(self, messages):
            late = len(self.replies) >= 12  # The keys and the shares are in.
            return super().push_messages(
                [m for m in messages if not (late and m.metadata.dst_node_id == 10)]
            )

    result = secure_run(federation, Skipping(client_app([masking_mod]), tmp_path))
    mean = mean_of(federation.without(0))
    np.testing.assert_allclose(result.arrays["w"].numpy(), mean, atol=1e-3)


def test_a_liar_that_splits_a_group_gets_no_sum(federation, tmp_path, monkeypatch, caplog):
    seats = federation.seating
    monkeypatch.setattr(aggregate.Coordinator, "_close_uploads", splitting(seats.groups[0][0]))
    assert not secure_run(federation, Nodes(client_app([masking_mod]), tmp_path)).arrays
    assert "splits a group" in caplog.text


def splitting(victim):
    def close(coordinator):
        coordinator._included = [client for client in range(6) if client != victim]
        coordinator._survivors = messages.bitmap(coordinator._included, 6)

    return close


@pytest.mark.parametrize("fails", ["never", "before", "after"])
def test_a_lifespan_runs_once_a_round_and_its_error_stays_at_home(federation, tmp_path, fails):
    app, entered = client_app([masking_mod]), []

    @app.lifespan()
    def lifespan(context):
        entered.append(context.node_id)
        if (fails, context.node_id) == ("before", 14):
            raise ValueError("private text")
        yield
        if (fails, context.node_id) == ("after", 14):
            raise ValueError("private text")

    nodes = Nodes(app, tmp_path)
    result = secure_run(federation, nodes, strategies.FedAvg(fraction_evaluate=0))
    assert sorted(entered) == list(range(10, 16))
    included = federation.without(*[4] * (fails != "never"))
    assert result.arrays["w"].numpy()[0] == pytest.approx(mean_of(included))
    [reply] = nodes.send_and_receive([Message(RecordDict(), 14, "query.weights")])
    assert reply.has_error()
    assert b"private text" not in nodes.wire()


def test_an_app_that_does_not_use_chary_is_left_alone():
    app = client_app([], raising)
    with pytest.raises(ValueError, match="private text"):
        app(Message(RecordDict(), 14, "train"), Context(1, 14, {}, RecordDict(), {}))


@pytest.mark.parametrize(("fails", "kept"), [(None, True), (raising, False)])
def test_client_side_clipping_discards_a_round_with_a_failed_node(
    federation, tmp_path, fails, kept
):
    strategy = strategies.DifferentialPrivacyClientSideFixedClipping(
        strategies.FedAvg(fraction_evaluate=0), 1, 1, 6
    )
    result = secure_run(federation, Nodes(client_app([masking_mod], fails), tmp_path), strategy)
    assert bool(result.arrays) == kept


def test_a_large_upload_is_cut_into_flower_s_chunks():
    payload = np.random.default_rng(0).bytes(2 * FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE + 1)
    content = records.carrying(payload, bulky=True)
    sizes = [len(part.deflate()) for part in get_all_nested_objects(content).values()]
    assert sum(sizes) > len(payload) > 1.9 * max(sizes)
    assert records.payload_of(content) == payload


def test_cohorts_take_turns(tmp_path):
    federation = Federation(6, bound=4, max_weight=1e6, cohort=3, group_size=1)
    federation.save(tmp_path)
    nodes = Nodes(client_app([masking_mod]), tmp_path)
    result = secure_run(federation, nodes, strategies.FedAvg(fraction_evaluate=0), rounds=2)
    turns = [aggregate.cohort(federation.roster, federation.plan, number) for number in (1, 2)]
    assert result.arrays["w"].numpy()[0] == pytest.approx(sum(map(mean_of, turns)))
    assert not any(reply.HasField("error") for reply in nodes.replies)
