"""The xai-rebel command."""
