"""Finding sparse equations for trajectories."""
