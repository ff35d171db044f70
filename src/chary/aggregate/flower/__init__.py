"""Secure aggregation on Flower's Message API. Needs the `flower` extra.

app = ClientApp(mods=[masking_mod])                        # on the nodes
strategy = SecureAggregation(FedAvg(), "roster.chary")     # in the ServerApp
"""

from chary.core.optional import needing

with needing("chary.aggregate.flower", extra="flower"):
    from chary.aggregate.flower.guards import guard_apps, guard_errors
    from chary.aggregate.flower.mod import masking_mod
    from chary.aggregate.flower.strategy import SecureAggregation

guard_apps()
guard_errors()

__all__ = ["SecureAggregation", "masking_mod"]
