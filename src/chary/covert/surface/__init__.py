"""The response surface: Gaussian processes for any factors, stacked by cross-validation."""
