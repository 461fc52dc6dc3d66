"""First guesses from regression."""
