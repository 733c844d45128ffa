"""Compares two ways of training: head to head, by exploitability, and against bots that neither has met."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.stats
from matplotlib.figure import Figure

from benchmarks.common import final_model, read_rows, run, state
from benchmarks.experiments.recipes import Recipe
from benchmarks.experiments.runner import Args, is_in_full, label, stage_folders
from cleanleague.games import folder_name, load_game
from cleanleague.games.flags import own_bots_in
from cleanleague.games.interface import Game
from cleanleague.games.traits import GameOptions
from cleanleague.rating.matches import both_seats, play_matches
from cleanleague.rating.plots import LINE_COLOURS
from cleanleague.storage.checkpoints import Checkpoint, load_checkpoint
from cleanleague.storage.tables import write_table
from cleanleague.util.errors import require

MEASURES = {
    "head_to_head": "score against the other method",
    "exploitability": "exploitability (lower is better)",
    "bots": "score against bots that it never met",
}
# Against a larger budget, every Connect Four agent loses nearly every game. No response gets ahead in SlimeVolley.
RESPONSE_STEPS = {"connect4": 2e5, "microrts": 6e5}
RESPONSE_FLAGS = {"microrts": "--num-steps 32 --num-minibatches 4"}  # Or it would have only a dozen updates.


class Agent(NamedTuple):
    setting: str
    method: str
    seed: int
    head_to_head: float | None
    exploitability: float | None
    bots: float | None = None


class Gap(NamedTuple):
    """The second method's mean less the first's, with its 95% interval over the seeds."""

    setting: str
    measure: str
    gap: float
    low: float
    high: float


def trained_maps(models: dict[tuple[str, int], Path]) -> tuple[str, ...]:
    return tuple(load_checkpoint(next(iter(models.values()))).conditions.get("maps", ()))


def score_against(game: Game, players: dict[str, Checkpoint], name: str, rival: str, num_games: int) -> float:
    matches = both_seats(game, name, rival, num_games // 2, seed=0)
    rows = play_matches(game, {each: players[each] for each in (name, rival) if each in players}, matches)
    return statistics.mean((1 + (row.outcome if row.first == name else -row.outcome)) / 2 for row in rows)


def against_bots(
    models: dict[tuple[str, int], Path], bots: Sequence[str], num_games: int
) -> dict[tuple[str, int], float]:
    scores, options = {}, GameOptions(trained_maps(models), own_bots=own_bots_in(bots))
    for key, path in models.items() if bots else ():
        agent = load_checkpoint(path)
        game = load_game(agent.game, options)
        own = [score_against(game, {"agent": agent}, "agent", game.bot_key(bot), num_games) for bot in bots]
        scores[key] = round(statistics.mean(own), 4)
    return scores


def head_to_head(models: dict[tuple[str, int], Path], num_games: int) -> dict[tuple[str, int], float]:
    """Each agent's share of the wins against all of the other method's. Wins say nothing in poker."""
    players = {f"{method}{seed}": load_checkpoint(path) for (method, seed), path in models.items()}
    game = load_game(next(iter(players.values())).game, GameOptions(trained_maps(models)))
    if game.rank_by != "wins":
        return {}
    pairs = [(one, other) for one in models for other in models if one[0] < other[0]]
    scores: dict[tuple[str, int], list[float]] = {key: [] for key in models}
    for one, other in pairs:
        name, rival = (f"{method}{seed}" for method, seed in (one, other))
        score = score_against(game, players, name, rival, num_games)
        scores[one].append(score)
        scores[other].append(1 - score)
    return {key: round(statistics.mean(own), 4) for key, own in scores.items()}


def exploitability(args: Args, models: dict[tuple[str, int], Path]) -> dict[tuple[str, int], float]:
    game = load_game(load_checkpoint(next(iter(models.values()))).game)
    if not (game.tree or game.name in RESPONSE_STEPS):
        return {}
    folder = args.runs_dir / label(args, args.recipe) / "ratings"
    steps = "" if game.tree else f"--exploit-steps {max(1, round(RESPONSE_STEPS[game.name] * args.budget))}"
    print(f"Measuring the exploitability of the {game.name} agents in {folder}.", flush=True)
    maps = ("--eval-maps", *trained_maps(models)) if trained_maps(models) else ()
    flags = f"--num-games 2 --exploitability {steps} --exploit-flags='{RESPONSE_FLAGS.get(game.name, '')}' --output-dir"
    run("league_eval.py", flags, folder, *maps, "--evals", *models.values())
    rows = read_rows(folder / folder_name(game.name) / "exploitability.csv")
    found = {row["name"]: float(row["exploitability"]) for row in rows}
    return {key: round(found[f"{path.parent.parent.name}/{path.stem}"], 4) for key, path in models.items()}


def measure(args: Args, recipe: Recipe, seeds: tuple[int, ...]) -> Iterator[Agent]:
    settings: dict[str, dict[tuple[str, int], Path]] = {}
    for seed in seeds:
        for stage, folder in zip(recipe.stages, stage_folders(args, args.recipe, seed), strict=True):
            setting, _, method = stage.name.partition("-")
            settings.setdefault(setting, {})[method, seed] = final_model(folder)
    for setting, models in settings.items():
        num_games = args.num_games or recipe.num_games
        bots = against_bots(models, recipe.rival_bots, max(2, num_games // 5))
        measures = (head_to_head(models, num_games), exploitability(args, models), bots)
        yield from (Agent(setting, *key, *(each.get(key) for each in measures)) for key in models)


def by_method(agents: Sequence[Agent], setting: str, what: str) -> dict[str, list[float]]:
    """Empty where it was not measured."""
    found: dict[str, list[float]] = {}
    for agent in agents:
        if agent.setting == setting and getattr(agent, what) is not None:
            found.setdefault(agent.method, []).append(getattr(agent, what))
    return found


def panels(agents: Sequence[Agent]) -> list[tuple[str, str]]:
    settings = dict.fromkeys(agent.setting for agent in agents)
    return [(setting, what) for what in MEASURES for setting in settings if by_method(agents, setting, what)]


def gaps(agents: Sequence[Agent]) -> Iterator[Gap]:
    """Head to head, the gap is the second method's lead over 50%. Both methods' seeds add to its uncertainty."""
    for setting, what in panels(agents):
        first, second = by_method(agents, setting, what).values()
        low, high = scipy.stats.ttest_ind(second, first, equal_var=False).confidence_interval()
        gap = statistics.mean(second) - (0.5 if what == "head_to_head" else statistics.mean(first))
        yield Gap(setting, what, *(round(float(gap + side * (high - low) / 2), 4) for side in (0, -1, 1)))


def draw(agents: Sequence[Agent], title: str, path: Path) -> None:
    shown = panels(agents)
    figure = Figure(figsize=(max(9, 2.3 * len(shown)), 3.6), layout="constrained")
    for (setting, what), axes in zip(shown, figure.subplots(1, len(shown), squeeze=False)[0], strict=True):
        methods = by_method(agents, setting, what)
        for place, (own, colour) in enumerate(zip(methods.values(), LINE_COLOURS, strict=False)):
            axes.plot([place - 0.15] * len(own), own, "o", color=colour, alpha=0.5, markersize=4)
            if len(own) > 1:
                half_width = scipy.stats.t.ppf(0.975, len(own) - 1) * scipy.stats.sem(own)
                axes.errorbar(place + 0.05, np.mean(own), half_width, fmt="D", color=colour, capsize=4)
        axes.set_xticks(range(len(methods)), list(methods))
        axes.set(xlim=(-0.5, len(methods) - 0.5), ylabel=MEASURES[what])
        axes.set_title(setting.replace("_", ", "), fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.3)
    figure.suptitle(title)
    figure.supxlabel("A draw is half a win. Dots are seeds; bars are the 95% interval of their mean.", fontsize=10)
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
        print("{}, {}, the second method's lead: {:+.3f} ({:+.3f} to {:+.3f})".format(*gap))
    if recipe.must and is_in_full(args, recipe, seeds):
        worst = 0.5 + min(gap.gap for gap in found if gap.measure == "head_to_head")
        state("The league's lowest score against self-play", worst, "", recipe.must, recipe.aim)
        worse = [gap.setting for gap in found if gap.measure == "exploitability" and gap.low > 0]
        require(not worse, f"The league's agent is clearly easier to exploit in {', '.join(worse)}.")
