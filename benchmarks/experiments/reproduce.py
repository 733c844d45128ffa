"""Runs a recipe's seeds, one to a core, then plots and scores them. Run it again to carry on after a stop."""

from pathlib import Path

from benchmarks.common import read_rows
from benchmarks.experiments import report_maps, report_microrts, report_slimevolley, report_study
from benchmarks.experiments.recipes import RECIPES
from benchmarks.experiments.runner import Args, check_folder, label, train
from cleanleague.cli import check_range, parse_args, run_script
from cleanleague.storage.checkpoints import load_checkpoint
from cleanleague.storage.wandb_mirror import WandbMirror
from cleanleague.util.command_line import hints, plain_values
from cleanleague.util.cpu import tune_process
from cleanleague.util.errors import unknown_name

REPORTS = {
    "slimevolley": report_slimevolley.report,
    "microrts": report_microrts.report,
    "microrts-stages": report_microrts.compare_stages,
    "microrts-maps": report_maps.report,
    "study": report_study.report,
}
TABLES = ("curves", "scores", "ratings", "rivals", "gaps")


def _number_or_text(cell: str) -> float | str | None:
    try:
        return float(cell)
    except ValueError:
        return cell or None


def mirror_report(args: Args, output: Path) -> None:
    """One more run in the recipe's group, with the final tables and the plot."""
    if not args.track:
        return
    name, names = label(args, args.recipe), (args.wandb_project_name, args.wandb_entity)
    config = plain_values(args) | {"exp_name": args.recipe}
    mirror = WandbMirror(*names, f"{name}__report", config, output, None, group=name, job_type="report")
    for table in TABLES:
        if (path := output / f"{name}_{table}.csv").exists() and (rows := read_rows(path)):
            mirror.log_table(table, list(rows[0]), [list(map(_number_or_text, row.values())) for row in rows], None)
    if (plot := output / f"{name}.png").exists():
        mirror.log_media("plot", "Image", None, data_or_path=str(plot))
    mirror.close()


def main(args: Args) -> None:
    if not args.recipe:
        print("\n".join(f"--recipe {name:<18} {recipe.about}" for name, recipe in RECIPES.items()))
        return
    if args.recipe not in RECIPES:
        raise unknown_name("recipe", args.recipe, RECIPES)
    check_range(args, "budget at_once", 0, exclusive=True)
    check_range(args, "num_games", 2)
    check_range(args, "seeds", 0)
    for path in args.published_agents:  # Before the training, not after it.
        load_checkpoint(path)
    recipe, output = RECIPES[args.recipe], args.output_dir or args.runs_dir / label(args, args.recipe)
    seeds = tuple(dict.fromkeys(args.seeds or recipe.seeds))
    output.mkdir(parents=True, exist_ok=True)
    for name in (args.recipe, *recipe.rival_recipes):
        check_folder(args, name)
    hints["carry on"] = "The same command carries on."
    train(args, recipe, seeds)
    tune_process(1)
    try:
        REPORTS[recipe.report](args, recipe, seeds, output)
    except SystemExit:  # A figure that misses its target is a result too.
        mirror_report(args, output)
        raise
    mirror_report(args, output)


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
