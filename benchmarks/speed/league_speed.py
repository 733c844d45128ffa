"""A league with 100 snapshots against plain self-play with no pool opponents, both at their defaults."""

import statistics
import tempfile
from pathlib import Path

from benchmarks.common import curve, keep_to_one_core, run, state, steps_per_second

QUIET = "--max-eval-workers 0 --no-cuda --num-models 0"
STEPS = 4_000_000


def league(folder: Path) -> float:
    # Very short phases fill the pool. The timed part then has phases of the usual length.
    run("ppo_league.py", f"{QUIET} --phase-steps 1 --total-timesteps 5e6 --run-dir", folder)
    filled_at, pool_size = curve(folder, "charts/pool_size")[-1]
    if pool_size != 100:
        raise RuntimeError(f"The pool has {pool_size:.0f} snapshots, not 100.")
    run("ppo_league.py", f"--phase-steps 2e6 --total-timesteps {filled_at + STEPS} --resume", folder)
    return steps_per_second(folder, after_step=filled_at)


def self_play(folder: Path) -> float:
    run("ppo_selfplay.py", f"{QUIET} --latest-fraction 1 --total-timesteps {5_000_000 + STEPS} --run-dir", folder)
    return steps_per_second(folder, after_step=5_000_000)


def main() -> None:
    keep_to_one_core()
    with tempfile.TemporaryDirectory() as folder:
        pairs = [(league(Path(folder, f"league{n}")), self_play(Path(folder, f"plain{n}"))) for n in range(3)]
    for league_speed, plain_speed in pairs:
        print(f"league {league_speed:,.0f} steps/s, self-play {plain_speed:,.0f}")
    state("League as a share of self-play", 100 * statistics.median(a / b for a, b in pairs), "%", must=50, aim=80)


if __name__ == "__main__":
    main()
