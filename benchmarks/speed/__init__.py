"""Steps a second, games a second and memory."""
