"""Optimisers for small networks, where torch's checks and marks for the profiler take longer than the step."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from cleanleague.networks.addresses import addresses_of, numbers_at
from cleanleague.networks.gradients import gradients_of
from cleanleague.util.jit import jit

MOST_COMPILED_WEIGHTS = 200_000  # Beyond that, torch's threads may be faster.
_RARE_OPTIONS = ("weight_decay", "amsgrad", "maximize", "capturable", "differentiable")
_adam_state = operator.itemgetter("exp_avg", "exp_avg_sq", "step")


class QuickOptimizer(torch.optim.Optimizer):
    @staticmethod
    def profile_hook_step(func: Callable[..., Any]) -> Callable[..., Any]:
        """torch wraps each class's `step` in this. Its own wrapper is kept for when there is a hook or a profiler."""
        watched = torch.optim.Optimizer.profile_hook_step(func)

        @functools.wraps(func)
        def step(self: QuickOptimizer, *args: Any, **kwargs: Any) -> Any:
            has_hooks = self._optimizer_step_pre_hooks or self._optimizer_step_post_hooks
            has_hooks = has_hooks or _global_optimizer_pre_hooks or _global_optimizer_post_hooks
            return (watched if has_hooks or torch.autograd._profiler_enabled() else func)(self, *args, **kwargs)

        return step

    def zero_grad(self, set_to_none: bool = True) -> None:
        if set_to_none:
            for group in self.param_groups:
                for weight in group["params"]:
                    weight.grad = None
        else:
            super().zero_grad(set_to_none)


@jit(error_model="numpy")
def _move(tensors: np.ndarray, gradients: np.ndarray, options: tuple[float, ...]) -> bool:
    """`tensors` has the addresses of each weight and its state. It does nothing unless all the sizes fit."""
    if len(tensors) != len(gradients):
        return False
    for own, (_, size) in zip(tensors, gradients):  # noqa: B905 - numba's zip has no `strict`.
        if not (own[0, 1] == own[1, 1] == own[2, 1] == size and own[3, 1] == 1):
            return False
    learning_rate, momentum, decay, epsilon = options
    for number, own in enumerate(tensors):
        weight, mean, square, steps = numbers_at(own[0]), numbers_at(own[1]), numbers_at(own[2]), numbers_at(own[3])
        gradient, steps[0] = numbers_at(gradients[number]), steps[0] + 1
        rate = np.float32(learning_rate / (1 - momentum ** steps[0]))
        started = np.float32((1 - decay ** steps[0]) ** -0.5)
        for index in range(len(weight)):
            mean[index] += np.float32(1 - momentum) * (gradient[index] - mean[index])
            square[index] = (
                np.float32(decay) * square[index] + np.float32(1 - decay) * gradient[index] * gradient[index]
            )
        for index in range(len(weight)):
            weight[index] -= rate * mean[index] / (np.sqrt(square[index]) * started + np.float32(epsilon))
    return True


class Adam(QuickOptimizer, torch.optim.Adam):
    """Its options and its state are torch's. So is its step, but for a small network's usual one, which is compiled."""

    def step(self, closure: Any = None) -> Any:
        group, *others = self.param_groups
        is_scaled = "found_inf" in vars(self)  # By torch's GradScaler.
        is_usual = not (closure or others or is_scaled or any(map(group.get, _RARE_OPTIONS)))
        if is_usual and len(tensors := self._addresses(group["params"])):
            options = tuple(map(float, (group["lr"], *group["betas"], group["eps"])))
            if _move(tensors, addresses_of(gradients_of(group["params"])), options):
                torch.autograd.graph.increment_version(group["params"])
                return None
        # torch may have wrapped its own class's step too, and the hooks would then run twice.
        return inspect.unwrap(torch.optim.Adam.step, stop=lambda step: not hasattr(step, "hooked"))(self, closure)

    def _addresses(self, weights: list[torch.Tensor]) -> np.ndarray:
        """Of each weight and its state, once torch has made that. They are kept while their memory stays in use."""
        states = self.state.values()  # Looking each weight up would take as long as the step.
        if [*map(id, self.state)] != [*map(id, weights)] or not all(states):
            return np.zeros(0)
        tensors = [
            each for weight, state in zip(weights, states, strict=True) for each in (weight, *_adam_state(state))
        ]
        starts = [*map(torch.Tensor.data_ptr, tensors)]
        if starts != vars(self).get("_starts"):  # A copy of an optimizer has only torch's own attributes.
            is_small = sum(each.numel() for each in weights) <= MOST_COMPILED_WEIGHTS
            kept = [each.detach() for each in tensors if is_small]
            self._table, self._kept, self._starts = addresses_of(kept).reshape(-1, 4, 2), kept, starts
        return self._table
