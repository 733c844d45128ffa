"""trueskill_eval.py on a one-minute microRTS run, from start to exit."""

import tempfile
import time

from benchmarks.common import run, state


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        run("ppo_selfplay.py", "--env-id microrts --max-minutes 1 --max-eval-workers 0 --run-dir", folder)
        started = time.perf_counter()
        print(run("trueskill_eval.py", "--models-dir", folder))
        seconds = time.perf_counter() - started
    state("Rating a one-minute microRTS run", seconds, " s", must=90, aim=30, at_most=True)


if __name__ == "__main__":
    main()
