"""What the microRTS recipe reports. The evaluators play every game, so their ledgers let a stopped report carry on."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks.common import final_model, read_rows, run, state
from benchmarks.experiments.recipes import Recipe
from benchmarks.experiments.runner import Args, is_in_full, label, stage_folders
from cleanleague.games.microrts.bots import BOTS, PUBLISHED_ANCHORS
from cleanleague.rating.plots import LINE_COLOURS, label_levels
from cleanleague.storage.checkpoints import load_checkpoint
from cleanleague.storage.run_folder import read_state
from cleanleague.storage.tables import write_table

ANCHORS, USUAL_MAP = "microrts-py-2021", "basesWorkers16x16A"
FOUR_BOTS = ("workerRushAI", "lightRushAI", "coacAI", "mayari")
UNSEEN_MAPS = ("basesWorkers16x16C", "basesWorkers8x8A")
RATING_SEEDS = (1, 2, 3)
# The procedure ends at a sigma of 1.4, which an agent that wins every game never reaches.
MOST_RATING_GAMES = 100


class Rated(NamedTuple):
    seed: int
    steps: int
    mu: float
    sigma: float
    trueskill: float
    games: int
    wins: int
    draws: int


class Meeting(NamedTuple):
    seed: int
    map: str
    opponent: str
    games: int
    wins: int
    draws: int


def rate(seed: int, models: dict[Path, int], flags: str, folder: Path) -> list[Rated]:
    """By MicroRTS-Py's procedure. `models` gives the steps of each."""
    run("trueskill_eval.py", f"--anchors {ANCHORS} {flags} --output-dir", folder, "--evals", *models)
    rows = {row["name"]: row for row in read_rows(folder / "microrts/leaderboard.csv")}
    rated = []
    for model, steps in models.items():
        row = rows.get(model.stem) or rows[f"{model.parents[1].name}/{model.stem}"]
        mu, sigma, trueskill = (round(float(row[column]), 2) for column in ("mu", "sigma", "trueskill"))
        rated.append(Rated(seed, steps, mu, sigma, trueskill, int(row["games"]), int(row["wins"]), int(row["draws"])))
    return rated


def models_by_steps(stages: Sequence[Path]) -> dict[Path, int]:
    """A later stage's steps count on from the end of the one before."""
    models: dict[Path, int] = {}
    for folder in stages:
        earlier = max(models.values(), default=0)
        models |= {path: earlier + load_checkpoint(path).global_step for path in folder.glob("models/main_*")}
    return dict(sorted(models.items(), key=lambda item: item[1]))


