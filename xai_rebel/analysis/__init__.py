"""What a System does: its stability, and which inputs matter."""
