"""What each part of the equations does, in words, and tested on the real network."""
