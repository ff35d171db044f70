"""Estimates from a table, with its recipe, weights and groups."""
