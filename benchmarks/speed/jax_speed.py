"""ppo_selfplay.py against self-play PPO in one JAX `jit` on Pgx: Connect Four, one core, the same settings."""

import importlib.util
import os
import statistics
import sys
import tempfile
from pathlib import Path
from types import ModuleType

from benchmarks.common import decisions_per_second, keep_to_one_core, run, state
from benchmarks.speed.arithmetic import ppo_flops, share_of_peak

HIDDEN, GAMES, STEPS, MINIBATCHES, UPDATES = [128, 128], 256, 32, 8, 200


def ours(peer: ModuleType, seed: int) -> float:
    """Decisions a second, as the peer counts. Each is two of our steps, since both seats learn."""
    flags = (
        f"--env-id connect4 --agent mlp --hidden-sizes {HIDDEN[0]} {HIDDEN[1]} --num-bot-envs 0 --latest-fraction 1 "
        f"--num-selfplay-envs {2 * GAMES} --num-steps {STEPS // 2} --num-minibatches {MINIBATCHES} --update-epochs 1 "
        f"--total-timesteps {2 * UPDATES * GAMES * STEPS} --optimizer adam --max-eval-workers 0 --num-models 0 "
        f"--opening-moves 0 --no-cuda --gamma {peer.GAMMA} --gae-lambda {peer.LAMBDA} --ent-coef {peer.ENTROPY} "
        f"--learning-rate {peer.LEARNING_RATE} --no-anneal-lr --no-anneal-entropy --seed {seed}"
    )
    with tempfile.TemporaryDirectory() as folder:
        run("ppo_selfplay.py", flags, "--run-dir", folder)
        return decisions_per_second(Path(folder))


def main() -> None:
    if not all(map(importlib.util.find_spec, ("jax", "optax", "pgx"))):
        sys.exit("This benchmark needs its peer. Run: pip install -e '.[benchmarks]'")
    keep_to_one_core()
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false")
    os.environ["JAX_PLATFORMS"] = "cpu"
    from benchmarks.speed import pgx_ppo  # Late, since JAX counts the cores as it starts.

    ratios, flops = [], ppo_flops([6 * 7 * 2, *HIDDEN], 7, 1)
    for seed in range(1, 4):  # These minibatches are too small for FusedSequential to look for repeated positions.
        speed, (peers, wins) = ours(pgx_ppo, seed), pgx_ppo.train(HIDDEN, GAMES, STEPS, MINIBATCHES, UPDATES)
        print(f"ours {speed:,.0f} decisions/s ({share_of_peak(speed * flops)})")
        print(f"JAX {peers:,.0f} ({share_of_peak(peers * flops)}), and it wins {wins:.0%} against random", flush=True)
        ratios.append(speed / peers)
    state("PPO against JAX", statistics.median(ratios), "x", aim=1)


if __name__ == "__main__":
    main()
