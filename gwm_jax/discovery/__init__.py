"""Finding circles and their periods from transitions alone."""
