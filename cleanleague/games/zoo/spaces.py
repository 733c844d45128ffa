"""Reads a PettingZoo game's spaces, and compares them with what it shows."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pettingzoo
from gymnasium import spaces

from cleanleague.games.zoo.cast import Cast
from cleanleague.games.zoo.codec import MASK_KEY, OBS_KEY, describe, describe_action
from cleanleague.games.zoo.seeds import seeded_reset
from cleanleague.util.errors import require
from cleanleague.util.limits import MAX_SEATS
from cleanleague.util.user_code import keeping_tracebacks

EXACT_IN_FLOAT32 = 2**24


def present_cast(env: Any) -> Cast:
    agents = getattr(env, "possible_agents", None) or ()
    require(len(agents) >= 2, f"it has {len(agents)} possible_agents, and self-play needs two or more")
    require(len(agents) <= MAX_SEATS, f"it has {len(agents):,} possible_agents. Give it at most {MAX_SEATS:,}")
    return Cast.of_seats(
        [
            {"observation": describe(env.observation_space(agent)), "action": describe_action(env.action_space(agent))}
            for agent in agents
        ]
    )


def read_cast(env: Any) -> Cast:
    """Resets the game only if it must: a reset may hang, and the trial games can survive that."""
    is_zoo = isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv)
    require(is_zoo, f"it gives a {type(env).__name__}, not a PettingZoo AECEnv or ParallelEnv")
    with keeping_tracebacks():
        try:
            return present_cast(env)
        except Exception as error:
            try:
                seeded_reset(env)(0)
            except Exception as in_reset:
                raise (error if isinstance(error, ValueError) else in_reset) from None
        return present_cast(env)


def _boxes(space: spaces.Space[Any], value: Any, path: str) -> Iterator[tuple[str, spaces.Box, np.ndarray]]:
    if isinstance(space, spaces.Box):
        yield path, space, np.asarray(value, float)
    elif isinstance(space, spaces.Dict):
        parts = value if isinstance(value, Mapping) else {OBS_KEY: value}
        for key in space:
            if key != MASK_KEY and key in parts:
                yield from _boxes(space[key], parts[key], f"{path}[{key!r}]")
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space):
            yield from _boxes(part, value[index], f"{path}[{index}]")


class Ranges:
    """The least and the greatest values seen in each Box of the observations."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[spaces.Box, np.ndarray, np.ndarray]] = {}

    def add(self, space: spaces.Space[Any], obs: Any, whose: str = "") -> None:
        with contextlib.suppress(ValueError, LookupError, TypeError):  # The codec says what does not fit.
            for path, box, value in _boxes(space, obs, f"{whose}observation"):
                _, low, high = self._seen.get(path, (box, value, value))
                self._seen[path] = box, np.minimum(low, value), np.maximum(high, value)

    def slips(self) -> Iterator[str]:
        """Each follows the game's name in a warning."""
        for path, (box, low, high) in self._seen.items():
            size = np.maximum(np.abs(low), np.abs(high))
            too_low, too_high = low + 1e-6 * size < box.low, high - 1e-6 * size > box.high
            if outside := np.flatnonzero(too_low | too_high).tolist():
                at = outside[0]
                yield (
                    f"showed {(high if too_high.flat[at] else low).flat[at]:g} in its {path}, outside the bounds "
                    f"{box.low.flat[at]:g} to {box.high.flat[at]:g} of its space. Mend the bounds or the value."
                )
            if ((size > EXACT_IN_FLOAT32) & (low < high) & (high - low < 16 * size / EXACT_IN_FLOAT32)).any():
                yield f"has values in its {path} that float32 cannot tell apart. Subtract their offset."
