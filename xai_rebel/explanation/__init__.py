"""The pipeline from a network to equations, and its result."""
