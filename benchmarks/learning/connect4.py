"""Trains Connect Four by self-play, and counts the agent's mistakes in solved positions."""

import statistics
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.common import final_model, read_rows, run, state
from cleanleague.cli import parse_args, run_script
from cleanleague.games import load_game
from cleanleague.play.search import search_moves
from cleanleague.storage.checkpoints import load_checkpoint

AT_ONCE = 100


@dataclass
class Args:
    positions: Path = Path("connect4_positions.csv")
    """a CSV file of set,moves,best_moves, with columns numbered from 1"""
    model: Path | None = None
    """measure this checkpoint, and train none"""
    search: int = 0
    """simulations for each move"""
    minutes: float = 60.0
    """the training time"""
    seed: int = 1
    """the seed of the training run"""


def board_after(moves: str) -> np.ndarray:
    """As the player to move sees it."""
    board = np.zeros((6, 7, 2), np.int8)
    for number, move in enumerate(moves):
        column = int(move) - 1
        board[5 - board[:, column].sum(), column, (len(moves) - number) % 2] = 1
    return board


def mistake_rates(model: Path, positions: list[dict[str, str]], search: int) -> dict[str, float]:
    """For each set, the share of positions in which its move gives away a win or a draw."""
    game, checkpoint, moves = load_game("connect4"), load_checkpoint(model), []
    network, boards = checkpoint.build(game), [game.position_of(board_after(row["moves"])) for row in positions]
    for start in range(0, len(boards), AT_ONCE):  # With no simulations, a search takes the likeliest move.
        moves += search_moves(game, network, checkpoint.reward_scale or 1, boards[start : start + AT_ONCE], search, 0)
    mistakes = defaultdict(list)
    for row, move in zip(positions, moves, strict=True):
        mistakes[row["set"]].append(str(move + 1) not in row["best_moves"])
    return {name: statistics.mean(each) for name, each in mistakes.items()}


def main(args: Args) -> None:
    positions = read_rows(args.positions)
    with tempfile.TemporaryDirectory() as folder:
        if not args.model:
            run(
                "ppo_selfplay.py",
                f"--env-id connect4 --max-minutes {args.minutes} --seed {args.seed} --run-dir",
                folder,
            )
        rates = mistake_rates(args.model or final_model(Path(folder)), positions, args.search)
    print(", ".join(f"{name}: {rate:.1%}" for name, rate in rates.items()))
    must, aim = (3, 2.1) if args.search >= 600 else (6, 4)
    state("Mistakes", 100 * statistics.mean(rates.values()), "%", must=must, aim=aim, at_most=True)


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
