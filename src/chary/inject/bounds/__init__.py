"""Divergences, the best attack, and the error that no estimator can beat."""
