"""Randomising values so that each report is ε-locally private."""
