"""What worker processes gain: two against one, and ready batches against lock-step."""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import run, state, steps_per_second
from cleanleague.cli import parse_args, run_script

MICRORTS_BOTS = "workerRushAI lightRushAI POHeavyRush PORangedRush randomBiasedAI mayari"


@dataclass
class Args:
    parts: tuple[str, ...] = ("training", "waiting", "tournament")
    """which to measure"""


def training_speed(game: str, flags: str) -> float:
    """Steps a second in 64 games, once the workers have started."""
    with tempfile.TemporaryDirectory() as folder:
        fixed = "--num-selfplay-envs 128 --num-steps 16 --max-minutes 0.4 --max-eval-workers 0 --num-models 0"
        run("ppo_selfplay.py", f"--env-id benchmarks.games:{game} {fixed} {flags} --no-cuda --run-dir", folder)
        speed = steps_per_second(Path(folder), after_step=4000)
    print(f"{game} {flags}: {speed:,.0f} steps/s", flush=True)
    return speed


def tournament_seconds(flags: str) -> float:
    """The whole command, with its start and its report."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        run("league_eval.py", f"--evals {MICRORTS_BOTS} --num-games 200 {flags} --output-dir", folder)
        seconds = time.perf_counter() - started
    print(f"microRTS tournament {flags}: {seconds:.0f} s", flush=True)
    return seconds


def main(args: Args) -> None:
    if "training" in args.parts:
        one, two = (training_speed("Busy", f"--num-workers {count}") for count in (1, 2))
        state("Two workers against one, training on a CPU-bound game", two / one, "x", must=1.6, aim=1.9)
    if "waiting" in args.parts:
        together, ready = (training_speed("Waiting", flags) for flags in ("--lock-step", "--no-lock-step"))
        state("Ready batches against lock-step", ready / together, "x", must=2)
    if "tournament" in args.parts:
        one, two = (tournament_seconds(f"--num-workers {count}") for count in (1, 2))
        state("Two workers against one, microRTS tournament", one / two, "x", must=1.6, aim=1.9)


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
