"""What a SlimeVolley recipe reports: its curves, its scores in slimevolleygym, and those against its rivals."""

import statistics
from pathlib import Path

from benchmarks.common import ROOT, final_model, state
from benchmarks.experiments import curves
from benchmarks.experiments.recipes import RECIPES, Recipe
from benchmarks.experiments.runner import FINISHED_FILE, Args, is_in_full, label, stage_folders
from benchmarks.learning import strength
from cleanleague.storage.checkpoints import load_checkpoint
from cleanleague.storage.tables import write_table

CURVE_GAMES = 400


def rivals(args: Args, recipe: Recipe) -> dict[str, Path | None]:
    """The shipped specialist, and each seed of the rival recipes: None where it has not been trained."""
    found: dict[str, Path | None] = {"shipped vs_baseline": ROOT / "pretrained/slimevolley_vs_baseline.safetensors"}
    for name in recipe.rival_recipes:
        for seed in RECIPES[name].seeds:
            folder = stage_folders(args, name, seed)[-1]
            found[f"{name} seed {seed}"] = final_model(folder) if (folder / FINISHED_FILE).exists() else None
    return found


def meet_rivals(args: Args, recipe: Recipe, finals: dict[int, Path], table: Path) -> float | None:
    """The lowest score, if every rival was there."""
    paths, num_games = rivals(args, recipe), args.num_games or recipe.num_games
    opponents = {name: load_checkpoint(path) for name, path in paths.items() if path}
    rows = []
    for seed, model in finals.items():
        for name in (*recipe.rival_bots, *opponents):
            scores = curves.scores_against(load_checkpoint(model), opponents.get(name, name), num_games)
            rows.append((seed, name, *curves.mean_and_error(scores)))
            print("Seed {} against {}: {:.3f} ± {:.3f}".format(*rows[-1]), flush=True)
    write_table(table, ("seed", "opponent", "score", "standard_error"), rows)
    if missing := len(paths) - len(opponents):
        print(f"{missing} rivals are missing. Run {', '.join(recipe.rival_recipes)}, and then this again.")
    return None if missing else min(row[2] for row in rows)


def report(args: Args, recipe: Recipe, seeds: tuple[int, ...], output: Path) -> None:
    num_games = args.num_games or recipe.num_games
    name, stages = label(args, args.recipe), {seed: stage_folders(args, args.recipe, seed) for seed in seeds}
    points = [point for seed in seeds for point in curves.measure(seed, stages[seed], min(CURVE_GAMES, num_games))]
    write_table(output / f"{name}_curves.csv", curves.Point._fields, points)
    curves.draw(recipe, points, output / f"{name}.png", args.budget)
    print(f"Plot: {output / name}.png", flush=True)

    # Always the final weights, so that no game has a say in which checkpoint is scored.
    finals, scores = {seed: final_model(folders[-1]) for seed, folders in stages.items()}, {}
    for seed, model in finals.items():
        scores[seed] = strength.score(model, num_games)
        print(f"{model} in slimevolleygym: {scores[seed]}", flush=True)
    rows = [(seed, num_games, *(round(value, 3) for value in score)) for seed, score in scores.items()]
    write_table(output / f"{name}_scores.csv", ("seed", "games", *strength.Score._fields), rows)
    median = statistics.median(each.score for each in scores.values())
    lowest = meet_rivals(args, recipe, finals, output / f"{name}_rivals.csv") if recipe.rival_recipes else None

    print(f"Median score: {median:.3f}")
    if is_in_full(args, recipe, seeds) and recipe.must is not None:
        judged = recipe.judged_by([each.score for each in scores.values()])
        state(f"The {recipe.judged_by.__name__} of the scores", judged, "", recipe.must, recipe.aim)
    if is_in_full(args, recipe, seeds) and lowest is not None:
        state("Lowest score against an opponent that it never met", lowest, "", must=0)
