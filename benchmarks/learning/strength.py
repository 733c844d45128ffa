"""Scores checkpoints against the built-in opponent in slimevolleygym itself, with points through the fence apart."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.stats

from benchmarks.common import original_slimevolley
from cleanleague.cli import check_range, parse_args, run_script
from cleanleague.games import load_game
from cleanleague.games.slimevolley.physics import FENCE_TOP
from cleanleague.play.roster import Roster
from cleanleague.storage.checkpoints import check_playable, load_checkpoint
from cleanleague.util.cpu import tune_process
from cleanleague.util.errors import require


@dataclass
class Args:
    models: tuple[Path, ...] = ()
    """SlimeVolley checkpoints"""
    num_games: int = 1000
    """games for each"""
    seed: int = 0
    """the seed of the serves"""


class Score(NamedTuple):
    """Points a game. `score` leaves out those won through the fence, and keeps those lost through it."""

    score: float
    standard_error: float
    won_through_fence: float
    lost: float

    def __str__(self) -> str:
        return (
            f"{self.score:.3f} ± {self.standard_error:.3f}  (points a game: {self.lost:.3f} lost, "
            f"and {self.won_through_fence:.3f} won through the fence, which do not count)"
        )


class CountedGame:
    """A point is won through the fence if the ball last changed sides below the fence's top."""

    def __init__(self, seed: list[int]) -> None:
        self.env = original_slimevolley()
        self.env.game.np_random = np.random.default_rng(seed)
        self.obs, self.done = self.env.reset(), False
        self.won = self.won_through_fence = self.lost = 0
        self._through_fence = False

    def step(self, buttons: Any) -> None:
        ball = self.env.game.ball
        was_on_the_left = ball.x <= 0
        self.obs, reward, self.done, _ = self.env.step(buttons)
        if was_on_the_left != (ball.x <= 0):
            self._through_fence = ball.y < FENCE_TOP
        if reward:
            self.won += reward > 0 and not self._through_fence
            self.won_through_fence += reward > 0 and self._through_fence
            self.lost += reward < 0
            self._through_fence = False


def play(model: Path, num_games: int, seed: int = 0) -> list[CountedGame]:
    """The moves are `load_policy`'s, but chosen for all games at once, which is several times faster."""
    game, checkpoint = load_game("slimevolley"), load_checkpoint(model)
    require(checkpoint.game == game.name, f"{model} plays {checkpoint.game}. Name a SlimeVolley checkpoint.")
    network = check_playable(checkpoint, model, game)
    roster = Roster(game, np.random.default_rng(seed))
    roster.add_checkpoint("agent", checkpoint)
    games = running = [CountedGame([seed, number]) for number in range(num_games)]
    memory = np.zeros((num_games, network.memory_size), np.float32)
    while running:
        obs, mask = np.array([each.obs for each in running], np.float32), np.ones((len(running), 6), np.int8)
        actions, _ = roster.act(np.full(len(running), roster.number("agent")), obs, mask, memory)
        for each, action in zip(running, actions, strict=True):
            buttons = game.original_action(action, each.obs)
            for _ in range(checkpoint.action_repeat):
                if not each.done:
                    each.step(buttons)
        running, memory = [each for each in running if not each.done], memory[[not each.done for each in running]]
    return games


def score(model: Path, num_games: int, seed: int = 0) -> Score:
    won, fence, lost = np.array([(g.won, g.won_through_fence, g.lost) for g in play(model, num_games, seed)]).T
    return Score(*map(float, ((won - lost).mean(), scipy.stats.sem(won - lost), fence.mean(), lost.mean())))


def main(args: Args) -> None:
    require(
        args.models, "Name the checkpoints to score in --models, such as pretrained/slimevolley_league.safetensors."
    )
    check_range(args, "num_games", 2)
    check_range(args, "seed", 0)
    tune_process(1)
    for model in args.models:
        print(f"{model}: {score(model, args.num_games, args.seed)}", flush=True)


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
