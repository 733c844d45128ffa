"""SOAP (Vyas et al. 2024): Adam, run along the principal axes of each weight matrix's gradients.

Packaged versions find the axes inside `step`, which makes a GPU wait in the minibatch loop, and would put their own
layout into resume states, which must open in every later release.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cleanleague.networks.optimizers import QuickOptimizer
from cleanleague.util.jit import jit

MOMENTUM, DECAY, EPSILON = 0.9, 0.99, 1e-6
MAX_SIDE = 512  # A longer side keeps its plain axes, since finding others takes cubic time.
MAX_COMPILED_WEIGHTS = 20_000
_ARRAYS = ("mean", "square", "row_covariance", "row_axes", "column_covariance", "column_axes")
_NO_AXES = np.zeros((0, 0), np.float32)


def _rotate(matrix: Tensor, rows: Tensor | None, columns: Tensor | None, back: bool = False) -> Tensor:
    if rows is not None:
        matrix = (rows if back else rows.T) @ matrix
    return matrix if columns is None else matrix @ (columns.T if back else columns)


def _as_matrix(tensor: Tensor) -> Tensor:
    return tensor.flatten(1) if tensor.ndim > 1 else tensor


def _new_state(gradient: Tensor) -> dict[str, Any]:
    state = {"step": 0, "mean": torch.zeros_like(gradient), "square": torch.zeros_like(gradient)}
    for side, size in zip(("row", "column"), gradient.shape, strict=False):
        if gradient.ndim == 2 and size <= MAX_SIDE:
            state[f"{side}_covariance"] = gradient.new_zeros(size, size)
            state[f"{side}_axes"] = torch.eye(size, dtype=gradient.dtype, device=gradient.device)
    return state


@jit(error_model="numpy")
def _move_compiled(
    weight: np.ndarray, gradient: np.ndarray, state: tuple[np.ndarray, ...], step_size: float, epsilon: float
) -> None:
    """`Soap._move` in one call, where a small layer's arithmetic takes less time than ten calls into torch."""
    mean, square, row_covariance, rows, column_covariance, columns = state
    rotated = gradient = gradient.reshape(mean.shape)
    if len(rows):
        _fade(row_covariance, gradient @ gradient.T, DECAY)
        rotated = rows.T @ rotated
    if len(columns):
        _fade(column_covariance, gradient.T @ gradient, DECAY)
        rotated = rotated @ columns
    _fade(mean, rotated, MOMENTUM)
    _fade(square, rotated * rotated, DECAY)
    direction = np.empty_like(mean)
    for row in range(len(mean)):
        for column in range(mean.shape[1]):
            direction[row, column] = mean[row, column] / (np.sqrt(square[row, column]) + np.float32(epsilon))
    if len(rows):
        direction = rows @ direction
    steps = (direction @ columns.T if len(columns) else direction).reshape(-1)
    for index in range(len(weight)):
        weight[index] -= np.float32(step_size) * steps[index]


@jit
def _fade(average: np.ndarray, new: np.ndarray, decay: float) -> None:
    for row in range(len(average)):
        for column in range(average.shape[1]):
            average[row, column] += np.float32(1 - decay) * (new[row, column] - average[row, column])


class Soap(QuickOptimizer):
    """Call `find_axes` every few dozen steps. Until then it is Adam."""

    def __init__(self, parameters: Iterable[Tensor], lr: float = 1e-3) -> None:
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if (gradient := weight.grad) is None:
                    continue
                state = self.state[weight] = self.state[weight] or _new_state(_as_matrix(gradient))
                state["step"] += 1
                started = (1 - DECAY ** state["step"]) ** 0.5  # Both averages start at zero.
                sizes = float(group["lr"]) * started / (1 - MOMENTUM ** state["step"]), EPSILON * started
                if arrays := self._arrays(weight, state):
                    _move_compiled(weight.numpy().ravel(), gradient.numpy().ravel(), arrays, *sizes)
                else:
                    self._move(weight, _as_matrix(gradient), state, *sizes)
            torch.autograd.graph.increment_version(group["params"])

    def _arrays(self, weight: Tensor, state: dict[str, Any]) -> tuple[np.ndarray, ...]:
        """Views of the state for `_move_compiled`, if that suits this weight. New axes come with a new mean."""
        views = vars(self).setdefault("_views", {})  # A copy of an optimizer has only torch's own attributes.
        mean, arrays = views.get(weight, (None, ()))
        if mean is not state["mean"]:
            tensors = [state[name] for name in _ARRAYS if name in state]
            suits = weight.is_cpu and weight.dtype == torch.float32 and weight.numel() <= MAX_COMPILED_WEIGHTS
            arrays = ()
            if suits and all(each.is_contiguous() for each in (weight, *tensors)):
                arrays = tuple(np.atleast_2d(state[name].numpy()) if name in state else _NO_AXES for name in _ARRAYS)
            views[weight] = state["mean"], arrays
        return arrays

    def _move(self, weight: Tensor, gradient: Tensor, state: dict[str, Any], step_size: float, epsilon: float) -> None:
        rows, columns = state.get("row_axes"), state.get("column_axes")
        if rows is not None:
            state["row_covariance"].addmm_(gradient, gradient.T, beta=DECAY, alpha=1 - DECAY)
        if columns is not None:
            state["column_covariance"].addmm_(gradient.T, gradient, beta=DECAY, alpha=1 - DECAY)
        rotated = _rotate(gradient, rows, columns)
        mean = state["mean"].lerp_(rotated, 1 - MOMENTUM)
        square = state["square"].lerp_(rotated * rotated, 1 - DECAY)
        direction = _rotate(mean / square.sqrt().add_(epsilon), rows, columns, back=True)
        weight.sub_(direction.view_as(weight), alpha=step_size)

    @torch.no_grad()
    def find_axes(self, min_steps: int = 0) -> None:
        """Turn to the eigenvectors of the covariances, and take the averages along.

        Axes are kept until they have served `min_steps`, or a fifth of all steps so far if that is less.
        """
        for state in self.state.values():
            if state["step"] - state.get("axes_step", 0) < min(min_steps, state["step"] / 5):
                continue
            state["axes_step"] = state["step"]
            turns: list[Tensor | None] = [None, None]
            for number, side in enumerate(("row", "column")):
                if (old := state.get(f"{side}_axes")) is not None:
                    # In float32 it can fail to converge. A NaN is left for the check of the losses to report.
                    axes = torch.linalg.eigh(state[f"{side}_covariance"].nan_to_num(0, 0, 0).double())[1].to(old.dtype)
                    state[f"{side}_axes"], turns[number] = axes.contiguous(), old.T @ axes
            rows, columns = (None if turn is None else turn * turn for turn in turns)
            state["mean"] = _rotate(state["mean"], turns[0], turns[1])
            state["square"] = _rotate(state["square"], rows, columns)
