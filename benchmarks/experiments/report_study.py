"""Compares ways of training: head to head, against bots that none has met, and by exploitability."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.stats
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.common import final_model, read_rows, run
from benchmarks.experiments.recipes import STUDY_BOTS, STUDY_METHODS, Recipe
from benchmarks.experiments.runner import Args, is_in_full, label, stage_folders
from cleanleague.games import load_game
from cleanleague.rating.plots import LINE_COLOURS
from cleanleague.storage.tables import write_table
from cleanleague.util.errors import require

MEASURES = {
    "head_to_head": "against the other methods\n(higher is better)",
    "bots": "against bots held out of training\n(higher is better)",
    "exploitability": "a best response's score\n(lower is better)",
}
PLAIN_METHODS = ("latest", "pool")


class Agent(NamedTuple):
    game: str
    method: str
    seed: int
    head_to_head: float
    bots: float
    exploitability: float


class Gap(NamedTuple):
    """The league's mean less another method's, with its 95% interval over the seeds."""

    game: str
    measure: str
    against: str
    gap: float
    low: float
    high: float


def measure(args: Args, recipe: Recipe, seeds: tuple[int, ...], game: str) -> Iterator[Agent]:
    runs = {
        (method, seed): folder
        for seed in seeds
        for stage, folder in zip(recipe.stages, stage_folders(args, args.recipe, seed), strict=True)
        for method in STUDY_METHODS
        if stage.name == f"{game}-{method}"
    }
    models = {key: final_model(folder) for key, folder in runs.items()}
    names = {key: f"{runs[key].name}/{model.stem}" for key, model in models.items()}
    ledgers, num_games = args.runs_dir / label(args, args.recipe) / "ratings", args.num_games or recipe.num_games
    steps = max(1, round(load_game(game).exploit_steps * args.budget))
    flags = f"--num-games {num_games} --exploitability --exploit-steps {steps} --exploit-games {10 * num_games}"
    print(f"Playing the {game} agents, and training a best response to each, in {ledgers}.", flush=True)
    run("league_eval.py", f"{flags} --output-dir", ledgers, "--evals", *models.values(), *STUDY_BOTS[game])

    scores = {}
    for row in read_rows(ledgers / game / "crossplay.csv"):
        scores[row["player"], row["opponent"]] = float(row["score"])
        scores[row["opponent"], row["player"]] = 1 - float(row["score"])
    exploits = {row["name"]: float(row["exploitability"]) for row in read_rows(ledgers / game / "exploitability.csv")}
    for (method, seed), name in names.items():
        # Of its own seed only: rivals that all seeds shared would make the intervals too narrow.
        rivals = [names[other, seed] for other in STUDY_METHODS if other != method]
        means = (statistics.mean(scores[name, each] for each in group) for group in (rivals, STUDY_BOTS[game]))
        yield Agent(game, method, seed, *(round(value, 4) for value in (*means, exploits[name])))


def values(agents: Sequence[Agent], game: str, method: str, what: str) -> list[float]:
    return [getattr(agent, what) for agent in agents if (agent.game, agent.method) == (game, method)]


def gaps(agents: Sequence[Agent], game: str) -> Iterator[Gap]:
    for what in MEASURES:
        for method in [method for method in STUDY_METHODS if method != "league"]:
            ours, theirs = values(agents, game, "league", what), values(agents, game, method, what)
            if what == "head_to_head":  # A seed's agents played each other, so their scores come in pairs.
                interval = scipy.stats.ttest_rel(ours, theirs).confidence_interval()
            else:
                interval = scipy.stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
            numbers = (statistics.mean(ours) - statistics.mean(theirs), *interval)
            yield Gap(game, what, method, *(round(float(number), 4) for number in numbers))


def league_wins(found: Sequence[Gap]) -> bool:
    """It is clearly harder to exploit than each plain method in some game, and clearly easier than none in any."""
    found = [each for each in found if each.measure == "exploitability" and each.against in PLAIN_METHODS]
    is_hardest = any(all(each.high < 0 for each in found if each.game == game) for game in {f.game for f in found})
    return is_hardest and not any(each.low > 0 for each in found)


def draw(agents: Sequence[Agent], title: str, path: Path) -> None:
    figure = Figure(figsize=(10, 6), layout="constrained")
    for game, row in zip(STUDY_BOTS, figure.subplots(len(STUDY_BOTS), len(MEASURES)), strict=True):
        for (what, heading), axes in zip(MEASURES.items(), row, strict=True):
            for place, method in enumerate(STUDY_METHODS):
                own, colour = values(agents, game, method, what), LINE_COLOURS[place]
                axes.plot([place - 0.15] * len(own), own, "o", color=colour, alpha=0.5, markersize=4)
                if len(own) > 1:
                    half_width = scipy.stats.t.ppf(0.975, len(own) - 1) * scipy.stats.sem(own)
                    axes.errorbar(place + 0.05, np.mean(own), half_width, fmt="D", color=colour, capsize=4)
            axes.set_xticks(range(len(STUDY_METHODS)), STUDY_METHODS)
            axes.set_xlim(-0.5, len(STUDY_METHODS) - 0.5)
            axes.set_title(heading if game == next(iter(STUDY_BOTS)) else "", fontsize=10)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(axis="y", alpha=0.3)
        row[0].set_ylabel(game, fontsize=12)
    figure.suptitle(title)
    figure.supxlabel("A draw is half a win. Dots are seeds; bars are the 95% interval of their mean.", fontsize=10)
    figure.savefig(path, dpi=100)


def report(args: Args, recipe: Recipe, seeds: tuple[int, ...], output: Path) -> None:
    name = label(args, args.recipe)
    agents = [agent for game in STUDY_BOTS for agent in measure(args, recipe, seeds, game)]
    write_table(output / f"{name}_scores.csv", Agent._fields, agents)
    draw(agents, recipe.title(args.budget), output / f"{name}.png")
    print(f"Plot: {output / name}.png")
    if len(seeds) < 2:
        print("Intervals need two seeds or more.")
        return
    found = [gap for game in STUDY_BOTS for gap in gaps(agents, game)]
    write_table(output / f"{name}_gaps.csv", Gap._fields, found)
    for gap in found:
        print("{}, {}, league less {}: {:+.1%} ({:+.1%} to {:+.1%})".format(*gap))
    if is_in_full(args, recipe, seeds):
        must = "The league must be the hardest to exploit in one game, and no worse in the other"
        require(league_wins(found), f"{must}: MISSED.")
        print(f"{must}: met.")