def opponents(args: Args, num_games: int) -> Iterator[tuple[str, str, int]]:
    """Each map and opponent, with its number of games. A search bot's game can take a minute."""
    yield from ((USUAL_MAP, str(name), num_games) for name in (*FOUR_BOTS, *args.published_agents))
    yield from ((unseen, bot, max(2, num_games // 5)) for unseen in UNSEEN_MAPS for bot in FOUR_BOTS)
    yield from ((USUAL_MAP, name, max(2, num_games // 25)) for name, bot in BOTS.items() if bot.timed)


def meet(seed: int, model: Path, map_name: str, opponent: str, num_games: int, folder: Path) -> Meeting:
    flags = f"--eval-maps {map_name} --num-games {num_games} --output-dir"
    run("league_eval.py", flags, folder, "--evals", model, opponent)
    (row,) = [row for row in read_rows(folder / "microrts/leaderboard.csv") if row["name"].endswith(model.stem)]
    meeting = Meeting(seed, map_name, Path(opponent).stem, int(row["games"]), int(row["wins"]), int(row["draws"]))
    print("Seed {} on {} against {}: of {} games, {} won and {} drawn".format(*meeting), flush=True)
    return meeting


def draw(recipe: Recipe, curve: Sequence[Rated], finals: Sequence[Rated], title: str, path: Path) -> None:
    figure = Figure(figsize=(9, 6), layout="constrained")
    axes = figure.subplots()
    for number, seed in enumerate(dict.fromkeys(point.seed for point in curve)):
        steps, ratings = zip(*[(point.steps, point.trueskill) for point in curve if point.seed == seed], strict=True)
        name = None if number else "checkpoints, rated against the fast bots"
        axes.plot(steps, ratings, "o-", color=LINE_COLOURS[0], markersize=3, label=name)
    steps, ratings = zip(*[(point.steps, point.trueskill) for point in finals], strict=True)
    axes.plot(steps, ratings, "D", color=LINE_COLOURS[2], label="final weights, rated against all bots")
    axes.axhline(recipe.published, color=LINE_COLOURS[1], linestyle="--", label=recipe.published_label)
    floor = min(20, *(point.trueskill - 1 for point in curve))
    levels = {bot: mu - 3 * sigma for bot, (mu, sigma) in PUBLISHED_ANCHORS[ANCHORS].items()}
    label_levels(axes, {bot: level for bot, level in levels.items() if level > floor})
    axes.set(xlabel="training steps, cloning included", ylabel="TrueSkill (mu - 3 sigma)", xlim=(0, None), title=title)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=100)


def state_generalisation(meetings: Sequence[Meeting], published_agents: Sequence[Path]) -> None:
    """Wins against the opponents, and on the maps, that training never showed."""

    def wins(map_name: str, *names: str) -> float:
        chosen = [each for each in meetings if each.map == map_name and each.opponent in names]
        return 100 * sum(each.wins for each in chosen) / sum(each.games for each in chosen)

    for path in published_agents:
        state(f"Wins against {path.stem}", wins(USUAL_MAP, path.stem), "%", aim=70)
    search_bots = [name for name, bot in BOTS.items() if bot.timed]
    state("Wins against the search bots", wins(USUAL_MAP, *search_bots), "%", aim=80)
    for unseen in UNSEEN_MAPS:
        state(f"Wins on {unseen}", wins(unseen, *FOUR_BOTS), "%", aim=80)


def report(args: Args, recipe: Recipe, seeds: tuple[int, ...], output: Path) -> None:
    name, num_games = label(args, args.recipe), args.num_games or recipe.num_games
    ledgers, limit = args.runs_dir / name / "ratings", f"--max-games-per-player {min(num_games, MOST_RATING_GAMES)}"
    curve, finals, meetings = list[Rated](), list[Rated](), list[Meeting]()
    for seed in seeds:
        stages = stage_folders(args, args.recipe, seed)
        models, final = models_by_steps(stages), final_model(stages[-1])
        for number in RATING_SEEDS:  # A folder each, so that the ratings share no game.
            finals += rate(seed, {final: models[final]}, f"{limit} --seed {number}", ledgers / f"final{number}")
            print(finals[-1], flush=True)
        curve += rate(seed, models, f"{limit} --quick", ledgers / "curve")
        meetings += [meet(seed, final, *each, ledgers / "meetings") for each in opponents(args, num_games)]
    write_table(output / f"{name}_curves.csv", Rated._fields, curve)
    write_table(output / f"{name}_ratings.csv", Rated._fields, finals)
    write_table(output / f"{name}_scores.csv", Meeting._fields, meetings)
    draw(recipe, curve, finals, recipe.title(args.budget), output / f"{name}.png")
    print(f"Plot: {output / name}.png")

    rating = statistics.median(statistics.mean(each.trueskill for each in finals if each.seed == s) for s in seeds)
    wins = min(
        100 * each.wins / each.games for each in meetings if each.map == USUAL_MAP and each.opponent in FOUR_BOTS
    )
    if is_in_full(args, recipe, seeds) and recipe.must is not None:
        runs = (stage_folders(args, args.recipe, seed) for seed in seeds)
        minutes = max(sum(read_state(folder)["seconds"] for folder in stages) / 60 for stages in runs)
        state_generalisation(meetings, args.published_agents)
        state("Training, cloning included", minutes, " minutes", must=240, aim=60, at_most=True)
        state("TrueSkill, mean of three ratings", rating, "", recipe.must, recipe.aim)
        state("Fewest wins against one of the four bots", wins, "%", must=80, aim=95)
    else:
        print(f"TrueSkill, mean of three ratings: {rating:.2f}. Fewest wins against one of the four bots: {wins:.0f}%")


def compare_stages(args: Args, recipe: Recipe, seeds: tuple[int, ...], output: Path) -> None:
    """Each stage's last weights against the four bots and any published agents."""
    name, num_games, rows = label(args, args.recipe), args.num_games or recipe.num_games, []
    for seed in seeds:
        for stage, folder in zip(recipe.stages, stage_folders(args, args.recipe, seed), strict=True):
            print(f"{stage.name}:")
            for opponent in (*FOUR_BOTS, *map(str, args.published_agents)):
                meeting = meet(seed, final_model(folder), USUAL_MAP, opponent, num_games, folder.parent / "ratings")
                rows.append((stage.name, *meeting))
    write_table(output / f"{name}_scores.csv", ("stage", *Meeting._fields), rows)
