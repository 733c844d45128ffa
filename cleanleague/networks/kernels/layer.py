"""`FusedSequential`, the layer through which a script's `Agent` calls the compiled kernels."""

import functools
import itertools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cleanleague.networks.kernels import dense
from cleanleague.util.jit import jit

_MIX = np.uint64(0x9E3779B97F4A7C15)
LEAST_ROWS, MOST_WIDTH = 16, 256  # Outside these, torch is as fast.
MANY_ROWS = 8192  # Enough for a small game's observations to repeat.


@jit
def find_equal_rows(words: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each kind, and each row's place among those. Both are empty if there are over `most` kinds.

    In a game as small as Leduc poker, a network need only see one row in fifty.
    """
    slots, factors = np.full(4 << int(np.log2(most)), -1, np.int32), np.cumprod(np.full(words.shape[1], _MIX))
    firsts, kinds, count = np.empty(most, np.int64), np.empty(len(words), np.int64), 0
    for row in range(len(words)):
        code = np.uint64(0)
        for column in range(words.shape[1]):
            code += np.uint64(words[row, column]) * factors[column]
        slot = np.int64((code ^ code >> np.uint64(32)) * _MIX >> np.uint64(32)) & len(slots) - 1
        while slots[slot] >= 0:
            other, differs = firsts[slots[slot]], False
            for column in range(words.shape[1]):
                differs |= words[row, column] != words[other, column]
            if not differs:
                break
            slot = slot + 1 & len(slots) - 1
        if slots[slot] < 0:
            if count == most:
                return firsts[:0], kinds[:0]
            slots[slot], firsts[count], count = count, row, count + 1
        kinds[row] = slots[slot]
    return firsts[:count], kinds


@functools.cache
def _layout(shapes: tuple[tuple[int, ...], ...]) -> tuple[np.ndarray, list[slice]] | None:
    """The layers' widths, and where each weight lies when all are end to end. None if the kernels do not suit them."""
    widths = [shapes[0][-1], *(shape[0] for shape in shapes[::2])]
    if max(widths) > MOST_WIDTH or [*shapes] != [own for a, b in itertools.pairwise(widths) for own in ((b, a), (b,))]:
        return None
    ends = itertools.accumulate(map(math.prod, shapes), initial=0)
    return np.array(widths), [*itertools.starmap(slice, itertools.pairwise(ends))]


def _forward(widths: np.ndarray, inputs: Tensor, *weights: Tensor) -> tuple[Tensor, tuple[Any, ...]]:
    """The outputs, and what the backward kernel needs."""
    joined = np.concatenate([each.numpy() for each in weights], None)
    *units, outputs = dense.forward(joined, widths, np.ascontiguousarray(inputs.numpy()))
    return torch.from_numpy(outputs), (joined, widths, tuple(units))


class _TanhLayers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layers: nn.Sequential, layout: Any, inputs: Tensor, *weights: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, *weights)
        ctx.layers, ctx.places = layers, layout[1]
        outputs, ctx.arrays = _forward(layout[0], inputs, *weights)
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, *weights = ctx.saved_tensors  # Reading them makes torch check that none has been changed.
        if torch.is_grad_enabled():  # As for a gradient penalty. The kernel's result has no gradient of its own.
            trained = [*dict.fromkeys(each for each in weights if each.requires_grad)]
            outputs = nn.Sequential.forward(ctx.layers, inputs)
            found = dict(zip(trained, torch.autograd.grad(outputs, trained, gradient, create_graph=True), strict=True))
            return *[None] * 3, *(found.pop(each, None) for each in weights)
        joined = dense.backward(*ctx.arrays, np.ascontiguousarray(gradient.numpy()))
        parts = zip(ctx.places, weights, strict=True)
        return *[None] * 3, *(torch.from_numpy(joined[place].reshape(weight.shape)) for place, weight in parts)


class FusedSequential(nn.Sequential):
    """An `nn.Sequential` that runs as one compiled call on a CPU, if it holds `nn.Linear` and `nn.Tanh` in turn.

    It runs any other layers, and any layer with a hook, exactly as torch does.
    """

    def forward(self, input: Tensor) -> Tensor:
        weights = self._weights() if _suits_kernel(input) else []
        layout = weights and _layout(tuple([each.shape for each in weights]))
        if not layout or layout[0][0] != input.shape[1]:
            return super().forward(input)
        run = functools.partial(_TanhLayers.apply, self, layout)
        if input.shape[0] >= MANY_ROWS:
            rows = np.ascontiguousarray(input.numpy())
            firsts, kinds = map(torch.from_numpy, find_equal_rows(rows.view(np.uint32), len(rows) // 4))
            if len(firsts):
                outputs = run(input[firsts], *weights).T.contiguous()
                return outputs.gather(1, kinds.expand(len(outputs), -1)).T
        return run(input, *weights) if torch.is_grad_enabled() else _forward(layout[0], input, *weights)[0]

    def _weights(self) -> list[Tensor]:
        """Each layer's weight and bias, or nothing if the kernels do not know these layers."""
        layers: list[Any] = [*self._modules.values()]
        known = [nn.Linear, nn.Tanh] * (len(layers) // 2) + [nn.Linear]
        if [*map(type, layers)] != known or any(map(_is_hooked, layers)):
            return []
        weights = [layer._parameters.get(name) for layer in layers[::2] for name in ("weight", "bias")]
        return weights if all(type(each) is nn.Parameter and each.dtype is torch.float32 for each in weights) else []


def _is_hooked(layer: nn.Module) -> bool:
    own = layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks or layer._backward_pre_hooks
    return bool(own or "forward" in vars(layer))


def _suits_kernel(inputs: Tensor) -> bool:
    """Whatever traces or transforms a network sees only torch's own operations, so it must be given those."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active():
        return False
    is_plain = type(inputs) is Tensor and inputs.is_cpu and inputs.dtype is torch.float32 and not inputs.requires_grad
    is_altered = torch.is_autocast_enabled("cpu") or nn.modules.module._has_any_global_hook()
    return is_plain and inputs.ndim == 2 and inputs.shape[0] >= LEAST_ROWS and not is_altered
