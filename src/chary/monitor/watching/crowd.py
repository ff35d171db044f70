"""This process's copy of all accounts' latest sketches, which the cross-account test searches."""

from threading import Lock

import numpy as np
from numpy.typing import NDArray

from chary.monitor.detectors.default.sketches import CROWD
from chary.monitor.detectors.interface import Others
from chary.monitor.stores.base import Post, Store

POST_SKETCHES = 64  # a store keeps CROWD posts, so this bounds their size


class Crowd:
    def __init__(self, store: Store, calibration: str) -> None:
        self._store, self._calibration = store, calibration
        self._lock = Lock()
        self._cursor: str | None = None
        self._sketches = np.empty((2, CROWD), np.uint64)
        self._owners = np.empty(CROWD, object)
        self._hashes = np.empty(CROWD, np.int64)
        self._count = 0

    def besides(self, client: str) -> Others:
        with self._lock:
            posts, self._cursor = self._store.posts(self._cursor)
            for post in posts:
                if post.calibration == self._calibration:
                    self._add(post)
            filled = min(self._count, CROWD)
            foreign = self._hashes[:filled] != hash(client)
            sketches = self._sketches[:, :filled].compress(foreign, axis=1)
            owners = self._owners[:filled].copy()
        return Others(sketches, lambda column: str(owners[foreign][column]))

    def posts(self, client: str, sketches: NDArray[np.uint64] | None) -> tuple[Post, ...]:
        if sketches is None:
            return ()
        return tuple(
            Post(self._calibration, client, sketches[start : start + POST_SKETCHES].tobytes())
            for start in range(0, len(sketches), POST_SKETCHES)
        )

    def _add(self, post: Post) -> None:
        sketches = np.frombuffer(post.sketches, np.uint64).reshape(-1, 2)
        slots = np.arange(self._count, self._count + len(sketches)) % CROWD
        self._sketches[:, slots] = sketches.T
        self._owners[slots], self._hashes[slots] = post.client, hash(post.client)
        self._count += len(sketches)
