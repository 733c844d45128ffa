"""Trains a recipe's seeds, one to a core and stage by stage, and carries on after a stop."""

import json
import os
import shlex
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import command, final_model
from benchmarks.experiments.recipes import RECIPES, Recipe
from cleanleague.storage.run_files import STATE_FILE, holds_training
from cleanleague.util.cpu import usable_cores
from cleanleague.util.errors import require, warn
from cleanleague.util.files import write_atomically

RECIPE_FILE, FINISHED_FILE, OUTPUT_FILE = "recipe.json", "finished", "output.log"


@dataclass
class Args:
    recipe: str = ""
    """the recipe's name; leave it out to list them"""
    seeds: tuple[int, ...] = ()
    """the training seeds (empty: the recipe's own)"""
    budget: float = 1.0
    """multiplies the recipe's minutes or steps; try 0.05 for a first look"""
    num_games: int | None = None
    """games for each final score (None: the recipe's own); fewer also shorten the rest of its report"""
    published_agents: tuple[Path, ...] = ()
    """microRTS: MicroRTS-Py's .pt files, as further opponents"""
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


def is_in_full(args: Args, recipe: Recipe, seeds: tuple[int, ...]) -> bool:
    """Only then do its figures get a verdict."""
    enough_games = (args.num_games or recipe.num_games) >= recipe.num_games
    return args.budget == 1 and len(seeds) >= len(recipe.seeds) and enough_games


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
        words += ["--exp-name", args.recipe]
        if (parent := recipe.parent(number)) is not None:
            start = str(final_model(folders[parent]))
            words = [*(start if word == "{start}" else word for word in words), "--pretrain", start]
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
