"""What worker processes gain: two against one, and ready batches against lock-step."""

import shlex
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import command, curve, run, state, steps_per_second
from cleanleague.cli import parse_args, run_script


@dataclass
class Args:
    parts: tuple[str, ...] = ("training", "waiting", "tournament")
    """which to measure"""


def training_speed(game: str, flags: str) -> float:
    """Steps a second in 64 games, over the second half of the steps. Until then, workers may still be starting."""
    with tempfile.TemporaryDirectory() as folder:
        fixed = "--num-selfplay-envs 128 --num-steps 16 --max-minutes 0.6 --max-eval-workers 0 --num-models 0"
        run("ppo_selfplay.py", f"--env-id benchmarks.games:{game} {fixed} {flags} --no-cuda --run-dir", folder)
        speed = steps_per_second(Path(folder), after_step=curve(Path(folder), "charts/SPS")[-1][0] // 2)
    print(f"{game} {flags}: {speed:,.0f} steps/s", flush=True)
    return speed


def microrts_tournament(folder: Path) -> str:
    """Trains a few checkpoints, and gives the flags that play them against each other and the fast bots."""
    flags = "--env-id microrts --total-timesteps 1e5 --num-models 4 --max-eval-workers 0 --run-dir"
    run("ppo_selfplay.py", flags, folder)
    return f"--models-dir {shlex.quote(str(folder / 'models'))} --num-games 24"


def tournament_seconds(title: str, flags: str, network: Sequence[str] = ()) -> float:
    """The whole command, with its start and its report."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        words = [*network, *command("league_eval.py", f"{flags} --output-dir", folder)]
        first_line = subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout.partition("\n")[0]
        seconds = time.perf_counter() - started
    print(f"{title}: {seconds:.0f} s. {first_line}", flush=True)
    return seconds


def main(args: Args) -> None:
    if "training" in args.parts:
        one, two = (training_speed("Busy", f"--num-workers {count}") for count in (1, 2))
        state("Two workers against one, training on a CPU-bound game", two / one, "x", must=1.6, aim=1.9)
    if "waiting" in args.parts:
        together, ready = (training_speed("Waiting", flags) for flags in ("--lock-step", "--no-lock-step"))
        state("Ready batches against lock-step", ready / together, "x", must=2)
    if "tournament" in args.parts:
        with tempfile.TemporaryDirectory() as folder:
            flags = microrts_tournament(Path(folder))
            one, two = (tournament_seconds(f"--num-workers {n}", f"{flags} --num-workers {n}") for n in (1, 2))
        state("Two workers against one, microRTS tournament", one / two, "x", must=1.6, aim=1.9)


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
