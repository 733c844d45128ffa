"""Errors, limits, safe writes, caches, child processes and the user's code. It imports no other layer."""
