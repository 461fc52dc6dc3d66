"""Recurrent networks as Systems: defining, loading, recording and training them."""
