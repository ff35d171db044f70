"""One client's state as its queries grow, and the memory of many clients with full histories."""

import argparse
import resource

import numpy as np

from chary import monitor
from chary.monitor.stores.entries import HISTORY

if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--clients", type=int, default=1000)
    clients = options.parse_args().clients
    rng = np.random.default_rng(0)

    def draw(count):  # a client's state is no larger at any number of features
        rows = rng.random((count, 16), np.float32)
        return rows, (rows[:, 0] * 10).astype(int)

    watch, sent = monitor.calibrate(*draw(2000), max_clients=clients), 0
    for total in (1, 100, 1000, 10_000, 100_000):
        watch.observe("long", *draw(total - sent))
        sent = total
        print(f"{total:7,} queries: {len(HISTORY.pack(watch._store.memory('long'))):,} bytes")

    start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for client in range(1, clients * 11 // 10 + 1):
        watch.observe(client, *draw(256))
        if client in (clients // 2, clients, clients * 11 // 10):
            grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - start
            print(f"{client:7,} clients: {grown * 1024 / 1e6:.0f} MB", flush=True)
