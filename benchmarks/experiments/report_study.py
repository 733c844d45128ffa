"""Compares the league with self-play: head to head, and by how soon and how far fresh attackers beat each."""

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.stats
from matplotlib.figure import Figure

import league_eval
from benchmarks.common import final_model, read_rows, state
from benchmarks.experiments.recipes import Recipe
from benchmarks.experiments.runner import Args, is_in_full, label, stage_folders
from cleanleague.games import load_game
from cleanleague.games.interface import Game
from cleanleague.games.traits import GameOptions
from cleanleague.rating.attacks import StepsToExploit, read_attack
from cleanleague.rating.matches import both_seats, play_matches
from cleanleague.rating.plots import LINE_COLOURS
from cleanleague.storage.checkpoints import Checkpoint, load_checkpoint
from cleanleague.storage.run_files import FINDINGS_FILE
from cleanleague.storage.tables import write_table
from cleanleague.util.cpu import usable_cores
from cleanleague.util.errors import require

MEASURES = {
    "head_to_head": "score against the other method",
    "steps_to_exploit": "steps that an attacker needs",
    "attacker_score": "the attackers' last score",
}
ATTACK_STEPS = {"connect4": 4e5, "hex": 8e4, "tiny_bridge": 2e5, "microrts": 3e5}
ATTACK_FLAGS = {"microrts": "--num-steps 32"}  # Or an attacker would have only a few dozen updates.
GAMES_FACTOR = {"tiny_bridge": 10, "microrts": 0.2}  # Cards bring luck, and microRTS is slow.
Key = tuple[str, int]  # A method and a seed.


class Agent(NamedTuple):
    setting: str
    method: str
    seed: int
    head_to_head: float
    steps_to_exploit: int  # An attacker that never reached 70% counts with its budget.
    attackers_that_got_there: int
    attacker_score: float
    holes_found: int
    holes_closed: int


class Gap(NamedTuple):
    """The league's mean less self-play's, or for steps their ratio, with its 95% interval over the seeds."""

    setting: str
    measure: str
    gap: float
    low: float
    high: float


