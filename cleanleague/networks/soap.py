"""SOAP (Vyas et al. 2024): Adam, run along the principal axes of each weight matrix's gradients.

Packaged versions find the axes inside `step`, which makes a GPU wait in the minibatch loop, and would put their own
layout into resume states, which must open in every later release.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM, DECAY, EPSILON = 0.9, 0.99, 1e-6
MAX_SIDE = 512  # A longer side keeps its plain axes, since finding others takes cubic time.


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


class Soap(torch.optim.Optimizer):
    """Call `find_axes` every dozen steps or so. Until then it is Adam."""

    def __init__(self, parameters: Iterable[Tensor], lr: float = 1e-3) -> None:
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self._move(weight, _as_matrix(weight.grad), group["lr"])

    def _move(self, weight: Tensor, gradient: Tensor, learning_rate: float) -> None:
        state = self.state[weight] = self.state[weight] or _new_state(gradient)
        state["step"] += 1
        rows, columns = state.get("row_axes"), state.get("column_axes")
        if rows is not None:
            state["row_covariance"].addmm_(gradient, gradient.T, beta=DECAY, alpha=1 - DECAY)
        if columns is not None:
            state["column_covariance"].addmm_(gradient.T, gradient, beta=DECAY, alpha=1 - DECAY)
        rotated = _rotate(gradient, rows, columns)
        mean = state["mean"].lerp_(rotated, 1 - MOMENTUM)
        square = state["square"].lerp_(rotated * rotated, 1 - DECAY)
        started = (1 - DECAY ** state["step"]) ** 0.5  # Both averages start at zero.
        direction = _rotate(mean / square.sqrt().add_(EPSILON * started), rows, columns, back=True)
        weight.sub_(direction.view_as(weight), alpha=learning_rate * started / (1 - MOMENTUM ** state["step"]))

    @torch.no_grad()
    def find_axes(self) -> None:
        """Turn to the eigenvectors of the covariances, and take the averages along."""
        for state in self.state.values():
            turns: list[Tensor | None] = [None, None]
            for number, side in enumerate(("row", "column")):
                if (old := state.get(f"{side}_axes")) is not None:
                    # In float32 it can fail to converge. A NaN is left for the check of the losses to report.
                    axes = torch.linalg.eigh(state[f"{side}_covariance"].nan_to_num(0, 0, 0).double())[1].to(old.dtype)
                    state[f"{side}_axes"], turns[number] = axes.contiguous(), old.T @ axes
            rows, columns = (None if turn is None else turn * turn for turn in turns)
            state["mean"] = _rotate(state["mean"], turns[0], turns[1])
            state["square"] = _rotate(state["square"], rows, columns)
