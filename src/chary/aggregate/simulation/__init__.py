"""Whole rounds in one process."""
