"""The league's strength at equal steps, against the league of an earlier commit."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.common import ROOT, final_model, state
from benchmarks.speed.against_commit import README, check_out, train_side_by_side
from cleanleague.cli import parse_args, run_script
from cleanleague.games import load_game
from cleanleague.rating.exact import exact_exploitability
from cleanleague.rating.matches import both_seats, play_matches
from cleanleague.storage.checkpoints import Checkpoint, load_checkpoint
from cleanleague.training.live_rating import mean_scores, meet_bots
from cleanleague.util.cpu import tune_process

# Connect Four's agents sample their moves, or a pair of them would have only two games to play.
GAMES = {
    "slimevolley": f"{README} --total-timesteps 2e7",
    "leduc": "--env-id openspiel/leduc_poker --total-timesteps 5e7",
    "connect4": "--env-id connect4 --no-greedy --total-timesteps 4e6",
}
BOTS = {"slimevolley": "baseline", "connect4": "search6"}


@dataclass
class Args:
    commit: str = "3155e9f"
    """the commit to compare with"""
    games: tuple[str, ...] = tuple(GAMES)
    """which to train"""
    seeds: tuple[int, ...] = (1, 2, 3)
    """each is trained by both versions"""


def level(name: str, model: Checkpoint) -> float:
    """The mean score against the game's bot, or in poker the exact exploitability."""
    game = load_game(model.game)
    if name not in BOTS:
        return exact_exploitability(game, model.build(game), model.greedy)
    return mean_scores(meet_bots(game, model, [BOTS[name]], 0), [BOTS[name]])[BOTS[name]]


def head_to_head(ours: Checkpoint, theirs: Checkpoint) -> float:
    """A draw is half a win."""
    game = load_game(ours.game)
    games = play_matches(game, {"ours": ours, "theirs": theirs}, both_seats(game, "ours", "theirs", 200, 0))
    return (1 + float(np.mean([each.outcome * (1 if each.first == "ours" else -1) for each in games]))) / 2


def main(args: Args) -> None:
    tune_process(1)
    with tempfile.TemporaryDirectory() as folder:
        trees = [ROOT, check_out(args.commit, Path(folder))]
        for name in args.games:
            pairs = [
                train_side_by_side(
                    trees, f"{GAMES[name]} --seed {seed} --num-models 1", None, Path(folder, name, str(seed))
                )
                for seed in args.seeds
            ]
            ours, theirs = ([load_checkpoint(final_model(run)) for run in runs] for runs in zip(*pairs, strict=True))
            for title, models in (("ours", ours), (args.commit, theirs)):
                print(f"{name}, {title}: {', '.join(f'{level(name, model):.3f}' for model in models)}", flush=True)
            if name in BOTS:
                share = np.mean([head_to_head(one, other) for one in ours for other in theirs])
                state(f"{name}, each of ours against each of theirs", 100 * float(share), "%", must=45)


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
