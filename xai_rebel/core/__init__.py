"""Trajectories, systems, terms and the compiled kernels that everything else builds on."""
