"""One server, and many new clients who each upload keys and ask once, ten at a time."""

import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.certify.published import arguments, compiled
from benchmarks.certify.served import served
from chary import certify


def main():
    parser = arguments(__doc__)
    parser.add_argument("--clients", type=int, default=100)
    parser.add_argument("--at-once", type=int, default=10)
    options = parser.parse_args()
    service, x = compiled(options.data, "mnist_mlp2_gaussian")
    x, peak, done = x[: options.clients], 0, threading.Event()
    with tempfile.TemporaryDirectory() as folder:
        service.save(path := Path(folder, "mnist.service"))
        with served(path) as server:

            def watch():
                nonlocal peak
                while not done.wait(0.1):
                    peak = max(peak, server.memory())

            def newcomer(image):
                with certify.Remote(server.url) as remote:
                    return remote.ask(image)

            (watcher := threading.Thread(target=watch)).start()
            started, spent = time.perf_counter(), server.seconds()
            try:
                with ThreadPoolExecutor(options.at_once) as threads:
                    verdicts = list(threads.map(newcomer, x))
            finally:
                done.set()
                watcher.join()
            wall, spent = time.perf_counter() - started, server.seconds() - spent
    certified = [
        (v.label, c)
        for v, c in zip(verdicts, service.network.predict(x), strict=True)
        if v.certified
    ]
    print(
        f"{len(verdicts)} new clients answered in {wall:.0f} s, with {spent / len(x):.2f} s of "
        f"server CPU each, and at most {peak / 1e9:.2f} GB in the server and its workers. "
        f"{len(certified)} are certified, {sum(a == b for a, b in certified)} of them with the "
        "label that the network gives without noise."
    )


if __name__ == "__main__":
    main()
