"""Training speed against an earlier commit's. Both run at once on one core, so that the machine's drift cancels."""

import os
import shlex
import statistics
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import ROOT, edited_copy, events, keep_to_one_core, state
from cleanleague.cli import parse_args, run_script

README = "--num-bot-envs 24 --num-selfplay-envs 24"
# Each part's flags, its edit to `Agent`, and the ratios that it must reach and that it aims for.
PARTS = {
    "silu": (README, "silu", 4, 8),
    "layernorm": (README, "layernorm", 4, 8),
    "residual": (README, "residual", 4, 8),
    "othello": ("--env-id openspiel/othello", None, 1.5, 4),
    "readme": (README, None, 0.65, 1),
    "microrts": ("--env-id microrts", None, 0.95, None),
    "tictactoe": ("--env-id tictactoe", None, None, None),
    "connect4": ("--env-id connect4", None, None, None),
    "leduc": ("--env-id openspiel/leduc_poker", None, None, None),
}


@dataclass
class Args:
    commit: str = "3155e9f"
    """the commit to compare with"""
    parts: tuple[str, ...] = tuple(PARTS)
    """which to measure"""
    minutes: float = 1.0
    """the length of each pair of runs"""
    rounds: int = 3
    """pairs of runs, each with its own seed, of which the median counts"""


def check_out(commit: str, folder: Path) -> Path:
    subprocess.run(["git", "archive", commit, "--output", folder / "tree.tar"], cwd=ROOT, check=True)
    with tarfile.open(folder / "tree.tar") as archive:
        archive.extractall(folder / "tree", filter="data")
    return folder / "tree"


def train_side_by_side(trees: list[Path], flags: str, edit: str | None, folder: Path) -> list[Path]:
    """Returns the runs' folders."""
    runs, words = {}, shlex.split(f"{flags} --max-eval-workers 0 --no-cuda --run-dir run")
    for number, tree in enumerate(trees):
        script = edited_copy(tree / "ppo_league.py", edit, folder / str(number))
        options: dict[str, Any] = {"cwd": script.parent, "env": os.environ | {"PYTHONPATH": str(tree)}}
        runs[script.parent / "run"] = subprocess.Popen(
            [sys.executable, script, *words], stdout=subprocess.DEVNULL, **options
        )
    if max(abs(run.wait()) for run in runs.values()):
        sys.exit("A run failed.")
    return list(runs)


def speeds(runs: list[Path]) -> list[float]:
    """Each run's steps a second, over the time in which all were training."""
    curves = [np.array([(each.wall_time, each.step) for each in events(run, "charts/SPS")]) for run in runs]
    both = max(curve[0, 0] for curve in curves), min(curve[-1, 0] for curve in curves)
    return [float(np.diff(np.interp(both, *curve.T))[0]) / (both[1] - both[0]) for curve in curves]


def main(args: Args) -> None:
    keep_to_one_core()
    with tempfile.TemporaryDirectory() as folder:
        trees, results = [ROOT, check_out(args.commit, Path(folder))], []
        for part in args.parts:
            (flags, edit, must, aim), ratios = PARTS[part], []
            train_side_by_side(trees, f"{flags} --total-timesteps 1", edit, Path(folder, part))  # It compiles.
            for seed in range(1, args.rounds + 1):
                ours, theirs = speeds(
                    train_side_by_side(
                        trees,
                        f"{flags} --max-minutes {args.minutes} --seed {seed}",
                        edit,
                        Path(folder, part + str(seed)),
                    )
                )
                print(f"{part}: {ours:,.0f} steps/s against {theirs:,.0f}, on half a core each", flush=True)
                ratios.append(ours / theirs)
            results.append((f"{part} against {args.commit}", statistics.median(ratios), "x", must, aim))
    for result in results:
        state(*result)


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
