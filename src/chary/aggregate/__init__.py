"""Secure aggregation for federated learning and federated statistics.

The coordinator learns the sum of the clients' updates, and no single one. `simulate` and
`summarize` run a round in one process, `serve` and `join` run many between machines, and
`chary.aggregate.flower` runs them on Flower. `Client` and `Coordinator` are the bare protocol.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