def score_against(game: Game, players: dict[str, Checkpoint], name: str, rival: str, num_games: int) -> float:
    """The share of the wins, with a draw as half. In a game that goes by score, it is the share of the points."""
    matches = both_seats(game, name, rival, num_games // 2, seed=0)
    rows = play_matches(game, {each: players[each] for each in (name, rival) if each in players}, matches)
    signs = np.array([1 if row.first == name else -1 for row in rows])
    if game.rank_by == "wins":
        return float(1 + np.mean(signs * [row.outcome for row in rows])) / 2
    points = signs * [row.score for row in rows]
    return float(points.clip(0).sum() / np.abs(points).sum())


def head_to_head(game: Game, models: dict[Key, Checkpoint], num_games: int) -> dict[Key, float]:
    """Each agent's score against all of the other method's."""
    scores: dict[Key, list[float]] = {key: [] for key in models}
    for one, other in itertools.combinations(models, 2):
        if one[0] != other[0]:
            score = score_against(game, {"one": models[one], "other": models[other]}, "one", "other", num_games)
            scores[one].append(score)
            scores[other].append(1 - score)
    return {key: round(statistics.mean(own), 4) for key, own in scores.items()}


def attack(args: Args, setting: str, game: Game, target: Checkpoint, folder: Path) -> tuple[int, int, float]:
    """By league_eval.py's own attackers, which are kept in the run's folder. Only board games can afford three."""
    steps = max(1, round(ATTACK_STEPS[setting] * args.budget))
    flags = league_eval.Args(
        exploit_steps=steps, exploit_flags=ATTACK_FLAGS.get(setting, ""), attackers=3 if game.opening_moves else 1
    )
    attackers = league_eval.train_attackers(flags, game, target, folder)
    attacks = [read_attack(game, folder, each, game.rank_by == "score") for each in attackers]
    found, last = StepsToExploit.of(attacks), [each.curve[-1][1] if each.curve else math.nan for each in attacks]
    return found.steps, found.reached, round(statistics.mean(last), 4)


def holes(folder: Path) -> tuple[int, int]:
    path = folder / FINDINGS_FILE
    verdicts = [row["verdict"] for row in read_rows(path)] if path.exists() else []
    return len(verdicts) - verdicts.count("no hole"), verdicts.count("closed")


def measure(args: Args, recipe: Recipe, seeds: tuple[int, ...]) -> Iterator[Agent]:
    settings: dict[str, dict[Key, Path]] = {}
    for seed in seeds:
        for stage, folder in zip(recipe.stages, stage_folders(args, args.recipe, seed), strict=True):
            setting, _, method = stage.name.partition("-")
            settings.setdefault(setting, {})[method, seed] = folder
    for setting, folders in settings.items():
        models = {key: load_checkpoint(final_model(folder)) for key, folder in folders.items()}
        first = next(iter(models.values()))
        game = load_game(first.game, GameOptions(tuple(first.conditions.get("maps", ()))))
        num_games = max(2, round((args.num_games or recipe.num_games) * GAMES_FACTOR.get(setting, 1)))
        with ThreadPoolExecutor(args.at_once or usable_cores()) as pool:  # Each thread waits for a trainer.
            attacks = {key: pool.submit(attack, args, setting, game, models[key], folders[key]) for key in folders}
        for key, score in head_to_head(game, models, num_games).items():
            yield Agent._make((setting, *key, score, *attacks[key].result(), *holes(folders[key])))


def by_method(agents: Sequence[Agent], setting: str, what: str) -> dict[str, list[float]]:
    """Steps are compared by their logarithms."""
    found: dict[str, list[float]] = {}
    for agent in (each for each in agents if each.setting == setting):
        value = getattr(agent, what)
        found.setdefault(agent.method, []).append(math.log(value) if what == "steps_to_exploit" else value)
    return found


def panels(agents: Sequence[Agent]) -> list[tuple[str, str]]:
    return [(setting, what) for what in MEASURES for setting in dict.fromkeys(agent.setting for agent in agents)]


def gaps(agents: Sequence[Agent]) -> Iterator[Gap]:
    """Head to head, the gap is the league's lead over 50%. Both methods' seeds add to its uncertainty."""
    for setting, what in panels(agents):
        first, second = by_method(agents, setting, what).values()
        low, high = scipy.stats.ttest_ind(second, first, equal_var=False).confidence_interval()
        gap = statistics.mean(second) - (0.5 if what == "head_to_head" else statistics.mean(first))
        found = gap + np.array([0, -1, 1]) * (high - low) / 2
        yield Gap(setting, what, *(np.exp(found) if what == "steps_to_exploit" else found).round(4).tolist())


def draw(agents: Sequence[Agent], title: str, path: Path) -> None:
    shown = panels(agents)
    figure = Figure(figsize=(10, 8), layout="constrained")
    for (setting, what), axes in zip(
        shown, figure.subplots(len(MEASURES), len(shown) // len(MEASURES)).flat, strict=True
    ):
        methods, scale = by_method(agents, setting, what), np.exp if what == "steps_to_exploit" else np.asarray
        for place, (own, colour) in enumerate(zip(methods.values(), LINE_COLOURS, strict=False)):
            axes.plot([place - 0.15] * len(own), scale(own), "o", color=colour, alpha=0.5, markersize=4)
            if len(own) > 1:
                half_width = scipy.stats.t.ppf(0.975, len(own) - 1) * scipy.stats.sem(own)
                bar = scale(np.mean(own) + half_width * np.arange(-1, 2))
                axes.plot([place + 0.05] * 3, bar, "D-", markevery=[1], color=colour)
        axes.set_xticks(range(len(methods)), list(methods))
        axes.set(xlim=(-0.5, len(methods) - 0.5), ylabel=MEASURES[what] if setting == shown[0][0] else None)
        axes.set_title(setting.replace("_", " "), fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.3)
    figure.suptitle(title)
    figure.supxlabel("Dots are seeds, and bars are the 95% interval of their mean.", fontsize=10)
    figure.savefig(path, dpi=100)


def report(args: Args, recipe: Recipe, seeds: tuple[int, ...], output: Path) -> None:
    name, agents = label(args, args.recipe), list(measure(args, recipe, seeds))
    write_table(output / f"{name}_scores.csv", Agent._fields, agents)
    draw(agents, recipe.title(args.budget), output / f"{name}.png")
    print(f"Plot: {output / name}.png")
    if len(seeds) < 2:
        print("Intervals need two seeds or more.")
        return
    found = list(gaps(agents))
    write_table(output / f"{name}_gaps.csv", Gap._fields, found)
    for gap in found:
        print("{}, {}, the league against self-play: {:.3f} ({:.3f} to {:.3f})".format(*gap))
    for setting in ("connect4", "hex"):
        finders = sum(each.holes_found > 0 for each in agents if each.setting == setting)
        print(f"{setting}: an exploiter found a hole in {finders} of {len(seeds)} runs.")
    if recipe.must and is_in_full(args, recipe, seeds):
        worst = 0.5 + min(gap.gap for gap in found if gap.measure == "head_to_head")
        state("The league's lowest score against self-play", worst, "", recipe.must, recipe.aim)
        worse = [gap.setting for gap in found if gap.measure == "steps_to_exploit" and gap.high < 1]
        require(not worse, f"The league's agent is clearly exploited sooner in {', '.join(worse)}.")
