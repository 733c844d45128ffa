"""SOAP (Vyas et al. 2024): Adam, run along the principal axes of each weight matrix's gradients.

A packaged version would put its own layout into resume states, which must open in every later release.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

MAX_SIDE = 512  # A longer side keeps its plain axes, since finding others takes cubic time.
AXES_STEPS = (8, 32)  # Axes serve a fifth of all steps so far, within these bounds.

State = dict[str, Any]


def _sides(shape: Sequence[int]) -> dict[str, int]:
    """Those that get axes of their own."""
    sides = dict(zip(("row", "column"), shape, strict=True)) if len(shape) == 2 else {}
    return {side: size for side, size in sides.items() if 1 < size <= MAX_SIDE}


def _new_state(weight: Tensor) -> State:
    shape = weight.flatten(1).shape if weight.ndim > 1 else weight.shape
    state: State = {"step": 0, "mean": weight.new_zeros(shape), "square": weight.new_zeros(shape)}
    for side, size in _sides(shape).items():
        state[f"{side}_covariance"] = weight.new_zeros(size, size)
        state[f"{side}_axes"] = torch.eye(size, dtype=weight.dtype, device=weight.device)
    return state


def _rotate(matrices: Tensor, left: Tensor | None, right: Tensor | None) -> None:
    """In place."""
    if left is not None and right is not None:
        torch.bmm(torch.bmm(left, matrices), right, out=matrices)
    elif left is not None:
        matrices.copy_(torch.bmm(left, matrices))
    elif right is not None:
        matrices.copy_(torch.bmm(matrices, right))


class _Stack:
    """The matrices of one shape. Each weight's state becomes a view of these stacks, so that one call serves all."""

    def __init__(self, states: list[State], work: Tensor, mean: Tensor, square: Tensor) -> None:
        self.work, self.mean, self.square, self.sides = work, mean, square, _sides(work.shape[1:])
        self.stacked = {"mean": mean, "square": square}
        for name in (f"{side}_{kind}" for side in self.sides for kind in ("covariance", "axes")):
            self.stacked[name] = torch.stack([state[name] for state in states])
        for name, stack in self.stacked.items():
            for state, own in zip(states, stack, strict=True):
                state[name] = own.copy_(state[name])
        rows, columns = (self.stacked.get(f"{side}_axes") for side in ("row", "column"))
        self.there = None if rows is None else rows.mT, columns
        self.back = rows, None if columns is None else columns.mT
        factors = {"row": (work, work.mT), "column": (work.mT, work)} if self.sides else {}
        self.covariances = [(self.stacked[f"{side}_covariance"], *factors[side]) for side in self.sides]

    def find_axes(self) -> None:
        """Turns to the eigenvectors of the covariances, and takes the averages along."""
        turns = {}
        for side in self.sides:
            # In float32 it can fail to converge. A NaN is left for the check of the losses to report.
            new = torch.linalg.eigh(self.stacked[f"{side}_covariance"].nan_to_num(0, 0, 0).double())[1]
            axes = self.stacked[f"{side}_axes"]
            turns[side] = axes.mT @ new.to(axes.dtype)
            axes.copy_(new)
        rows, columns = turns["row"].mT if "row" in turns else None, turns.get("column")
        _rotate(self.mean, rows, columns)
        _rotate(self.square, *(None if turn is None else turn * turn for turn in (rows, columns)))


class _Joined:
    """Weights that step together. Their averages lie end to end, and so does the room for their gradients."""

    def __init__(self, weights: list[Tensor], states: list[State]) -> None:
        by_shape = defaultdict(list)
        for weight, state in zip(weights, states, strict=True):
            by_shape[state["mean"].shape].append((weight, state))
        joined = weights[0].new_zeros(3, sum(weight.numel() for weight in weights))
        self.work, self.mean, self.square = joined
        self.weights, self.works, self.stacks = list[Tensor](), list[Tensor](), list[_Stack]()
        for shape, members in by_shape.items():
            own, joined = joined.tensor_split([len(members) * shape.numel()], 1)
            stack = _Stack([state for _, state in members], *(each.view(len(members), *shape) for each in own))
            self.stacks.append(stack)
            self.weights += [weight for weight, _ in members]
            self.works += [work.view(weight.shape) for work, (weight, _) in zip(stack.work, members, strict=True)]
        self.states, self.means = states, [state["mean"] for state in states]

    def find_due_axes(self) -> None:
        step = self.states[0]["step"]
        if step - self.states[0].get("axes_step", 0) >= min(max(AXES_STEPS[0], step / 5), AXES_STEPS[1]):
            for stack in self.stacks:
                stack.find_axes()
            for state in self.states:
                state["axes_step"] = step


class Soap(torch.optim.Optimizer):
    """Its options are AdamW's. The second of `betas` is also the decay of the gradients' covariances."""

    _steps_find_axes = True

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.99),
        eps: float = 1e-6,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})

    def find_axes(self) -> None:
        """Finds those that are due, which makes a GPU wait. Once this has been called, `step` no longer does it."""
        self._steps_find_axes = False
        for group in self.param_groups:
            for joined in self._in_step([each for each in group["params"] if self.state.get(each)]):
                joined.find_due_axes()

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        loss = closure and torch.enable_grad()(closure)()
        for group in self.param_groups:
            for joined in self._in_step([each for each in group["params"] if each.grad is not None]):
                self._move(joined, group)
        return loss

    def _in_step(self, weights: list[Tensor]) -> list[_Joined]:
        """A weight that has gone without a gradient lags behind the others."""
        alike = defaultdict(list)
        for weight in weights:
            state = self.state[weight] = self.state[weight] or _new_state(weight)
            alike[state["step"], weight.dtype, weight.device].append(weight)
        return [self._join(own, [self.state[weight] for weight in own]) for own in alike.values()]

    def _join(self, weights: list[Tensor], states: list[State]) -> _Joined:
        """It is kept until the states are cleared or loaded. A copy of an optimizer has only torch's own attributes."""
        kept, key = vars(self).setdefault("_joined", {}), id(weights[0])
        if key not in kept or [*map(id, kept[key].means)] != [id(state["mean"]) for state in states]:
            kept[key] = _Joined(weights, states)
        joined: _Joined = kept[key]
        joined.states = states  # Loading may put the same tensors into new dicts.
        return joined

    def _move(self, joined: _Joined, group: dict[str, Any]) -> None:
        (momentum, decay), rate, step = group["betas"], float(group["lr"]), joined.states[0]["step"]
        if self._steps_find_axes:
            joined.find_due_axes()
        for state in joined.states:
            state["step"] = step + 1

        torch._foreach_copy_(joined.works, [weight.grad for weight in joined.weights])  # type: ignore[misc]
        for stack in joined.stacks:
            for covariance, left, right in stack.covariances:
                covariance.baddbmm_(left, right, beta=decay, alpha=1 - decay)
            _rotate(stack.work, *stack.there)
        joined.mean.lerp_(joined.work, 1 - momentum)
        joined.square.lerp_(joined.work.square_(), 1 - decay)
        started = (1 - decay ** (step + 1)) ** 0.5  # Both averages start at zero.
        torch.div(joined.mean, joined.square.sqrt().add_(group["eps"] * started), out=joined.work)
        for stack in joined.stacks:
            _rotate(stack.work, *stack.back)
        if group["weight_decay"]:
            torch._foreach_mul_(joined.weights, 1 - rate * group["weight_decay"])
        torch._foreach_add_(joined.weights, joined.works, alpha=-rate * started / (1 - momentum ** (step + 1)))
