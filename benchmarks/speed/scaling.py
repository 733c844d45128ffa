"""Two ranks against one process, and a tournament on Ray against local workers."""

import statistics
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from benchmarks.cluster import RAY_ADDRESS, private_network, ray_cluster
from benchmarks.common import command, run, state, steps_per_second
from benchmarks.speed.workers import microrts_tournament, tournament_seconds
from cleanleague.cli import parse_args, run_script

MINUTES = {"slimevolley": 0.3, "microrts": 1.0}  # A microRTS update takes seconds.


@dataclass
class Args:
    parts: tuple[Literal["slimevolley", "microrts", "ray"], ...] = ("slimevolley", "microrts", "ray")
    """which to measure"""
    minutes: float | None = None
    """how long to time each training run; by default long enough for a dozen of the game's updates"""
    rounds: int = 3
    """pairs of training runs, of which the median counts"""


def compare_ranks(game: str, minutes: float, rounds: int) -> None:
    # The weights stand all but still, since a stronger microRTS agent has more units and so fewer steps a second.
    flags = f"--env-id {game} --max-minutes {minutes} --learning-rate 1e-9 --no-cuda"
    flags += " --max-eval-workers 0 --num-models 0 --run-dir"
    ratios, ceilings = [], []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder, private_network() as network:
            run("ppo_selfplay.py", flags, Path(folder, "one"))
            launch = [*network, *command("ppo_selfplay.py", flags, Path(folder, "two"), "--num-ranks", "2")]
            subprocess.run(launch, check=True, stdout=subprocess.DEVNULL)
            with ThreadPoolExecutor() as threads:  # Two virtual cores may share one real core.
                list(threads.map(partial(run, "ppo_selfplay.py", flags), (Path(folder, "a"), Path(folder, "b"))))
            one, two, *apart = (steps_per_second(Path(folder, name), 50_000) for name in ("one", "two", "a", "b"))
        print(f"{game}: {one:,.0f} steps/s alone, {two:,.0f} on two ranks, {sum(apart):,.0f} in two runs", flush=True)
        ratios.append(two / one)
        ceilings.append(sum(apart) / one)
    state(f"Two unrelated runs against one, {game}", statistics.median(ceilings), "x")
    state(f"Two ranks against one, {game}", statistics.median(ratios), "x", must=1.6, aim=1.9)


def compare_ray() -> None:
    with tempfile.TemporaryDirectory() as folder, private_network() as network:
        flags = microrts_tournament(Path(folder))
        local = tournament_seconds("Two local workers", f"{flags} --num-workers 2")
        with ray_cluster(network, cpus=2):
            on_ray = tournament_seconds("Ray", f"{flags} --ray-address {RAY_ADDRESS}", network)
    state("Ray, as a share of local workers' speed", 100 * local / on_ray, "%", must=80, aim=95)


def main(args: Args) -> None:
    for part in args.parts:
        compare_ray() if part == "ray" else compare_ranks(part, args.minutes or MINUTES[part], args.rounds)


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
