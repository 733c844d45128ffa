"""Between a PettingZoo game's spaces and our arrays. It needs only the spaces, so a checkpoint can carry them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from cleanleague.games.actions import describe_box
from cleanleague.games.zoo.actions import Actions
from cleanleague.games.zoo.masks import MASK_KEY, find_mask, kind_of
from cleanleague.util.errors import UserError, require

OBS_KEY = "observation"
MAX_NUMBERS = 1_000_000  # In one observation or mask.
LARGEST_BOUND = 1e6  # A larger one stands for "no bound".


def describe(space: spaces.Space[Any]) -> Any:
    """A space as JSON. Of a Box's bounds, only the scale that they imply is kept."""
    if isinstance(space, spaces.Box):
        bound = np.maximum(np.abs(space.low.astype(float)), np.abs(space.high.astype(float)))
        scale = np.where((bound > 1) & (bound <= LARGEST_BOUND), bound, 1.0)
        return ["box", list(space.shape), (scale if np.unique(scale).size > 1 else scale.max(initial=1)).tolist()]
    if isinstance(space, spaces.MultiBinary):
        return ["binary", list(space.shape)]
    if isinstance(space, spaces.Discrete):
        return ["choices", int(space.n), int(space.start)]
    if isinstance(space, spaces.MultiDiscrete):
        return ["choices", space.nvec.tolist(), space.start.tolist()]
    if isinstance(space, spaces.Dict):
        return ["parts", [[key, describe(part)] for key, part in space.items()]]
    if isinstance(space, spaces.Tuple):
        return ["parts", [[index, describe(part)] for index, part in enumerate(space)]]
    require(isinstance(space, spaces.Space), f"it gives a {type(space).__name__} for a space. Use gymnasium.spaces")
    raise UserError(f"its {type(space).__name__} space has no fixed size. Use Box, Discrete or their like")


def describe_action(space: spaces.Space[Any], is_part: bool = False) -> Any:
    if isinstance(space, spaces.Box):
        return describe_box(space)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        kind, parts = ("dict", space.items()) if isinstance(space, spaces.Dict) else ("tuple", enumerate(space))
        return ["parts", [[key, describe_action(part, is_part=True)] for key, part in parts], kind]
    return describe(space) + [str(space.dtype)] * (is_part and isinstance(space, spaces.MultiDiscrete))


def without_bounds(described: Any) -> Any:
    if described[0] == "parts":
        return ["parts", [[key, without_bounds(part)] for key, part in described[1]]]
    return described[:2] if described[0] == "box" else described


def _divisors(described: Any) -> np.ndarray:
    if described[0] == "parts":
        return np.concatenate([_divisors(part) for _, part in described[1]])
    return np.broadcast_to(described[2] if described[0] == "box" else 1.0, _shape(described)).ravel()


def _shape(described: Any) -> tuple[int, ...]:
    kind, first = described[:2]
    if kind == "parts":
        shapes = [_shape(part) for _, part in first]
        return shapes[0] if len(shapes) == 1 else (sum(int(np.prod(shape, dtype=object)) for shape in shapes),)
    return (int(np.sum(first)),) if kind == "choices" else tuple(map(int, first))


def _encode(described: Any, value: Any) -> np.ndarray:
    kind, first = described[:2]
    if kind == "parts":
        return np.concatenate([_encode(part, value[key]) for key, part in first])
    value = np.asarray(value)
    if kind == "choices":
        sizes, picks = np.ravel(first), np.ravel(value - described[2]).astype(np.int64)
        if picks.shape != sizes.shape or (picks < 0).any() or (picks >= sizes).any():
            raise ValueError(f"{value} is outside its space")
        one_hot = np.zeros(sizes.sum(), np.float32)
        one_hot[sizes.cumsum() - sizes + picks] = 1
        return one_hot
    if list(value.shape) != first:
        raise ValueError(f"its shape is {value.shape}, not {tuple(first)}")
    return (value / described[2] if kind == "box" else value).astype(np.float32).ravel()


class Codec:
    def __init__(self, observation: Any, action: Any) -> None:
        """They are spaces as `describe` and `describe_action` give them."""
        self.description = {"observation": observation, "action": action}
        self._keys = [key for key, _ in observation[1] if key != MASK_KEY] if observation[0] == "parts" else []
        self._observation = ["parts", [p for p in observation[1] if p[0] != MASK_KEY]] if self._keys else observation
        shape = self.original_shape = _shape(self._observation)
        sizes = [np.prod(shape, dtype=object), np.prod(_shape(action), dtype=object)]
        require(0 < min(sizes) <= max(sizes) <= MAX_NUMBERS, f"its spaces must hold 1 to {MAX_NUMBERS:,} numbers")
        # Two or three axes make a board. Anything else is a vector.
        shape = shape if len(shape) == 3 else (*shape, 1) if len(shape) == 2 else (int(sizes[0]),)
        self.observation_space = spaces.Box(-np.inf, np.inf, shape, np.float32)
        self.divisors = _divisors(self._observation).astype(np.float32).reshape(shape)
        self.actions = Actions(action)
        self.layout = self.actions.layout
        self._values = range(action[2], action[2] + action[1]) if self.layout.is_one_pick else None
        self.mask_space, self.action_space = spaces.MultiBinary(self.layout.num_logits), self.layout.space

    def is_like(self, description: Mapping[str, Any]) -> bool:
        """Whether those spaces differ from these in nothing but their bounds."""
        return all(without_bounds(description[kind]) == without_bounds(own) for kind, own in self.description.items())

    def observation(self, obs: Any) -> np.ndarray:
        if isinstance(obs, Mapping) and not (self._keys and self._keys[0] in obs):
            # The space may describe only what lies beside the mask.
            inner = [key for key in obs if not kind_of(key)]
            obs = obs[OBS_KEY] if OBS_KEY in obs else obs[inner[0]] if len(inner) == 1 else obs
        if self._keys == [OBS_KEY] and not (isinstance(obs, Mapping) and OBS_KEY in obs):
            obs = {OBS_KEY: obs}
        try:
            row = _encode(self._observation, obs).reshape(self.observation_space.shape)
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(f"An observation does not fit the game's observation space: {error!r}.") from None
        finite = np.count_nonzero(np.isfinite(row)) == row.size  # Several times quicker than all() on a short row.
        require(finite, "An observation holds NaN or infinity, so no action can be chosen.")
        return row

    def mask_in(self, obs: Any, info: Mapping[Any, Any]) -> np.ndarray:
        """A flag for each value of each part of an action."""
        found = find_mask(obs, info, self.layout.num_flags, self._values) if self.layout.num_flags else None
        return self.actions.mask(found)
