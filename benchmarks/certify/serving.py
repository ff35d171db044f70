"""The server's throughput with one and two workers; with --stress, its conduct under abuse."""

import argparse
import os
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import psutil

from chary import certify


class Caller:
    """Requests are encrypted in advance, so that the client takes no core from the server."""

    def __init__(self, service, images):
        self.client = certify.Client(service.card)
        self.requests = [self.client.encrypt(image).to_bytes() for image in images]
        self.http = httpx.Client(timeout=3600, trust_env=False)

    def upload(self, server):
        route = f"{server.url}/v1/keys/{self.client.key_id}"
        self.http.put(route, content=self.client.evaluation_keys.chunks()).raise_for_status()

    def post(self, server, count, at_once):
        def one(request):
            return self.http.post(f"{server.url}/v1/evaluate", content=request)

        with ThreadPoolExecutor(at_once) as threads:
            return list(threads.map(one, self.requests[:count]))


def throughput(service, images, rounds):
    """One server, fed one request at a time and then two: the second worker idles at first."""
    caller = Caller(service, images[: 2 * rounds])
    with certify.serve(service, workers=2) as server:
        caller.upload(server)
        caller.post(server, 2, 2)  # Both workers load the keys.
        rates = []
        for busy in (1, 2):
            start = time.perf_counter()
            for response in caller.post(server, busy * rounds, busy):
                response.raise_for_status()
            rates.append(busy * rounds / (time.perf_counter() - start))
            print(f"{busy} worker(s): {60 * rates[-1]:.1f} requests a minute", flush=True)
    print(f"ratio: {rates[1] / rates[0]:.2f}")


def stress(service, images, cap):
    caller, peak, done = Caller(service, images), [0], threading.Event()
    expected = [verdict.label for verdict in service.rehearse(images)]

    def watch():
        this = psutil.Process()
        while not done.wait(0.1):
            try:
                sizes = [process.memory_info().rss for process in [this, *this.children()]]
            except psutil.NoSuchProcess:
                continue
            peak[0] = max(peak[0], sum(sizes))

    with certify.serve(service, workers=2, queue=16, memory=cap) as server:
        caller.upload(server)
        threading.Thread(target=watch, daemon=True).start()
        with ThreadPoolExecutor(1) as thread:
            crowd = thread.submit(caller.post, server, len(images), len(images))
            while caller.http.get(f"{server.url}/v1/status").json()["busy"] < 2:
                time.sleep(0.1)
            os.kill(server.worker_pids[0], signal.SIGKILL)
            junk, route = os.urandom(1 << 20), f"{server.url}/v1/keys/{'0' * 32}"
            for megabytes in (service.card.key_bytes >> 21, (service.card.key_bytes >> 20) + 50):
                refusal = caller.http.put(route, content=iter([junk] * megabytes))
                print(f"{megabytes} MiB of garbage: {refusal.status_code} {refusal.text}")
            responses = crowd.result()
        done.set()
        outcomes = Counter()
        for response, label in zip(responses, expected, strict=True):
            if response.status_code != 200:
                outcomes[f"{response.status_code} {response.json()['detail']}"] += 1
                continue
            given = caller.client.open(certify.Reply.from_bytes(response.content)).label
            outcomes["as rehearsed" if given == label else f"{given}, rehearsed {label}"] += 1
        print(dict(outcomes), "then", caller.post(server, 1, 1)[0].status_code)
        print(
            f"peak of server, workers and this client: {peak[0] / 1e9:.2f} GB; "
            f"planned {server.memory_bytes / 1e9:.2f} GB; cap {cap / 1e9:.2f} GB"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--stress", action="store_true")
    parser.add_argument("--reveal", default="counts")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--memory", type=float, default=10, help="the cap under --stress, in GB")
    arguments = parser.parse_args()
    images = np.load(arguments.data / "mnist_test.npz")["x"]
    model = arguments.data / "models/mnist_mlp2_gaussian.onnx"
    service = certify.compile(model, images[:2000], 0.5, reveal=arguments.reveal)
    if arguments.stress:
        stress(service, images[:20], int(arguments.memory * 1e9))
    else:
        throughput(service, images, arguments.rounds)


if __name__ == "__main__":
    main()
