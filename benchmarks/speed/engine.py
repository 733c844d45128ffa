"""Steps a second of our SlimeVolley engine and of slimevolleygym: random buttons against the built-in opponent."""

import statistics
import time

import numpy as np

from benchmarks.common import keep_to_one_core, original_slimevolley, state
from cleanleague.games import load_game
from cleanleague.games.interface import Seat

NUM_GAMES = 256
SEATS = (Seat(), Seat("baseline"))


def ours(rounds: int) -> float:
    batch, rng = load_game("slimevolley").make_batch(NUM_GAMES), np.random.default_rng(0)
    actions = rng.integers(6, size=(rounds, NUM_GAMES))
    for game in range(NUM_GAMES):
        batch.start(game, SEATS, game)
    steps, started = 0, time.perf_counter()
    for chosen in actions:
        ready = batch.recv()
        batch.send(chosen[: len(ready.game)])
        steps += len(ready.game)
        for result in ready.finished:
            batch.start(result.game, SEATS, steps + result.game)
    return steps / (time.perf_counter() - started)


def theirs(steps: int) -> float:
    env = original_slimevolley()
    env.reset()
    actions = np.random.default_rng(0).integers(2, size=(steps, 3)).tolist()
    started = time.perf_counter()
    for buttons in actions:
        if env.step(buttons)[2]:
            env.reset()
    return steps / (time.perf_counter() - started)


def main() -> None:
    keep_to_one_core()
    ours(1000)  # Compiles the engine.
    pairs = [(ours(20_000), theirs(30_000)) for _ in range(5)]
    for our_speed, their_speed in pairs:
        print(f"ours {our_speed:,.0f} steps/s, slimevolleygym {their_speed:,.0f}")
    state("Engine against slimevolleygym", statistics.median(a / b for a, b in pairs), "x", must=80, aim=200)


if __name__ == "__main__":
    main()
