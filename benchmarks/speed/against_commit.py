"""The commands that people type, against the same ones at an earlier commit."""

import shlex
import statistics
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from benchmarks.common import ROOT, curve, decisions_per_second, keep_to_one_core, state, steps_per_second
from benchmarks.speed.arithmetic import SLIME_TRUNK, forward_flops, ppo_flops, share_of_peak
from cleanleague.cli import parse_args, run_script

QUIET = "--max-eval-workers 0 --no-cuda"
# Each with the arithmetic of one decision.
TRAINING = {
    "readme": ("ppo_league.py --num-bot-envs 24 --num-selfplay-envs 24", ppo_flops(SLIME_TRUNK, 6, 1)),
    "tictactoe": ("ppo_league.py --env-id tictactoe", ppo_flops((18, 64, 64), 9, 2)),
}
TIME_PREDICT = """
import timeit, numpy, cleanleague
policy, obs = cleanleague.load_policy("pretrained/slimevolley_league.safetensors"), numpy.zeros(12)
print(min(timeit.repeat(lambda: policy.predict(obs), number=2000, repeat=5)) / 2000)
"""


@dataclass
class Args:
    commit: str = "a0f3186"
    """the commit to compare with"""
    parts: tuple[Literal["readme", "tictactoe", "predict"], ...] = ("readme", "tictactoe", "predict")
    """which to measure"""
    minutes: float = 0.4
    """the length of each training run"""
    rounds: int = 3
    """pairs of runs, of which the median counts"""


def check_out(commit: str, folder: Path) -> Path:
    subprocess.run(["git", "archive", commit, "--output", folder / "tree.tar"], cwd=ROOT, check=True)
    with tarfile.open(folder / "tree.tar") as archive:
        archive.extractall(folder / "tree", filter="data")
    return folder / "tree"


def python_in(tree: Path, *words: str | Path) -> str:
    """Python looks in its own folder before it looks at what is installed."""
    return subprocess.run([sys.executable, *words], cwd=tree, check=True, stdout=subprocess.PIPE, text=True).stdout


def training_speed(tree: Path, command: str, minutes: float) -> tuple[float, float]:
    """Steps and decisions a second."""
    with tempfile.TemporaryDirectory() as name:
        python_in(tree, *shlex.split(f"{command} {QUIET} --max-minutes {minutes} --run-dir"), name)
        warm_up = curve(Path(name), "charts/SPS")[-1][0] // 20
        return steps_per_second(Path(name), warm_up), decisions_per_second(Path(name), warm_up)


def main(args: Args) -> None:
    keep_to_one_core()
    with tempfile.TemporaryDirectory() as folder:
        trees = ROOT, check_out(args.commit, Path(folder))
        for part in args.parts:
            if part == "predict":
                ours, theirs = (1 / float(python_in(tree, "-c", TIME_PREDICT)) for tree in trees)
                share = share_of_peak(ours * forward_flops((12, 64, 64, 6)) / 2)
                print(f"predict: {1e6 / ours:.1f} µs ({share}) against {1e6 / theirs:.1f} µs")
                state(f"predict against {args.commit}", ours / theirs, "x", must=5, aim=15)
                continue
            (command, flops), ratios = TRAINING[part], []
            for _ in range(args.rounds):
                (ours, decisions), (theirs, _) = (training_speed(tree, command, args.minutes) for tree in trees)
                share = share_of_peak(decisions * flops)
                print(f"{part}: {ours:,.0f} steps/s ({share}) against {theirs:,.0f}", flush=True)
                ratios.append(ours / theirs)
            aim = 2.5 if part == "readme" else 3
            state(f"{part} against {args.commit}", statistics.median(ratios), "x", must=1.6, aim=aim)


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
