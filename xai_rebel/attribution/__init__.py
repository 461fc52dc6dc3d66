"""Shapley values from the equations, compared with those of the network itself."""
