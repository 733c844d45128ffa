"""What the microRTS recipe for many maps reports. `league_eval.py` plays the games, so a stopped report carries on."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmarks.common import final_model, read_rows, run, state
from benchmarks.experiments.recipes import Recipe
from benchmarks.experiments.report_microrts import USUAL_MAP
from benchmarks.experiments.runner import Args, is_in_full, label, stage_folders
from cleanleague.games.microrts.bots import BOTS
from cleanleague.games.microrts.maps import MAP_SETS
from cleanleague.storage.run_folder import read_state
from cleanleague.storage.tables import write_table

FOUR_BOTS = ("POWorkerRush", "POLightRush", "coacAI", "mayari")
SEARCH_BOTS = tuple(name for name, bot in BOTS.items() if bot.timed)
SEVEN_MAPS, EIGHT_MAPS = MAP_SETS["competition"], MAP_SETS["competition-all"]
UNSEEN_MAPS = ("basesWorkers12x12A", "basesWorkers24x24A", "EightBasesWorkers16x12", "chambers32x32")  # One has walls.
SEARCH_MAPS = ("basesWorkers8x8A", USUAL_MAP)


class Meeting(NamedTuple):
    seed: int
    map: str
    opponent: str
    games: int
    wins: int
    draws: int
    score: float


def short(opponent: str) -> str:
    return Path(opponent).stem if opponent.endswith(".pt") else opponent.rpartition(".")[2]


def fixtures(args: Args, recipe: Recipe) -> Iterator[tuple[Sequence[str], str, int]]:
    """Maps, an opponent, and their games on each map. A search bot's game can take a minute."""
    num_games = args.num_games or recipe.num_games
    yield from (((*EIGHT_MAPS, *UNSEEN_MAPS), bot, num_games) for bot in FOUR_BOTS)
    yield from (((USUAL_MAP,), str(path), 5 * num_games) for path in args.published_agents)
    yield from ((SEVEN_MAPS, bot, max(2, num_games // 2)) for bot in recipe.rival_bots)
    yield from ((SEARCH_MAPS, bot, max(2, num_games // 5)) for bot in SEARCH_BOTS)


def meet(seed: int, model: Path, maps: Sequence[str], opponent: str, num_games: int, folder: Path) -> list[Meeting]:
    run(
        "league_eval.py",
        f"--num-games {num_games * len(maps)} --output-dir",
        folder,
        "--eval-maps",
        *maps,
        "--evals",
        model,
        opponent,
    )
    table, column = ("maps", "player") if len(maps) > 1 else ("leaderboard", "name")
    meetings = []
    for row in read_rows(folder / f"microrts/{table}.csv"):
        if row[column].endswith(model.stem):
            games, wins, draws = (int(row[name]) for name in ("games", "wins", "draws"))
            score = round((wins + draws / 2) / games, 4)
            meetings.append(Meeting(seed, row.get("map", maps[0]), short(opponent), games, wins, draws, score))
    print(f"Seed {seed} against {short(opponent)}: {', '.join(f'{each.score:.0%}' for each in meetings)}", flush=True)
    return meetings


def mean_score(meetings: Sequence[Meeting], maps: Sequence[str], opponents: Sequence[str]) -> float:
    """In percent, or NaN if they did not meet."""
    scores = [100 * each.score for each in meetings if each.map in maps and each.opponent in opponents]
    return statistics.mean(scores) if scores else np.nan


def draw(meetings: Sequence[Meeting], title: str, path: Path) -> None:
    maps, opponents = (*EIGHT_MAPS, *UNSEEN_MAPS), list(dict.fromkeys(each.opponent for each in meetings))
    scores = np.array([[mean_score(meetings, [name], [opponent]) for name in maps] for opponent in opponents])
    figure = Figure(figsize=(9, 2.6 + 0.27 * len(opponents)), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(scores, "RdBu", vmin=0, vmax=100, aspect="auto"), label="score in percent", shrink=0.6)
    for row, column in zip(*np.nonzero(~np.isnan(scores)), strict=True):
        colour = "white" if abs(scores[row, column] - 50) > 30 else "black"
        axes.text(column, row, f"{scores[row, column]:.0f}", ha="center", va="center", color=colour, fontsize=9)
    axes.axvline(len(SEVEN_MAPS) - 0.5, color="orange", linewidth=2)
    axes.axhline(len(FOUR_BOTS) - 0.5, color="orange", linewidth=2)
    axes.set_xticks(range(len(maps)), maps, rotation=35, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(opponents)), opponents)
    figure.suptitle(title, fontsize=11)
    figure.supxlabel("A draw is half a win. Only the maps and bots at the top left were in training.", fontsize=10)
    figure.savefig(path, dpi=100)


def report(args: Args, recipe: Recipe, seeds: tuple[int, ...], output: Path) -> None:
    name, meetings = label(args, args.recipe), list[Meeting]()
    runs = [stage_folders(args, args.recipe, seed) for seed in seeds]
    for seed, stages in zip(seeds, runs, strict=True):
        for fixture in fixtures(args, recipe):
            meetings += meet(seed, final_model(stages[-1]), *fixture, args.runs_dir / name / "ratings")
    write_table(output / f"{name}_scores.csv", Meeting._fields, meetings)
    draw(meetings, recipe.title(args.budget), output / f"{name}.png")
    print(f"Plot: {output / name}.png")

    def figure(what: str, value: float, must: float | None, aim: float | None) -> None:
        state(what, value, "%", *((must, aim) if is_in_full(args, recipe, seeds) else ()))

    minutes = max(sum(read_state(folder)["seconds"] for folder in stages) for stages in runs) / 60
    state("Training, cloning included", minutes, " minutes")
    for path in args.published_agents:
        figure(f"Against {path.stem}", mean_score(meetings, [USUAL_MAP], [path.stem]), None, 80)
    lowest = min(mean_score(meetings, SEVEN_MAPS, [short(bot)]) for bot in recipe.rival_bots)
    figure("Against the hardest scripted bot that it never met", lowest, None, 70)
    figure("On all eight maps", mean_score(meetings, EIGHT_MAPS, FOUR_BOTS), None, 88)
    figure("On the seven maps", mean_score(meetings, SEVEN_MAPS, FOUR_BOTS), 90, 98)
    figure("On the worst of them", min(mean_score(meetings, [each], FOUR_BOTS) for each in SEVEN_MAPS), 70, None)
    figure("On the four unseen maps", mean_score(meetings, UNSEEN_MAPS, FOUR_BOTS), 60, 80)
    figure("Against the search bots", mean_score(meetings, SEARCH_MAPS, SEARCH_BOTS), 80, 95)
