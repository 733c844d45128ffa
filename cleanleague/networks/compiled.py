"""`dense.py`'s kernels as steps of autograd, each of which replaces dozens of calls into torch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from cleanleague.networks import dense
from cleanleague.util.errors import require


def is_watched() -> bool:
    """A tracer or an exporter sees only torch's own calls, and would leave a kernel out of its graph in silence."""
    return bool(torch.compiler.is_compiling() or torch.jit.is_tracing())


def refuse_tracing(what: str) -> None:
    require(
        not torch.jit.is_tracing(),
        f"{what} outside torch, so a traced copy would repeat the example's answers. See export.py for what works.",
    )


def takes(inputs: Tensor) -> bool:
    return not is_watched() and inputs.is_cpu and inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def _arrays(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    """Of one layout, since numba would compile again for each other."""
    return [np.ascontiguousarray(each.numpy()) for each in tensors]


def _forward(inputs: np.ndarray, parameters: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The inputs of each layer, and last the outputs."""
    if inputs.shape[1] != parameters[0].shape[1]:
        raise RuntimeError(f"The network takes {parameters[0].shape[1]} inputs, and was given {inputs.shape[1]}.")
    units = [inputs]
    for number in range(0, len(parameters), 2):
        units.append(dense.forward(units[-1], *parameters[number : number + 2], number + 2 < len(parameters)))
    return units


def _backward(gradient: np.ndarray, units: Sequence[np.ndarray], parameters: Sequence[np.ndarray]) -> list[Tensor]:
    found: list[np.ndarray] = []
    for number in reversed(range(len(units) - 1)):
        *own, gradient = dense.backward(gradient, units[number], parameters[2 * number], number == 0)
        found[:0] = own
    return [torch.from_numpy(each) for each in found]


def without_gradient(*tensors: Tensor) -> Tensor:
    """Takes what `TanhLayers` does, and gives [sample, output]."""
    inputs, *parameters = _arrays(tensors)
    return torch.from_numpy(_forward(inputs, parameters)[-1][:, : len(parameters[-1])])


class TanhLayers(torch.autograd.Function):
    """Takes inputs as [sample, input], then each layer's weight and bias. Gives [output, sample]."""

    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> Tensor:
        ctx.save_for_backward(*tensors)
        inputs, *ctx.parameters = _arrays(tensors)
        ctx.units = _forward(inputs, ctx.parameters)
        return torch.from_numpy(ctx.units[-1][:, : len(ctx.parameters[-1])].T.copy())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        assert ctx.saved_tensors  # Reading them makes torch check that none has been changed.
        return None, *_backward(dense.padded(*_arrays([gradient.T])), ctx.units, ctx.parameters)


class Evaluation(torch.autograd.Function):
    """All of `evaluate`. Takes inputs, a mask and actions, then the actor's parameters and as many of the critic's."""

    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(*tensors)
        inputs, mask, actions, *parameters = _arrays(tensors)
        actor, critic = parameters[: len(parameters) // 2], parameters[len(parameters) // 2 :]
        ctx.actor, ctx.critic = (_forward(inputs, actor), actor), (_forward(inputs, critic), critic)
        picked, entropies, *others = dense.softmax(ctx.actor[0][-1], mask, actions)
        ctx.softmax = actions, entropies.copy(), *others
        return tuple(map(torch.from_numpy, (picked, entropies, ctx.critic[0][-1][:, 0].copy())))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        assert ctx.saved_tensors
        of_picked, of_entropies, of_values = _arrays(gradients)
        of_actor = _backward(dense.softmax_backward(of_picked, of_entropies, *ctx.softmax), *ctx.actor)
        return None, None, None, *of_actor, *_backward(dense.padded(of_values.reshape(-1, 1)), *ctx.critic)
