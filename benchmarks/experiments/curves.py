"""A recipe's learning curves: every checkpoint against `baseline`, as a table and as a plot."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.stats
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from benchmarks.experiments.recipes import Recipe
from cleanleague.games.slimevolley import SlimeVolley
from cleanleague.games.traits import GameOptions
from cleanleague.play.arena import Arena
from cleanleague.play.roster import Roster
from cleanleague.rating.matches import both_seats
from cleanleague.rating.plots import LINE_COLOURS
from cleanleague.storage.checkpoints import Checkpoint, load_checkpoint


class Point(NamedTuple):
    seed: int
    steps: int
    score: float
    score_error: float  # Each error is the standard one, over this checkpoint's games.
    win_rate: float
    win_rate_error: float


def scores_against(agent: Checkpoint, opponent: Checkpoint | str, num_games: int) -> np.ndarray:
    """The agent's score in each game, over both seats, in our own engine. Points won through the fence pay nothing."""
    game = SlimeVolley(GameOptions(reward_weight=(1, 0)))
    roster = Roster(game, np.random.default_rng(0))
    roster.add_checkpoint("agent", agent)
    if not isinstance(opponent, str):
        roster.add_checkpoint("opponent", opponent)
    matches = both_seats(game, "agent", opponent if isinstance(opponent, str) else "opponent", -(-num_games // 2), 0)
    arena, paid = Arena(roster, len(matches), games=game.make_batch(len(matches))), np.zeros((len(matches), 2))
    for number, match in enumerate(matches):
        arena.start(number, match)
    while arena.matches:
        ready = arena.games.recv()
        paid[ready.game, ready.seat] += ready.reward
        arena.games.send(arena.act(ready)[0])
        for result in ready.finished:
            paid[result.game] += [last.reward for last in result.last_steps]
            arena.finish(result)
    return paid[range(len(matches)), [match.players.index("agent") for match in matches]]


def mean_and_error(samples: np.ndarray) -> tuple[float, float]:
    return round(float(samples.mean()), 3), round(float(scipy.stats.sem(samples)), 3)


def measure(seed: int, stages: Sequence[Path], num_games: int) -> list[Point]:
    """A later stage's steps count on from the end of the one before."""
    points: list[Point] = []
    for folder in stages:
        earlier = points[-1].steps if points else 0
        for model in sorted(map(load_checkpoint, folder.glob("models/main_*")), key=lambda each: each.global_step):
            scores = scores_against(model, "baseline", num_games)
            points.append(
                Point(seed, earlier + model.global_step, *mean_and_error(scores), *mean_and_error(scores > 0))
            )
    return points


def band(points: Sequence[Point], metric: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Steps, the mean, and half the width of its 95% interval: over the seeds, or with one seed over its games."""
    seeds = [[point for point in points if point.seed == seed] for seed in sorted({point.seed for point in points})]
    steps = [np.array([point.steps for point in own]) for own in seeds]
    values = [np.array([getattr(point, metric) for point in own]) for own in seeds]
    if len(seeds) == 1:
        return steps[0], values[0], 1.96 * np.array([getattr(point, f"{metric}_error") for point in points])
    # Runs that end by the clock differ in length, so they are compared at equal shares of their steps.
    shares = steps[0] / steps[0][-1]
    table = np.array([np.interp(shares, x / x[-1], y) for x, y in zip(steps, values, strict=True)])
    half_width = scipy.stats.t.ppf(0.975, len(seeds) - 1) * scipy.stats.sem(table)
    return shares * np.mean([x[-1] for x in steps]), table.mean(0), half_width


def draw(recipe: Recipe, points: Sequence[Point], path: Path, budget: float = 1) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    score_axes, win_axes = figure.subplots(1, 2)
    count = len({point.seed for point in points})
    label = f"mean of {count} seeds, 95% interval" if count > 1 else "one seed, 95% interval of its games"
    for axes, metric in ((score_axes, "score"), (win_axes, "win_rate")):
        steps, mean, half_width = band(points, metric)
        axes.plot(steps, mean, "o-", color=LINE_COLOURS[0], markersize=3, label=label)
        axes.fill_between(steps, mean - half_width, mean + half_width, color=LINE_COLOURS[0], alpha=0.2, linewidth=0)
        axes.set(xlabel="training steps", xlim=(0, None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.3)
    score_axes.axhline(recipe.published, color=LINE_COLOURS[1], linestyle="--", label=recipe.published_label)
    low, high = score_axes.get_ylim()
    score_axes.set(ylabel="score against baseline", ylim=(max(min(low, recipe.published - 0.5), -5), min(high, 5)))
    figure.legend(*score_axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    win_axes.set(ylabel="games won against baseline", ylim=(0, 1))
    win_axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.suptitle(recipe.title(budget))
    figure.savefig(path, dpi=100)
