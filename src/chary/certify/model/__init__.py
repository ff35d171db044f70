"""A user's model and data: the network, and what its inputs and classes mean."""
