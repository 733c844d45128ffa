"""SIGKILL at random moments of training and of a tournament, with a check of all that is stored after each."""

import contextlib
import io
import itertools
import random
import shutil
import sqlite3
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import ppo_league
from benchmarks.common import command, run
from cleanleague.cli import parse_args, run_script
from cleanleague.cli.trainer import parse_args as parse_training_args
from cleanleague.storage.checkpoints import load_checkpoint
from cleanleague.storage.run_folder import read_state

# Nearly every round takes a snapshot, prunes the pool and saves, so most kills land in the middle of a write.
TRAINING = (
    "--env-id tictactoe --num-bot-envs 4 --num-selfplay-envs 8 --num-steps 8 --hidden-sizes 16 --phase-steps 50 "
    "--max-pool-size 4 --total-timesteps 1e9 --num-models 200000 --no-greedy --no-cuda"
)
TOURNAMENT = "--env-id tictactoe --bots random block_win --max-checkpoints 2"
PAIRS = 6


@dataclass
class Args:
    in_training: int = 35
    """kills of a trainer, of which one in five comes while it starts"""
    in_tournaments: int = 15
    """kills of an evaluator"""
    seed: int = 1
    """the seed of the moments"""


def expect(what: str, found: Any, wanted: Any) -> None:
    if found != wanted:
        raise AssertionError(f"{what}: found {found}, and expected {wanted}")


def query(ledger: Path, sql: str) -> tuple[Any, ...]:
    with contextlib.closing(sqlite3.connect(ledger, timeout=60)) as database:
        return tuple(database.execute(sql).fetchone())


def kill(arguments: list[str], after: Path, changes: int, delay: float) -> None:
    """Waits until a file has changed that often, and then for `delay` seconds."""

    def stamp() -> int:
        return after.stat().st_mtime_ns if after.exists() else 0

    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as process:
        try:
            for _ in range(changes):
                before = stamp()
                while stamp() == before and process.poll() is None:
                    time.sleep(0.002)
            time.sleep(delay)
            expect("The exit code before the kill", process.poll(), None)
        finally:
            process.kill()


def check_run(folder: Path) -> int:
    """Resumes a copy without training on, and returns the step that it came back to."""
    with tempfile.TemporaryDirectory() as name, contextlib.redirect_stdout(io.StringIO()):
        copy = Path(shutil.copytree(folder, Path(name, "run")))
        saved = read_state(copy)["league"]["global_step"] if (copy / "resume.state").exists() else 0
        flags = ["--resume", str(copy), "--total-timesteps", "1", "--max-eval-workers", "0"]
        league = ppo_league.main(parse_training_args(ppo_league.Args, None, flags)).league
        step, ledger = league.global_step, copy / "ledger.sqlite"
        expect("The restored step", step, saved or step)  # From step 0 it trains one round.
        models = {path.stem: load_checkpoint(path).global_step for path in (copy / "models").iterdir()}
        expect("The models", sorted(models), sorted(read_state(copy)["models"]))
        expect("The last model's step", max(models.values()), step)
        expect("The pool", {path.stem for path in (copy / "pool").iterdir()}, set(league.all_snapshots()))
        expect(
            "Games from lost training", query(ledger, f"SELECT COUNT(*) FROM games WHERE training_step > {step}"), (0,)
        )
        check_distinct(ledger)
        for bot in league.game.bots:
            sql = f"SELECT COUNT(*) FROM games WHERE training_step AND '{bot}' IN (first, second)"
            expect(f"Games against {bot}", query(ledger, sql), (league.payoff.record("main", bot).games,))
        events = EventAccumulator(str(copy), size_guidance={"tensors": 0}).Reload()  # As TensorBoard reads them.
        for tag in events.Tags()["tensors"]:
            steps = [event.step for event in events.Tensors(tag)]
            expect(f"Points of {tag} from lost training", [each for each in steps if each > step], [])
            expect(f"Points of {tag} out of order", [a for a, b in itertools.pairwise(steps) if a > b], [])
    return int(saved)


def check_distinct(ledger: Path) -> int:
    (total,) = query(ledger, "SELECT COUNT(*) FROM games")
    expect("Games", total, *query(ledger, "SELECT COUNT(*) FROM (SELECT DISTINCT first, second, seed FROM games)"))
    return int(total)


def kill_training(folder: Path, count: int, dice: random.Random) -> None:
    reached = 0
    for number in range(count):
        arguments = command("ppo_league.py", "--resume" if number else f"{TRAINING} --run-dir", folder)
        if number % 5 == 0:
            kill(arguments, folder / "config.json", 1, dice.uniform(0, 0.03))
        else:
            kill(arguments, folder / "resume.state", 3, dice.uniform(0, 1.5 if number % 5 < 3 else 5))
        step = check_run(folder)
        expect("Steps lost since the kill before", max(0, reached - step), 0)
        reached = step
        print(f"Trainer killed, and resumed at step {step:,}.")


def kill_tournaments(folder: Path, count: int, dice: random.Random) -> None:
    ledger, played = folder / "ratings/tictactoe/ledger.sqlite", 0
    for _ in range(count):
        arguments = command("league_eval.py", f"{TOURNAMENT} --num-games 1e7 --models-dir", folder)
        kill(arguments, ledger, 8, dice.uniform(0, 0.3))
        before, played = played, check_distinct(ledger)
        expect("Games kept from this try", played > before, True)
        print(f"Evaluator killed, with {played:,} games kept.")
    (most,) = query(ledger, "SELECT MAX(n) FROM (SELECT COUNT(*) AS n FROM games GROUP BY first, second)")
    run("league_eval.py", f"{TOURNAMENT} --num-games {2 * most + 2} --models-dir", folder)
    expect("Games in the end", check_distinct(ledger), PAIRS * (2 * most + 2))


def main(args: Args) -> None:
    dice = random.Random(args.seed)
    with tempfile.TemporaryDirectory() as name:
        kill_training(Path(name, "run"), args.in_training, dice)
        kill_tournaments(Path(name, "run"), args.in_tournaments, dice)
    print(f"Nothing was lost or counted twice in {args.in_training + args.in_tournaments} kills.")


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
