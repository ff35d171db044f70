"""Rehearsing a study against a known response, with labs that may cheat."""
