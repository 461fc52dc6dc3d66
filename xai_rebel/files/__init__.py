"""Reading users' series, and saving results."""
