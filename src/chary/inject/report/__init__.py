"""Plots and report pages."""
