"""Estimates with intervals, from arrays of records."""
