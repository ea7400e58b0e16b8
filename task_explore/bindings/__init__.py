"""Messages to vectors and back, for topics and bags alike."""
