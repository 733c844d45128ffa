"""trueskill_eval.py on 100 checkpoints of a fresh run, from start to exit, beside slimevolleygym's cost a game."""

import csv
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.common import run, state
from benchmarks.speed import engine


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run("ppo_selfplay.py", "--num-models 100 --total-timesteps 2e7 --max-eval-workers 0 --run-dir", folder)
        shutil.rmtree(folder / "pool")
        started = time.perf_counter()
        run("trueskill_eval.py", "--highest-sigma 1.4 --models-dir", folder)
        seconds = time.perf_counter() - started
        with (folder / "ratings/slimevolley/leaderboard.csv").open() as file:
            sigmas = {row["name"]: float(row["sigma"]) for row in csv.DictReader(file)}
        with closing(sqlite3.connect(folder / "ratings/slimevolley/ledger.sqlite")) as ledger:
            games, ticks = ledger.execute("SELECT COUNT(*), SUM(ticks) FROM games").fetchone()
    checkpoints = sum(name.startswith("main") for name in sigmas)
    print(f"{checkpoints} checkpoints, {games:,} games, highest sigma {max(sigmas.values()):.2f}")
    if checkpoints != 100 or max(sigmas.values()) >= 1.4:
        raise RuntimeError("That is not the job that this benchmark times.")
    print(f"slimevolleygym would need {ticks / engine.theirs(50_000):.0f} s to step the same number of ticks")
    state("Rating 100 checkpoints", seconds, " s", must=120, aim=30, at_most=True)


if __name__ == "__main__":
    main()
