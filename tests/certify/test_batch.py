"""Batches on executors and on a real Dask cluster on loopback."""

import multiprocessing
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace

import distributed
import pytest

from chary import certify
from chary.certify.server import batch, workers
from chary.core.errors import InputError
from tests.certify.examples import ROWS, assert_right, plain_service


@pytest.fixture(scope="module")
def client():
    return certify.Client(plain_service().card)


def run(client, executor, rows=ROWS[:8], **options):
    requests = map(client.encrypt, rows)
    replies = certify.evaluate_batch(
        plain_service(), client.evaluation_keys, requests, executor, **options
    )
    assert_right(list(map(client.open, replies)), rows)


def out_of_sight(arguments):
    """A task's arguments as a worker on another machine would find them."""
    lodging, *others = arguments
    return replace(lodging, service=lodging.service / "elsewhere"), *others


def test_processes(client):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        run(client, executor, window=3)
        run(certify.Client(client.card), executor)  # The workers change keys.
    run(client, 1, ROWS[:2])


def test_threads_let_go_of_the_keys(client):
    with ThreadPoolExecutor(3) as executor:
        run(client, executor)
    assert not workers._resident


def test_a_worker_on_another_machine_is_sent_the_keys_once(client):
    class Elsewhere(ThreadPoolExecutor):
        parcels = 0

        def submit(self, task, *arguments):
            self.parcels += isinstance(arguments[-1], list)
            return super().submit(task, *out_of_sight(arguments))

    with Elsewhere(1) as executor:
        run(client, executor, window=4)
    assert executor.parcels == 1


def test_foreign_keys_and_requests(client):
    stranger = certify.Client(plain_service(1).card)
    with ThreadPoolExecutor(1) as executor:
        with pytest.raises(InputError, match="another card"):
            certify.evaluate_batch(plain_service(), stranger.evaluation_keys, [], executor)
        with pytest.raises(InputError, match="at least 1"):
            run(client, executor, window=0)
        requests = [stranger.encrypt(ROWS[0])]
        with pytest.raises(InputError, match="another card"):
            list(
                certify.evaluate_batch(plain_service(), client.evaluation_keys, requests, executor)
            )


@pytest.fixture(scope="module")
def cluster():
    # Given a host and TCP, Dask has no need to look for an outside route to learn its address.
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # It serves no dashboard there.
        scheduler_port=0,
        death_timeout=300,
    ) as running:
        yield running


def test_dask_sends_the_keys_to_each_worker_once_and_again_to_one_that_lost_them(client, cluster):
    delivered = Counter()

    class Watched(distributed.Client):
        def run(self, function, *arguments, workers=None, **options):
            if function is batch._receive:
                delivered.update(dict.fromkeys(workers, len(arguments[-1][-1])))
            arguments = arguments and out_of_sight(arguments)
            return super().run(function, *arguments, workers=workers, **options)

        def submit(self, function, *arguments, **options):
            return super().submit(function, *out_of_sight(arguments), **options)

    def forget():
        from chary.certify.server import batch, workers

        held = [*batch._inboxes, *workers._resident]
        batch._inboxes.clear()
        workers._resident.clear()
        return held

    def requests():
        yield client.encrypt(ROWS[0])
        dask.run(forget)
        yield client.encrypt(ROWS[1])

    with Watched(cluster, set_as_default=False) as dask:
        run(client, dask, ROWS[:12])
        assert list(delivered.values()) == [pytest.approx(client.card.key_bytes, rel=0.1)] * 2
        assert not any(dask.run(forget).values())
        keys = client.evaluation_keys
        replies = certify.evaluate_batch(plain_service(), keys, requests(), dask, window=1)
        assert_right(list(map(client.open, replies)), ROWS[:2])


def test_dask_from_the_command_line(client, cluster, chary):
    plain_service().save("m.service")
    client.evaluation_keys.save("keys")
    client.encrypt(ROWS[0]).save("a.request")
    chary("certify evaluate m.service a.request --keys keys --dask", cluster.scheduler_address)
    assert_right([client.open(certify.Reply.load("a.reply"))], ROWS[:1])
