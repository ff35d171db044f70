"""Certified predictions on encrypted input."""
