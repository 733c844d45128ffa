"""Minutes until the league, at its defaults, has a positive score against SlimeVolley's built-in opponent."""

import math
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.common import ROOT, curve, state
from benchmarks.speed.against_commit import check_out
from cleanleague.cli import parse_args, run_script
from cleanleague.games import load_game
from cleanleague.rating.matches import both_seats, play_matches
from cleanleague.storage.checkpoints import load_checkpoint
from cleanleague.util.cpu import tune_process

FLAGS = "--max-eval-workers 0 --no-cuda --num-models 100"
LOOKS = (10, 100)  # Games a seat. A model that is far behind after the first few is not played further.


@dataclass
class Args:
    commit: str | None = None
    """a commit to compare with"""
    seeds: tuple[int, ...] = (1, 2, 3, 4, 5)
    """the training seeds"""
    flags: str = ""
    """more flags for the trainer"""


def is_ahead(model: Path) -> bool:
    game, players = load_game("slimevolley"), {"agent": load_checkpoint(model)}
    for count, least in zip(LOOKS, (-1, 0), strict=True):
        matches = both_seats(game, "agent", "baseline", count, 0)
        results = zip(matches, play_matches(game, players, matches), strict=True)
        if statistics.mean(each.score * (1 - 2 * match.players.index("agent")) for match, each in results) <= least:
            return False
    return True


def minutes_to_win(tree: Path, seed: int, flags: str) -> tuple[float, float]:
    """Training time and steps, which are infinite if it never does. This process plays the models as they come."""
    with tempfile.TemporaryDirectory() as name:
        words = [sys.executable, "ppo_league.py", *shlex.split(f"{FLAGS} {flags} --seed {seed} --run-dir"), name]
        played, step = set[Path](), None
        with subprocess.Popen(words, cwd=tree, stdout=subprocess.DEVNULL) as trainer:
            while step is None:
                has_ended = trainer.poll() is not None
                models = {int(path.stem.split("_")[1]): path for path in {*Path(name).glob("models/main_*")} - played}
                played.update(models.values())
                step = next((own for own in sorted(models) if is_ahead(models[own])), None)
                if has_ended:
                    break
                time.sleep(0.5)
            trainer.terminate()
        if step is None:
            return math.inf, math.inf
        steps, speeds = np.array(curve(Path(name), "charts/SPS")).T
        return float(np.interp(step, steps, steps / speeds)) / 60, step


def median_minutes(title: str, tree: Path, args: Args) -> float:
    found = []
    for seed in args.seeds:
        minutes, steps = minutes_to_win(tree, seed, args.flags)
        print(f"{title}, seed {seed}: {minutes:.2f} minutes, {steps / 1e6:.0f}M steps", flush=True)
        found.append(minutes)
    return statistics.median(found)


def main(args: Args) -> None:
    tune_process(1)
    ours = median_minutes("Now", ROOT, args)
    state("Minutes to a positive score", ours, "", aim=1, at_most=True)
    if args.commit:
        with tempfile.TemporaryDirectory() as folder:
            theirs = median_minutes(args.commit, check_out(args.commit, Path(folder)), args)
        state(f"As a share of {args.commit}'s {theirs:.2f}", ours / theirs, "")


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
