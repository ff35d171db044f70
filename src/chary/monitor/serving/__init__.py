"""A monitor in front of an HTTP API."""
