"""Randomized smoothing without encryption: the noise, and the certificate that votes support."""
