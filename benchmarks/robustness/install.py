"""Installs into new environments outside the checkout, from a wheel and from a git URL, and runs every command."""

import csv
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from benchmarks.common import ROOT, state
from cleanleague.cli import parse_args, run_script

JOBS = (
    "pretrain --total-timesteps 1 --max-eval-workers 0",
    "ppo-league --total-timesteps 1e5 --num-models 2 --track",
    "ppo-selfplay --env-id microrts --total-timesteps 1 --num-steps 8 --max-eval-workers 0",
    "trueskill-eval --models-dir runs --bots random workerRushAI --max-games 100",
    "league-eval --models-dir runs --bots baseline coacAI --num-games 2 --capture-video",
    "cleanleague-export pretrained/connect4.safetensors",
    "ppo-league --env-id hex:Hex --total-timesteps 2e4 --num-models 2 --max-eval-workers 0 --run-dir hex-run",
    "trueskill-eval --env-id hex:Hex --models-dir hex-run --bots random mcts5 --max-games 100",
    "cleanleague-export hex-run --output hex.onnx",
    "cleanleague-play --help",
)


@dataclass
class Args:
    sources: tuple[Literal["wheel", "git"], ...] = ("wheel", "git")
    """what to install from; git takes the last commit"""
    python: str = sys.executable
    """the Python to make the environments with"""
    first: tuple[str, ...] = ("torch==2.13.0",)
    """what pip installs beforehand, since its own choice of torch may be several GB"""


def install_and_run(args: Args, source: str, folder: Path) -> float:
    """Returns the seconds that the slowest --help took."""
    tools = folder / "environment/bin"
    settings = {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": ""}
    settings |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "CLEANLEAGUE_CACHE": str(folder / "cache")}

    def call(*words: str | Path) -> float:
        started = time.perf_counter()
        subprocess.run(words, cwd=folder, env=os.environ | settings, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started

    call(args.python, "-m", "venv", tools.parent)
    target = "git+" + ROOT.as_uri().replace("://", "://localhost", 1)  # With an extra, pip wants a host.
    if source == "wheel":
        call("pip", "wheel", "--no-deps", ROOT)
        target = next(folder.glob("*.whl")).as_uri()
    call("pip", "install", *args.first, f"cleanleague[onnx] @ {target}")
    shutil.copy(ROOT / "examples/hex.py", folder)
    for job in JOBS:
        call(*shlex.split(job))
    for game, bot in (("slimevolley", "baseline"), ("microrts", "coacAI")):
        with (folder / "runs/ratings" / game / "leaderboard.csv").open() as file:
            if bot not in [row["name"] for row in csv.DictReader(file)]:
                raise RuntimeError(f"{bot} is not on the leaderboard.")
    print(f"From {source}: all the commands ran.", flush=True)
    return max(call(job.split()[0], "--help") for job in JOBS)


def main(args: Args) -> None:
    seconds = []
    for source in args.sources:
        with tempfile.TemporaryDirectory() as folder:
            seconds.append(install_and_run(args, source, Path(folder)))
    state("The slowest --help", max(seconds), " s")


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
