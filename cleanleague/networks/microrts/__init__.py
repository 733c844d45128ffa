"""The networks that play microRTS."""
