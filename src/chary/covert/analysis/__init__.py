"""From results to a model, its checks, and what it means."""
