"""Pure self-play at the defaults, then the final weights against the built-in opponent in slimevolleygym itself."""

import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import cleanleague
from benchmarks.common import curve, final_model, original_slimevolley, run, state
from cleanleague.cli import parse_args, run_script
from cleanleague.games.slimevolley.physics import FENCE_TOP


@dataclass
class Args:
    minutes: float = 5
    """training time for each seed; the seeds run one after another"""
    seeds: tuple[int, ...] = (1, 2, 3)
    """the training seeds"""
    num_games: int = 300
    """games against the built-in opponent for each seed"""


def play(policy: Any, num_games: int) -> tuple[np.ndarray, int]:
    """Each game's score, and how many points were won by a ball that last crossed through the fence."""
    env = original_slimevolley()
    env.game.np_random = np.random.default_rng(0)
    scores, fence_points = np.zeros(num_games), 0
    for game in range(num_games):
        obs, done, through_fence = env.reset(), False, False
        policy.reset()
        env.policy.reset()
        while not done:
            ball, x_before = env.game.ball, env.game.ball.x
            obs, reward, done, _ = env.step(policy.predict(obs))
            if x_before * ball.x < 0:
                through_fence = ball.y < FENCE_TOP
            if reward:
                scores[game] += reward
                fence_points += reward > 0 and through_fence
                through_fence = False
    return scores, fence_points


def describe(name: str, scores: np.ndarray, fence_points: int) -> None:
    error = scores.std() / np.sqrt(len(scores))
    print(f"{name}: {scores.mean():.2f} ± {error:.2f}, with {fence_points} points through the fence", flush=True)


def main(args: Args) -> None:
    means = []
    for seed in args.seeds:
        with tempfile.TemporaryDirectory() as name:
            run("ppo_selfplay.py", f"--num-bot-envs 0 --max-minutes {args.minutes} --seed {seed} --run-dir", name)
            steps = curve(Path(name), "charts/SPS")[-1][0]
            policy = cleanleague.load_policy(final_model(Path(name)))
        scores, fence_points = play(policy, args.num_games)
        describe(f"seed {seed}, {steps:,} steps", scores, fence_points)
        means.append(scores.mean())
    describe("the built-in opponent itself", *play(original_slimevolley().policy, args.num_games // 3))
    state("Median score", statistics.median(means), "", must=0, aim=0.5)


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
