"""Optimisers for small networks, where torch's checks and marks for the profiler take longer than the step."""

import functools
import inspect
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from cleanleague.networks.gradients import as_arrays, gradients_of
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
def _move(
    weight: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    steps: np.ndarray,
    gradient: np.ndarray,
    options: np.ndarray,
) -> None:
    learning_rate, momentum, decay, epsilon = options
    steps[0] += 1
    size, started = np.float32(learning_rate / (1 - momentum ** steps[0])), np.float32((1 - decay ** steps[0]) ** -0.5)
    for index in range(len(weight)):
        mean[index] += np.float32(1 - momentum) * (gradient[index] - mean[index])
        square[index] = np.float32(decay) * square[index] + np.float32(1 - decay) * gradient[index] * gradient[index]
    for index in range(len(weight)):
        weight[index] -= size * mean[index] / (np.sqrt(square[index]) * started + np.float32(epsilon))


class Adam(QuickOptimizer, torch.optim.Adam):
    """Its options and its state are torch's. So is its step, but for a small network's usual one, which is compiled."""

    def step(self, closure: Any = None) -> Any:
        group, *others = self.param_groups
        is_scaled = "found_inf" in vars(self)  # By torch's GradScaler.
        if not (closure or others or is_scaled or any(map(group.get, _RARE_OPTIONS))) and (
            views := self._views(group["params"])
        ):
            gradients = as_arrays(gradients_of(group["params"]))
            if [*map(len, gradients)] == [len(own[0]) for own in views]:
                options = np.array([float(each) for each in (group["lr"], *group["betas"], group["eps"])])
                for own, gradient in zip(views, gradients, strict=True):
                    _move(*own, gradient, options)
                torch.autograd.graph.increment_version(group["params"])
                return None
        # torch may have wrapped its own class's step too, and the hooks would then run twice.
        return inspect.unwrap(torch.optim.Adam.step, stop=lambda step: not hasattr(step, "hooked"))(self, closure)

    def _views(self, weights: list[torch.Tensor]) -> list[list[np.ndarray]]:
        """Of each weight and its state, once torch has made that. They are kept while their memory stays in use."""
        states = self.state.values()  # Looking each weight up would take as long as the step.
        if [*map(id, self.state)] != [*map(id, weights)] or not all(states):
            return []
        tensors = [(weight, *_adam_state(state)) for weight, state in zip(weights, states, strict=True)]
        addresses = [*map(torch.Tensor.data_ptr, itertools.chain(*tensors))]
        kept_for, views = vars(self).get("_kept", (None, []))  # A copy of an optimizer has only torch's own attributes.
        if addresses != kept_for:
            views = [as_arrays([each.detach() for each in own]) for own in tensors]
            fits = all(own and len(own[0]) == len(own[1]) == len(own[2]) for own in views)
            views = views if fits and sum(each.numel() for each in weights) <= MOST_COMPILED_WEIGHTS else []
            self._kept = addresses, views
        return views
