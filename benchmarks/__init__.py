"""Speed and strength, each measured beside its peer. Run one with `python -m benchmarks.<name>`."""

from pathlib import Path

# A command names the benchmark alone, whichever folder it is in.
__path__.extend(str(Path(__file__).with_name(name)) for name in ("speed", "learning", "robustness", "experiments"))
