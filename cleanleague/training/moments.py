"""Running statistics of observations and returns, and the scales that follow from them."""

import functools
import math
from typing import NamedTuple

import numpy as np

from cleanleague.util.jit import jit

NUMBERS_AT_ONCE = 1_000_000
MOST_CELL_RATIO, MOST_CELL_OFFSET = 3.0, 1.0  # How far a cell's own scale and mean may lie from those that it is given.
MARKER_GAP = 20.0  # As a multiple of the range of a feature's other values.
ORDINARY_RETURNS = (0.5, 2.0)  # Returns of this size are left as they are, and others are brought into it.
RETURN_DISCOUNT = 0.99  # For each decision. Only the returns' order of magnitude matters.


class Moments(NamedTuple):
    """Of each feature."""

    rows: float
    mean: np.ndarray
    variance: np.ndarray
    step: np.ndarray  # The least difference seen between its values, or 0 if there was none. It is 1 for a flag.

    @classmethod
    def of(cls, rows: np.ndarray, unit: np.ndarray) -> "Moments":
        """Of `rows * unit`."""
        parts = []
        for part in np.array_split(rows, min(len(rows), -(-rows.size // NUMBERS_AT_ONCE))):
            values = _without_markers(part * unit.astype(float))
            low, largest = values.min(0), np.abs(values).max(0)
            values -= low  # A constant then has a variance of exactly 0.
            step = values.min(0, where=values > 0, initial=np.inf)
            step = np.where(step < np.inf, np.minimum(step, largest), 0)
            parts.append(cls(len(part), low + values.mean(0), values.var(0), step))
        return functools.reduce(cls.joined, parts)

    def joined(self, other: "Moments") -> "Moments":
        """Chan, Golub and LeVeque's pairwise update."""
        if not self.rows:
            return other
        share, gap = other.rows / (self.rows + other.rows), other.mean - self.mean
        variance = (1 - share) * (self.variance + share * gap**2) + share * other.variance
        steps = np.stack([self.step, other.step])
        return Moments(self.rows + other.rows, self.mean + share * gap, variance, _least_step(steps, (0,)))

    @property
    def varies(self) -> np.ndarray:
        return np.sqrt(self.variance) > 1e-12 * np.abs(self.mean)

    def centre_and_scale(self, fallback: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation, but such that flags and one-hot inputs stay exactly as they are.

        So the scale is at least the step, and a mean is only brought to within a step of zero. A constant's step is
        its own size, or `fallback` if it is 0.
        """
        step = np.where(self.varies, self.step, np.where(self.mean == 0, fallback, np.abs(self.mean)))
        scale = np.maximum(np.maximum(np.sqrt(self.variance), step), 1e-7 * np.abs(self.mean))
        return self.mean - np.clip(self.mean, -step, step), scale

    def by_plane(self, fallback: np.ndarray, planes_first: bool) -> tuple[np.ndarray, np.ndarray]:
        """The same for a board. Its cells share their plane's, except where that would hide what a cell shows."""
        cells = (1, 2) if planes_first else (0, 1)
        variance = self.variance.mean(cells, keepdims=True) + self.mean.var(cells, keepdims=True)
        step = np.expand_dims(_least_step(self.step, cells), cells)
        plane = Moments(self.rows, self.mean.mean(cells, keepdims=True), variance, step)
        centre, scale = plane.centre_and_scale(fallback)
        own = self.centre_and_scale(fallback)[1]
        scale = np.where(self.varies, np.clip(scale, own / MOST_CELL_RATIO, own * MOST_CELL_RATIO), scale)
        slack = np.where(self.varies, MOST_CELL_OFFSET * scale, np.inf)
        return np.clip(centre, self.mean - slack, self.mean + slack), scale


def _without_markers(values: np.ndarray) -> np.ndarray:
    """A single far value, such as -9999 for "missing", would set the scale. It counts as if it lay beside the rest."""
    low, high = values.min(0), values.max(0)
    if not np.any((values > low) & (values < high)):  # Only flags.
        return values
    next_low, next_high = np.where(values > low, values, high).min(0), np.where(values < high, values, low).max(0)
    below, above = next_low - low, high - next_high
    spread = np.where(next_high > next_low, next_high - next_low, np.minimum(below, above))
    least = np.where(below > MARKER_GAP * spread, next_low - spread, low)
    return values.clip(least, np.where(above > MARKER_GAP * spread, next_high + spread, high))


def _least_step(steps: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    least = steps.min(axes, where=steps > 0, initial=np.inf)
    return np.where(least < np.inf, least, 0)


@jit
def _returns(rewards: np.ndarray, next_row: np.ndarray, discount: float) -> np.ndarray:
    returns = rewards.astype(np.float64)
    for row in range(len(rewards) - 1, -1, -1):
        if next_row[row] >= 0:
            returns[row] += discount * returns[next_row[row]]
    return returns


class ReturnSize(NamedTuple):
    """The mean square of the returns from decisions that were paid. Others would make a rare win look small."""

    rows: float
    square: float

    @classmethod
    def of(cls, rewards: np.ndarray, next_row: np.ndarray, used: np.ndarray) -> "ReturnSize":
        returns = _returns(rewards, next_row, RETURN_DISCOUNT)[used[rewards[used] != 0]]
        return cls(len(returns), float(np.square(returns).mean()) if len(returns) else 0.0)

    def joined(self, other: "ReturnSize") -> "ReturnSize":
        rows = self.rows + other.rows
        return ReturnSize(rows, self.square + other.rows / rows * (other.square - self.square)) if rows else self

    @property
    def unit(self) -> float:
        size, (least, most) = math.sqrt(self.square), ORDINARY_RETURNS
        return size / min(max(size, least), most) if size else 1.0
