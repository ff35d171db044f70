"""Prometheus metrics. No label holds a client's id, so their number stays small."""

from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

COUNTERS = {
    "queries": ("Queries observed.", []),
    "alarms": ("Clients flagged.", []),
    "notices": ("Notices raised.", ["field", "problem"]),
    "refused": ("Requests that the middleware refused.", ["status"]),
    "unwatched": ("Requests that the middleware served without observing them.", ["cause"]),
    "state_errors": ("Failed attempts to use the state.", []),
}


class Metrics:
    """Does nothing without a registry."""

    def __init__(self, registry: "CollectorRegistry | bool") -> None:
        self._metrics = _registered(registry) if registry is not False else {}

    def count(self, name: str, *labels: object, amount: int = 1) -> None:
        if counter := self._metrics.get(name):
            (counter.labels(*labels) if labels else counter).inc(amount)

    def time(self, seconds: float) -> None:
        if self._metrics:
            self._metrics["seconds"].observe(seconds)


@cache  # a registry takes each name once, however many monitors share it
def _registered(registry: Any) -> dict[str, Any]:
    import prometheus_client as prometheus

    if registry is True:
        return _registered(prometheus.REGISTRY)
    metrics: dict[str, Any] = {
        name: prometheus.Counter(f"chary_monitor_{name}", about, labels, registry=registry)
        for name, (about, labels) in COUNTERS.items()
    }
    metrics["seconds"] = prometheus.Histogram(
        "chary_monitor_observe_seconds",
        "Time to test a batch and store the result.",
        buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1),
        registry=registry,
    )
    return metrics
