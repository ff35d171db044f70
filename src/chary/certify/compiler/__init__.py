"""From a model and a guarantee to a service."""
