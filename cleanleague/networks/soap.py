"""SOAP (Vyas et al. 2024): Adam, run along the principal axes of each weight matrix's gradients.

A packaged version would put its own layout into resume states, which must open in every later release.
"""

from typing import Any

import torch
from torch import Tensor

MAX_SIDE = 512  # A longer side keeps its plain axes, since finding others takes cubic time.
AXES_STEPS = 32  # Axes serve this many steps, or a fifth of all steps so far if that is less.


def _rotate(matrix: Tensor, rows: Tensor | None, columns: Tensor | None, back: bool = False) -> Tensor:
    if rows is not None:
        matrix = torch.mm(rows if back else rows.t(), matrix)
    return matrix if columns is None else torch.mm(matrix, columns.t() if back else columns)


def _new_state(gradient: Tensor) -> dict[str, Any]:
    state = {"step": 0, "mean": torch.zeros_like(gradient), "square": torch.zeros_like(gradient)}
    for side, size in zip(("row", "column"), gradient.shape, strict=False):
        if gradient.ndim == 2 and 1 < size <= MAX_SIDE:
            state[f"{side}_covariance"] = gradient.new_zeros(size, size)
            state[f"{side}_axes"] = torch.eye(size, dtype=gradient.dtype, device=gradient.device)
    return state


def _find_axes(state: dict[str, Any]) -> None:
    """Turns to the eigenvectors of the covariances, and takes the averages along."""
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


class Soap(torch.optim.Optimizer):
    """Its options are AdamW's. The second of `betas` is also the decay of the gradients' covariances."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.99),
        eps: float = 1e-6,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                self._move(weights, group)
        return loss

    def _move(self, weights: list[Tensor], group: dict[str, Any]) -> None:
        (momentum, decay), rate = group["betas"], float(group["lr"])
        states, axes, rotated = [self.state[weight] for weight in weights], [], []
        for weight, state in zip(weights, states, strict=True):
            gradient: Any = weight.grad if weight.ndim <= 2 else weight.grad.flatten(1)  # type: ignore[union-attr]
            state |= {} if state else _new_state(gradient)
            if state["step"] - state.get("axes_step", 0) >= max(8, min(AXES_STEPS, state["step"] / 5)):
                _find_axes(state)
            state["step"] += 1
            axes.append((state.get("row_axes"), state.get("column_axes")))
            if axes[-1][0] is not None:
                state["row_covariance"].addmm_(gradient, gradient.t(), beta=decay, alpha=1 - decay)
            if axes[-1][1] is not None:
                state["column_covariance"].addmm_(gradient.t(), gradient, beta=decay, alpha=1 - decay)
            rotated.append(_rotate(gradient, *axes[-1]))

        means, squares = ([state[name] for state in states] for name in ("mean", "square"))
        torch._foreach_lerp_(means, rotated, 1 - momentum)
        torch._foreach_lerp_(squares, torch._foreach_mul(rotated, rotated), 1 - decay)
        started = [(1 - decay ** state["step"]) ** 0.5 for state in states]  # Both averages start at zero.
        spreads = torch._foreach_sqrt(squares)
        torch._foreach_add_(spreads, [group["eps"] * each for each in started])
        if group["weight_decay"]:
            torch._foreach_mul_(weights, 1 - rate * group["weight_decay"])
        for number, direction in enumerate(torch._foreach_div(means, spreads)):
            weight, direction = weights[number], _rotate(direction, *axes[number], back=True)
            size = rate * started[number] / (1 - momentum ** states[number]["step"])
            weight.sub_(direction if weight.ndim <= 2 else direction.view(weight.shape), alpha=size)
