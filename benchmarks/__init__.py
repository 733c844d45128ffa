"""Speed and strength, each measured beside its peer. Run one with `python -m benchmarks.<name>`."""
