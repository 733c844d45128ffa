"""Runs a recipe's seeds, one to a core, then plots and scores them. Run it again to carry on after a stop."""

import json
import os
import shlex
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks import curves, strength
from benchmarks.common import ROOT, command, final_model, state
from benchmarks.recipes import RECIPES, Recipe
from cleanleague.checkpoints import load_checkpoint
from cleanleague.cli import check_range, hints, parse_args, run_script
from cleanleague.errors import require, unknown_name, warn
from cleanleague.files import write_atomically
from cleanleague.rating.tables import write_table
from cleanleague.training.contents import STATE_FILE, holds_training
from cleanleague.workers import tune_process, usable_cores

RECIPE_FILE, FINISHED_FILE, OUTPUT_FILE = "recipe.json", "finished", "output.log"
CURVE_GAMES = 400


@dataclass
class Args:
    recipe: str = ""
    """the recipe's name; leave it out to list them"""
    seeds: tuple[int, ...] = ()
    """the training seeds (empty: the recipe's own)"""
    budget: float = 1.0
    """multiplies the recipe's minutes or steps; try 0.05 for a first look"""
    num_games: int = 1000
    """games for each final score"""
    at_once: int | None = None
    """seeds that train side by side (None: one for each core)"""
    runs_dir: Path = Path("runs/recipes")
    """the runs go to <runs-dir>/<recipe>/"""
    output_dir: Path | None = None
    """where the plot and tables go (None: beside the runs)"""
    track: bool = False
    """mirror the runs to Weights & Biases, as a group with the recipe's name"""
    wandb_project_name: str = "cleanleague"
    """the W&B project"""
    wandb_entity: str | None = None
    """the W&B team or user"""


def label(args: Args, name: str) -> str:
    """Names a recipe's folder, files and W&B group, so that a trial never passes for the real thing."""
    return name if args.budget == 1 else f"{name}_x{args.budget:g}"


def stage_folders(args: Args, name: str, seed: int) -> list[Path]:
    return [args.runs_dir / label(args, name) / f"{stage.name}_seed{seed}" for stage in RECIPES[name].stages]


def check_folder(args: Args, name: str) -> None:
    """Runs are reused, so they must not be those of a recipe that has been edited since."""
    path = args.runs_dir / label(args, name) / RECIPE_FILE
    text = json.dumps([[stage.script, *stage.words(args.budget)] for stage in RECIPES[name].stages]) + "\n"
    if not any(path.parent.glob(f"*/{STATE_FILE}")):
        write_atomically(path, text)
    require(
        path.exists() and path.read_text() == text,
        f"{path.parent} holds runs with other flags than the recipe's. Move it away, or use another --runs-dir.",
    )


def start_next_stage(args: Args, recipe: Recipe, seed: int) -> tuple[subprocess.Popen[bytes], Path] | None:
    folders = stage_folders(args, args.recipe, seed)
    number = next((number for number, folder in enumerate(folders) if not (folder / FINISHED_FILE).exists()), None)
    if number is None:
        return None
    stage, folder = recipe.stages[number], folders[number]
    if holds_training(folder):
        words = ["--resume", str(folder)]
    else:
        words = [*stage.words(args.budget), "--no-cuda", "--seed", str(seed), "--run-dir", str(folder)]
        words += ["--exp-name", args.recipe, *(["--pretrain", str(final_model(folders[number - 1]))] if number else [])]
    # Ratings during training take CPU time, and only W&B's curves need them.
    words += ["--track", str(args.track), "--max-eval-workers", str(int(args.track))]
    words += ["--wandb-project-name", args.wandb_project_name, "--wandb-entity", str(args.wandb_entity)]
    environment = {"WANDB_RUN_GROUP": label(args, args.recipe), "WANDB_JOB_TYPE": stage.name, **os.environ}
    print(f"python {stage.script} {shlex.join(words)}\n  Progress: {folder / OUTPUT_FILE}", flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / OUTPUT_FILE).open("a") as log:
        return subprocess.Popen(command(stage.script, "", *words), env=environment, stdout=log), folder


