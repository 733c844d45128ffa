"""Each job at its usual size and at ten times that. Cost is CPU time, over all of a command's processes."""

import contextlib
import os
import shutil
import sqlite3
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from benchmarks.common import command, curve, run, state, watch_memory
from cleanleague.cli import parse_args, run_script

QUIET = "--max-eval-workers 0 --no-cuda"
MOST_GROWTH = 15  # For ten times the work. Sorting and caches cost a little more than their share.


@dataclass
class Args:
    parts: tuple[Literal["checkpoints", "pool", "games"], ...] = ("checkpoints", "pool", "games")
    """which to measure"""
    report: Path | None = None
    """where to keep the report on 3,000 checkpoints"""


def cost(title: str, script: str, flags: str, folder: Path) -> float:
    before = sum(os.times()[2:4])
    with Path(os.devnull).open("w") as nowhere:
        peak = max(watch_memory(command(script, flags), str(folder), nowhere))
    seconds = sum(os.times()[2:4]) - before
    print(f"{title}: {seconds:.0f} CPU s, {peak:.2f} GB", flush=True)
    return seconds


def count_games(ledger: Path) -> int:
    with contextlib.closing(sqlite3.connect(ledger)) as database:
        return int(database.execute("SELECT COUNT(*) FROM games").fetchone()[0])


def checkpoints(folder: Path, report: Path | None) -> None:
    flags = f"--env-id connect4 --agent mlp --hidden-sizes 32 --num-steps 4 --num-selfplay-envs 64 {QUIET}"
    flags += " --total-timesteps 2e6 --opening-moves 0"  # With openings, one update could pass two models' steps.
    run("ppo_selfplay.py", f"{flags} --num-bot-envs 0 --num-models 3000 --run-dir", folder / "run")
    models = sorted((folder / "run/models").iterdir(), key=lambda path: int(path.stem.partition("_")[2]))
    if len(models) != 3000:
        raise RuntimeError(f"The run made {len(models)} checkpoints, not 3,000.")
    costs = []
    for name, chosen in (("usual", models[::10]), ("large", models)):
        (folder / name).mkdir()
        for path in chosen:
            os.link(path, folder / name / path.name)
        flags = f"--models-dir {name} --bots random block_win --max-games 1e6"
        costs.append(cost(f"Rating {len(chosen):,} checkpoints", "trueskill_eval.py", flags, folder))
        print(f"  {count_games(folder / name / 'ratings/connect4/ledger.sqlite'):,} games")
    cost("Cross-play among them", "league_eval.py", "--models-dir large --bots random block_win", folder)
    page = folder / "large/ratings/connect4/report.html"
    print(f"The report has {page.stat().st_size / 1e6:.1f} MB.")
    if report:
        shutil.copy(page, report)
    state("Cost of ten times the checkpoints", costs[1] / costs[0], "x", must=MOST_GROWTH, at_most=True)


def pool(folder: Path) -> None:
    costs = []
    for size in (100, 1000):
        # Short rollouts and phases fill the pool. The measured part has the usual ones.
        filling = f"{QUIET} --num-models 0 --num-steps 1 --phase-steps 1 --max-pool-size {size}"
        run("ppo_league.py", f"{filling} --total-timesteps {300 * size} --run-dir", folder / str(size))
        step, filled = curve(folder / str(size), "charts/pool_size")[-1]
        if filled != size:
            raise RuntimeError(f"The pool has {filled:.0f} snapshots, not {size}.")
        flags = f"--resume {size} --num-steps 128 --phase-steps 2e6 --total-timesteps {step + 10_000_000}"
        costs.append(cost(f"10M steps with a pool of {size:,}", "ppo_league.py", flags, folder))
    state("Cost of a step with ten times the pool", costs[1] / costs[0], "x", must=2, at_most=True)


def games(folder: Path) -> None:
    flags, in_ledger, in_file = "--env-id tictactoe --bots all", [], []
    run("league_eval.py", f"{flags} --num-games 3334 --output-dir", folder / "ratings")
    ledger = folder / "ratings/tictactoe/ledger.sqlite"
    for size in (1_000_000, 10_000_000):
        with contextlib.closing(sqlite3.connect(ledger)) as database, database:
            while missing := size - database.execute("SELECT COUNT(*) FROM games").fetchone()[0]:
                copies = "SELECT NULL, settings, first, second, outcome, score, ticks, random(), NULL FROM games"
                database.execute(f"INSERT INTO games {copies} LIMIT ?", (missing,))
            with (folder / "games.csv").open("w") as file:
                file.write("game,player,opponent,result\n")
                rows = database.execute("SELECT id, first, second, outcome FROM games")
                file.writelines(f"{number},{a},{b},{outcome}\n" for number, a, b, outcome in rows)
        in_ledger.append(cost(f"A ledger of {size:,} games", "league_eval.py", flags, folder))
        in_file.append(cost("  as --results, a row each", "league_eval.py", "--results games.csv", folder))
        if len({(folder / "ratings" / name / "payoff.csv").read_text() for name in ("tictactoe", "results")}) > 1:
            raise RuntimeError("The ledger and the file gave different totals.")
    for what, (usual, large) in (("ledger", in_ledger), ("--results file", in_file)):
        state(f"Cost of ten times the {what}", large / usual, "x", must=MOST_GROWTH, at_most=True)


def main(args: Args) -> None:
    for part in args.parts:
        with tempfile.TemporaryDirectory() as name:
            if part == "checkpoints":
                checkpoints(Path(name), args.report)
            else:
                (pool if part == "pool" else games)(Path(name))


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
