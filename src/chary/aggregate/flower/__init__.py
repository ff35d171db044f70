"""Secure aggregation on Flower's Message API. Needs the `flower` extra.

app = ClientApp(mods=[masking_mod])                        # on the nodes
strategy = SecureAggregation(FedAvg(), "roster.chary")     # in the ServerApp
"""

from chary.core.optional import needing

with needing("chary.aggregate.flower", extra="flower"):
    from chary.aggregate.flower.lifespan import guard_apps
    from chary.aggregate.flower.mod import masking_mod
    from chary.aggregate.flower.strategy import SecureAggregation

guard_apps()

__all__ = ["SecureAggregation", "masking_mod"]
