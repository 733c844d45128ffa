"""Board games at their defaults, then the final weights against the bots, over both seats."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.common import final_model, run, state
from cleanleague.cli import parse_args, run_script
from cleanleague.games import load_game
from cleanleague.rating.matches import both_seats, play_matches
from cleanleague.storage.checkpoints import load_checkpoint


@dataclass
class Args:
    games: tuple[str, ...] = ("tictactoe", "connect4")
    """which to measure"""
    seed: int = 1
    """the training seed"""


def train_and_play(env_id: str, flags: str, games_a_seat: int) -> dict[str, np.ndarray]:
    """The percentages of losses, draws and wins against each bot."""
    with tempfile.TemporaryDirectory() as name:
        run("ppo_selfplay.py", f"--env-id {env_id} {flags} --run-dir", name)
        checkpoint = load_checkpoint(final_model(Path(name)))
    game, shares = load_game(env_id), {}
    print(f"{env_id}: {checkpoint.global_step:,} steps")
    for bot in game.quick_bots:
        records = play_matches(game, {"agent": checkpoint}, both_seats(game, "agent", bot, games_a_seat, seed=0))
        outcomes = np.array([each.outcome if each.first == "agent" else -each.outcome for each in records])
        shares[bot] = 100 * np.bincount(outcomes + 1, minlength=3) / len(records)
        print("  against {}: {:.2f}% lost, {:.2f}% drawn, {:.2f}% won".format(bot, *shares[bot]), flush=True)
    return shares


def main(args: Args) -> None:
    if "tictactoe" in args.games:
        shares = train_and_play("tictactoe", f"--num-bot-envs 0 --max-minutes 2 --seed {args.seed}", 5000)
        state("Tic-tac-toe games lost to perfect", shares["perfect"][0], "%", must=1, aim=0, at_most=True)
    if "connect4" in args.games:
        shares = train_and_play("connect4", f"--max-minutes 10 --seed {args.seed}", 1000)
        state("Connect Four wins against block_win", shares["block_win"][2], "%", must=90)
        print(f"More wins than losses against search4 (aim): {shares['search4'][2] > shares['search4'][0]}")


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
