"""Actions as the networks see them: a pick for each discrete part, then a unit value for each continuous number."""

from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces

MARGIN = 1e-6  # A unit value stays this far inside 0 and 1, where its log-probability is finite.
NO_BOUND = 1e18  # A larger bound only marks the end of its number type.


class ActionLayout(NamedTuple):
    sizes: tuple[int, ...]  # Of the discrete parts.
    num_continuous: int = 0
    is_one_pick: bool = False  # Whether an action is a bare integer, and not a row.

    @classmethod
    def of(cls, space: spaces.Space[Any]) -> Self:
        if isinstance(space, spaces.Discrete):
            return cls((int(space.n),), is_one_pick=True)
        if isinstance(space, spaces.MultiDiscrete):
            return cls(tuple(space.nvec.ravel().tolist()))
        assert isinstance(space, spaces.Box)
        return cls((), space.low.size)

    @property
    def width(self) -> int:
        return len(self.sizes) + self.num_continuous

    @property
    def num_flags(self) -> int:
        return sum(self.sizes)

    @property
    def num_logits(self) -> int:
        """A mask is as wide. Its flags for the two logits of a continuous number are never read."""
        return self.num_flags + 2 * self.num_continuous

    @property
    def space(self) -> spaces.Space[Any]:
        if self.num_continuous:
            highs = [*(size - 1 for size in self.sizes), *[1] * self.num_continuous]
            return spaces.Box(0, np.array(highs, np.float32))
        return spaces.Discrete(self.sizes[0]) if self.is_one_pick else spaces.MultiDiscrete(list(self.sizes))

    def split(self, mask: np.ndarray) -> list[np.ndarray]:
        return [mask] if self.is_one_pick else np.split(mask, np.cumsum(self.sizes, dtype=int))[:-1]

    def random(self, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Any legal action. A part with an empty mask allows everything."""
        picks = np.array([(part + rng.random(len(part))).argmax() for part in self.split(mask)], np.int64)
        if self.num_continuous:
            return np.concatenate([picks, rng.uniform(MARGIN, 1 - MARGIN, self.num_continuous)], dtype=np.float32)
        return picks.reshape(()) if self.is_one_pick else picks


def describe_box(space: spaces.Box) -> list[Any]:
    """A Box of actions as JSON, which has no infinity."""
    low, high = ([x if abs(x) < NO_BOUND else None for x in each.ravel().tolist()] for each in (space.low, space.high))
    return ["range", list(space.shape), low, high, str(space.dtype)]


class Bounds:
    """Maps unit values onto a Box: linearly between two bounds, and without limit where one is missing."""

    def __init__(self, described: list[Any]) -> None:
        """As `describe_box` gives it."""
        _, shape, low, high, kind = described
        self.shape, self.dtype = tuple(map(int, shape)), np.dtype(str(kind))
        low, high = (np.array(each, float).reshape(self.shape) for each in (low, high))
        self._has_low, self._has_high = ~np.isnan(low), ~np.isnan(high)
        self._low, self._high = np.where(self._has_low, low, -np.inf), np.where(self._has_high, high, np.inf)
        self._is_whole = self.dtype.kind != "f"
        # Each whole number gets an equal share, those at the bounds too.
        self._start, self._end = np.nan_to_num(low) - self._is_whole / 2, np.nan_to_num(high) + self._is_whole / 2
        self._is_closed = self._has_low & self._has_high
        self._all_closed, self.size = bool(self._is_closed.all()), low.size

    def from_units(self, units: np.ndarray) -> np.ndarray:
        """The last axes of `units` have the Box's shape."""
        units = units.astype(float)
        values = self._start + units * (self._end - self._start)
        if not self._all_closed:
            odds = (inside := units.clip(MARGIN, 1 - MARGIN)) / (1 - inside)
            ends = np.where(self._has_high, self._end - 1 / odds, (odds - 1 / odds) / 2)
            values = np.where(self._is_closed, values, np.where(self._has_low, self._start + odds, ends))
        values = np.minimum(np.maximum(np.rint(values) if self._is_whole else values, self._low), self._high)
        return np.asarray(values, self.dtype)

    def to_units(self, values: np.ndarray) -> np.ndarray:
        above, below = values - self._start, self._end - values
        with np.errstate(divide="ignore", invalid="ignore"):
            ends = np.where(self._has_high, 1 / (1 + below), 1 / (1 + np.exp(-np.arcsinh(values))))
            between = np.nan_to_num(above / (above + below), nan=0.5)  # The two bounds may be equal.
            units = np.where(self._is_closed, between, np.where(self._has_low, above / (1 + above), ends))
        return np.asarray(units.clip(MARGIN, 1 - MARGIN), np.float32)

    def holds(self, values: np.ndarray) -> bool:
        """Within the rounding of float32, in which a Box keeps its bounds."""
        slack = 1e-6 * np.abs(values.astype(float))
        return bool((np.isfinite(values) & (values + slack >= self._low) & (values - slack <= self._high)).all())
