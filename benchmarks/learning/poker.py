"""Trains the league at its defaults in small OpenSpiel games, and reads the exact exploitability at the end."""

import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import curve, run, state
from cleanleague.cli import parse_args, run_script

TARGETS = {"kuhn_poker": (0.02, None), "leduc_poker": (0.15, 0.06)}


@dataclass
class Args:
    games: tuple[str, ...] = ("kuhn_poker",)
    """OpenSpiel game strings"""
    minutes: float = 1.0
    """the training time of each run"""
    seeds: tuple[int, ...] = (1, 2, 3, 4, 5)
    """the training seeds"""


def main(args: Args) -> None:
    for game in args.games:
        found = []
        for seed in args.seeds:
            with tempfile.TemporaryDirectory() as folder:
                flags = f"--max-minutes {args.minutes} --seed {seed} --num-models 1 --max-eval-workers 0 --env-id"
                run("ppo_league.py", flags, f"openspiel/{game}", "--run-dir", folder)
                (_, first), *_, (steps, last) = curve(Path(folder), "charts/exploitability")
            print(f"{game}, seed {seed}: from {first:.4f} to {last:.4f} in {steps:,} steps", flush=True)
            found.append(last)
        must, aim = TARGETS.get(game, (None, None))
        state(f"Mean exploitability in {game}", statistics.mean(found), "", must, aim, at_most=True)


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
