"""Trains a network on measurements: a linear start, made nonlinear as far as the data reward."""
