"""Gets a seed into a PettingZoo game, also one that takes none or ignores it."""

import inspect
import random
from collections.abc import Callable
from typing import Any

import numpy as np

NUM_SEEDS = 2**31  # Games written in C or Java take a signed 32-bit seed.


def seeded_reset(env: Any) -> Callable[[int], Any]:
    try:
        inspect.signature(env.reset).bind(seed=0)
    except TypeError:
        return lambda seed: env.reset()
    except ValueError:  # Some compiled methods have no signature to check.
        pass
    return lambda seed: env.reset(seed=seed)


def reseed(env: Any, seed: int) -> None:
    """Seeds the global generators, and those that the game holds as attributes."""
    seeds = np.random.default_rng([seed, 2])  # The bots draw from the seed itself.
    for held in (random, np.random, *vars(env.unwrapped).values()):
        if isinstance(held, np.random.Generator):
            held.bit_generator.state = type(held.bit_generator)(seeds.integers(NUM_SEEDS)).state
        elif held is random or held is np.random or isinstance(held, random.Random | np.random.RandomState):
            held.seed(int(seeds.integers(NUM_SEEDS)))
