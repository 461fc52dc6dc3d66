"""The one search for sparse equations, which series, networks and drifts configure."""
