"""Secure aggregation on Flower's Message API. Needs the `flower` extra.

app = ClientApp(mods=[masking_mod])                        # on the nodes
strategy = SecureAggregation(FedAvg(), "roster.chary")     # in the ServerApp
"""

from importlib.util import find_spec

if not find_spec("flwr"):
    raise ImportError("chary.aggregate.flower needs Flower: pip install flwr")

from chary.aggregate.flower.mod import masking_mod
from chary.aggregate.flower.strategy import SecureAggregation

__all__ = ["SecureAggregation", "masking_mod"]
