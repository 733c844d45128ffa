"""Keeps games running: in this process or in workers, and through their failures. Nothing here imports torch."""
