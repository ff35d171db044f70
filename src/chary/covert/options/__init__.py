"""The options of a study. Every command loads them, so they import nothing heavy."""
