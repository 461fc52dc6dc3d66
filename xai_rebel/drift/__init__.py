"""Bayesian inference of a drift from noisy observations."""
