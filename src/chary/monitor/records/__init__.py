"""Logs and JSON records, as columns by field name."""
