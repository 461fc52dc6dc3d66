"""From the `forward` of any causal model to a Network."""
