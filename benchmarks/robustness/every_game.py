"""Trains and rates every game for two or more in PettingZoo's classic and in mpe2, on a tiny budget."""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import mpe2
import pettingzoo

from benchmarks.common import command, read_rows, state
from cleanleague.cli import parse_args, run_script
from cleanleague.games import load_game

TRAINING = "--total-timesteps 1500 --num-selfplay-envs 4 --num-steps 32 --num-models 1 --max-eval-workers 0"
RATING = "--num-games 2 --max-games 6 --num-workers 0"
SOLO = "mpe/simple-v3"


@dataclass
class Args:
    games: tuple[str, ...] = ()
    """ids in PettingZoo's registry (empty: all of classic and mpe2)"""


def works(env_id: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        train = command("ppo_selfplay.py", f"{TRAINING} --num-workers 0 --env-id", env_id, "--run-dir", folder)
        for words in (train, command("trueskill_eval.py", f"{RATING} --models-dir", folder)):
            done = subprocess.run(words, capture_output=True, text=True, check=False)
            for line in done.stderr.splitlines():
                if done.returncode or line.startswith("Warning: "):
                    print(f"  {line}")
            if done.returncode:
                return False
            if words is train and "To rate the checkpoints" not in done.stdout:
                print("  Trained, and not rated, since it is cooperative", flush=True)
                return load_game(env_id).is_cooperative
        (table,) = Path(folder).glob("ratings/*/seats.csv")
        print(f"  Rated in the seats {', '.join(dict.fromkeys(row['seat'] for row in read_rows(table)))}", flush=True)
    return True


def main(args: Args) -> None:
    print(f"PettingZoo {pettingzoo.__version__}, mpe2 {mpe2.__version__}")
    listed = [
        each for each in sorted(pettingzoo.aec_registry) if each.startswith(("classic/", "mpe/")) and each != SOLO
    ]
    failures = 0
    for env_id in args.games or listed:
        print(env_id, flush=True)
        failures += not works(env_id)
    state(f"Failures among {len(args.games or listed)} games", failures, "", must=0, at_most=True)


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
