"""Rates one SlimeVolley league under several seeds. Each seed's choice then meets the others' and the last model."""

import itertools
import json
import resource
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import final_model, run, state
from cleanleague.cli import parse_args, run_script
from cleanleague.games import load_game
from cleanleague.rating.matches import both_seats, play_matches
from cleanleague.storage.checkpoints import load_checkpoint
from cleanleague.util.cpu import tune_process

FRESH_GAMES, FRESH_SEED = 2000, -29


@dataclass
class Args:
    run_dir: Path | None = None
    """a finished run (None: train the README's, which takes about six minutes)"""
    seeds: int = 8


def score_of(player: Path, opponent: Path) -> float:
    game, players = load_game("slimevolley"), {"player": load_checkpoint(player), "other": load_checkpoint(opponent)}
    records = play_matches(game, players, both_seats(game, "player", "other", FRESH_GAMES // 2, FRESH_SEED))
    return 50 + 50 * statistics.mean(each.outcome if each.first == "player" else -each.outcome for each in records)


def main(args: Args) -> None:
    tune_process(1)
    with tempfile.TemporaryDirectory() as name:
        folder, chosen, seconds = args.run_dir or Path(name, "run"), [], []
        if not args.run_dir:
            run("ppo_league.py", "--num-bot-envs 24 --num-selfplay-envs 24 --run-dir", folder)
        for seed in range(1, args.seeds + 1):
            output, started, cpu = (
                Path(name, str(seed)),
                time.perf_counter(),
                resource.getrusage(resource.RUSAGE_CHILDREN),
            )
            said = run("trueskill_eval.py", f"--seed {seed} --models-dir", folder, "--output-dir", output)
            seconds.append(time.perf_counter() - started)
            used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(cpu[:2])
            chosen.append(Path(json.loads((output / "slimevolley/best.json").read_text())["path"]))
            print(f"Seed {seed}, {seconds[-1]:.0f} s, {used:.0f} s of CPU. {said.splitlines()[-1]}", flush=True)
        scores = [50.0]  # Against itself.
        for player, opponent in itertools.combinations(dict.fromkeys([*chosen, final_model(folder).resolve()]), 2):
            score = score_of(player, opponent)
            print(f"{player.stem} scores {score:.1f}% against {opponent.stem}.", flush=True)
            scores += [score, 100 - score] if opponent in chosen else [score]
    state("The lowest score of a chosen checkpoint", min(scores), "%", must=47, aim=49)
    state("The rating with its playoff", statistics.median(seconds), " s", must=60, aim=20, at_most=True)


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