def train(args: Args, recipe: Recipe, seeds: tuple[int, ...]) -> None:
    waiting, at_once = list(seeds), args.at_once or usable_cores()
    if at_once > usable_cores():
        warn("--at-once is above the number of cores, which weakens the runs that end by the clock.")
    for seed in seeds:
        if (stage_folders(args, args.recipe, seed)[-1] / FINISHED_FILE).exists():
            print(f"Seed {seed} is trained already{', so --track adds nothing to it' * args.track}.")
    running: dict[int, tuple[subprocess.Popen[bytes], Path]] = {}
    try:
        while waiting or running:
            if waiting and len(running) < at_once:
                if started := start_next_stage(args, recipe, seed := waiting.pop(0)):
                    running[seed] = started
                continue
            time.sleep(0.1)
            for seed, (process, folder) in list(running.items()):
                if process.poll() is not None:
                    require(
                        not process.returncode,
                        f"The trainer in {folder} failed or was stopped. Mend any cause above, and run this again.",
                    )
                    (folder / FINISHED_FILE).touch()
                    del running[seed]
                    waiting.insert(0, seed)
    finally:
        for process, _ in running.values():
            process.terminate()  # It saves, and ends.
        for process, _ in running.values():
            process.wait()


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
    paths = rivals(args, recipe)
    opponents = {name: load_checkpoint(path) for name, path in paths.items() if path}
    rows = []
    for seed, model in finals.items():
        for name in (*recipe.rival_bots, *opponents):
            scores = curves.scores_against(load_checkpoint(model), opponents.get(name, name), args.num_games)
            rows.append((seed, name, *curves.mean_and_error(scores)))
            print("Seed {} against {}: {:.3f} ± {:.3f}".format(*rows[-1]), flush=True)
    write_table(table, ("seed", "opponent", "score", "standard_error"), rows)
    if missing := len(paths) - len(opponents):
        print(f"{missing} rivals are missing. Run {', '.join(recipe.rival_recipes)}, and then this again.")
    return None if missing else min(row[2] for row in rows)


def report(args: Args, recipe: Recipe, seeds: tuple[int, ...], output: Path) -> None:
    name, stages = label(args, args.recipe), {seed: stage_folders(args, args.recipe, seed) for seed in seeds}
    points = [point for seed in seeds for point in curves.measure(seed, stages[seed], min(CURVE_GAMES, args.num_games))]
    write_table(output / f"{name}_curves.csv", curves.Point._fields, points)
    curves.draw(recipe, points, output / f"{name}.png", args.budget)
    print(f"Plot: {output / name}.png", flush=True)

    # Always the final weights, so that no game has a say in which checkpoint is scored.
    finals, scores = {seed: final_model(folders[-1]) for seed, folders in stages.items()}, {}
    for seed, model in finals.items():
        scores[seed] = strength.score(model, args.num_games)
        print(f"{model} in slimevolleygym: {scores[seed]}", flush=True)
    rows = [(seed, args.num_games, *(round(value, 3) for value in score)) for seed, score in scores.items()]
    write_table(output / f"{name}_scores.csv", ("seed", "games", *strength.Score._fields), rows)
    median = statistics.median(each.score for each in scores.values())
    lowest = meet_rivals(args, recipe, finals, output / f"{name}_rivals.csv") if recipe.rival_recipes else None

    is_in_full = args.budget == 1 and len(seeds) >= len(recipe.seeds) and args.num_games >= Args.num_games
    if is_in_full and recipe.must is not None:
        state("Median score", median, "", recipe.must, recipe.aim)
    else:
        print(f"Median score: {median:.3f}")
    if is_in_full and lowest is not None:
        state("Lowest score against an opponent that it never met", lowest, "", must=0)


def main(args: Args) -> None:
    if not args.recipe:
        print("\n".join(f"--recipe {name:<18} {recipe.about}" for name, recipe in RECIPES.items()))
        return
    if args.recipe not in RECIPES:
        raise unknown_name("recipe", args.recipe, RECIPES)
    check_range(args, "budget at_once", 0, exclusive=True)
    check_range(args, "num_games", 2)
    check_range(args, "seeds", 0)
    recipe, output = RECIPES[args.recipe], args.output_dir or args.runs_dir / label(args, args.recipe)
    seeds = tuple(dict.fromkeys(args.seeds or recipe.seeds))
    output.mkdir(parents=True, exist_ok=True)
    for name in (args.recipe, *recipe.rival_recipes):
        check_folder(args, name)
    hints["carry on"] = "The same command carries on."
    train(args, recipe, seeds)
    tune_process(1)
    report(args, recipe, seeds, output)


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
