"""`dense.py`'s kernels as steps of autograd, each of which replaces dozens of calls into torch."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cleanleague.networks import dense, softmax
from cleanleague.networks.tiles import padded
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


def _array(tensor: Tensor) -> np.ndarray:
    """Of one layout, since numba would compile again for each other."""
    return np.ascontiguousarray(tensor.numpy())


def _flat_rows(inputs: Tensor) -> np.ndarray:
    array = _array(inputs)
    return array.reshape(len(array), -1)


def _require_width(inputs: np.ndarray, width: int) -> None:
    if inputs.shape[1] != width:
        raise RuntimeError(f"The network takes {width} inputs, and was given {inputs.shape[1]}.")


@functools.cache
def _layout(shapes: tuple[tuple[int, ...], ...]) -> tuple[np.ndarray, list[slice], slice]:
    """The widths, where each parameter lies, and the outputs' columns. The kernels themselves check no shape."""
    widths = [shapes[0][-1], *(shape[0] for shape in shapes[::2])]
    if list(shapes) != [shape for a, b in itertools.pairwise(widths) for shape in ((b, a), (b,))]:
        raise RuntimeError(f"These weights and biases do not make a stack of layers: {shapes}")
    ends, first = itertools.accumulate(map(math.prod, shapes), initial=0), sum(map(padded, widths[1:-1]))
    return np.array(widths), list(itertools.starmap(slice, itertools.pairwise(ends))), slice(first, first + widths[-1])


class Layers:
    """A copy of each layer's weight and bias, and one pass through them."""

    def __init__(self, parameters: Sequence[np.ndarray]) -> None:
        self._shapes = tuple([each.shape for each in parameters])
        self._widths, self._places, self._outputs = _layout(self._shapes)
        self._parameters = np.concatenate(parameters, None, dtype=np.float32)

    def packed(self) -> np.ndarray:
        found: np.ndarray = dense.pack(self._parameters, self._widths)
        return found

    def outputs(self, inputs: np.ndarray) -> np.ndarray:
        """From [sample, input] to [sample, output]."""
        _require_width(inputs, self._shapes[0][1])
        found: np.ndarray = dense.outputs(self._parameters, self._widths, inputs)
        return found

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        """`outputs`, keeping what `backward` needs."""
        _require_width(inputs, self._shapes[0][1])
        self._inputs, self._units = inputs, dense.forward(self._parameters, self._widths, inputs)
        outputs: np.ndarray = self._units[:, self._outputs]
        return outputs

    def backward(self, of_samples: np.ndarray, rows: np.ndarray) -> list[Tensor]:
        """The parameters' gradients, from that of [output, sample]. `rows` has each sample's row of the inputs."""
        of_outputs = softmax.sum_by_row(of_samples, rows, len(self._inputs))
        found = dense.backward(self._parameters, self._widths, self._inputs, self._units, of_outputs)
        return [
            torch.from_numpy(found[at].reshape(shape)) for at, shape in zip(self._places, self._shapes, strict=True)
        ]


def affine(inputs: Tensor, matrix: Tensor) -> Tensor:
    """`matrix` has a row for each output, with its offset last. No gradient passes through."""
    rows = _flat_rows(inputs)
    _require_width(rows, matrix.shape[1] - 1)
    return torch.from_numpy(dense.affine(rows, _array(matrix)))


def without_gradient(inputs: Tensor, *parameters: Tensor) -> np.ndarray:
    """Takes what `TanhLayers` does, and gives [sample, output]."""
    return Layers([each.numpy() for each in parameters]).outputs(_flat_rows(inputs))


def in_torch(inputs: Tensor, *parameters: Tensor) -> Tensor:
    """What `TanhLayers` computes."""
    for weight, bias in zip(parameters[:-2:2], parameters[1::2], strict=False):
        inputs = torch.nn.functional.linear(inputs, weight, bias).tanh()
    return torch.addmm(parameters[-1][:, None], parameters[-2], inputs.T)


def _with_graph(
    outputs: Sequence[Tensor], parameters: Sequence[Tensor], gradients: Sequence[Tensor]
) -> list[Tensor | None]:
    """For `create_graph`, as in a gradient penalty. A kernel's gradients could not be differentiated again."""
    live = [index for index, each in enumerate(outputs) if each.requires_grad]
    trained = [each for each in parameters if each.requires_grad]
    found = torch.autograd.grad([outputs[n] for n in live], trained, [gradients[n] for n in live], create_graph=True)
    by_weight = dict(zip(trained, found, strict=True))
    return [by_weight.pop(each, None) for each in parameters]  # A weight that two layers share counts once.


class TanhLayers(torch.autograd.Function):
    """Takes inputs as [sample, input], then each layer's weight and bias. Gives [output, sample]."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, *parameters: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, *parameters)
        ctx.layers = Layers([each.numpy() for each in parameters])
        return torch.from_numpy(ctx.layers.forward(_flat_rows(inputs)).T.copy())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, *parameters = ctx.saved_tensors  # Reading them makes torch check that none has been changed.
        if torch.is_grad_enabled():
            return None, *_with_graph([in_torch(inputs, *parameters)], parameters, [gradient])
        return None, *ctx.layers.backward(_array(gradient), np.arange(len(inputs)))


class Evaluation(torch.autograd.Function):
    """All of `evaluate`. `rows` has each sample's row of `inputs`. The actor's parameters come first."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, rows: np.ndarray, mask: Tensor, actions: Tensor, *parameters: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.save_for_backward(inputs, mask, actions, *parameters)
        seen, picks, arrays = _flat_rows(inputs), _array(actions), [each.numpy() for each in parameters]
        ctx.actor, ctx.critic, ctx.rows = Layers(arrays[: len(arrays) // 2]), Layers(arrays[len(arrays) // 2 :]), rows
        chances, logs = softmax.probabilities(ctx.actor.forward(seen), rows, _array(mask))
        picked, entropies = softmax.picked_and_entropies(chances, logs, picks)
        ctx.softmax = chances, logs, picks, entropies.copy()
        return tuple(map(torch.from_numpy, (picked, entropies, ctx.critic.forward(seen)[:, 0][rows])))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs, mask, actions, *parameters = ctx.saved_tensors
        if torch.is_grad_enabled():
            seen, flags, half = inputs.flatten(1)[ctx.rows], mask.T.float(), len(parameters) // 2
            logs = softmax.in_torch(in_torch(seen, *parameters[:half]), flags)
            picked, values = logs.gather(0, actions[None].long())[0], in_torch(seen, *parameters[half:])[0]
            found = _with_graph([picked, -(logs.exp() * logs).sum(0), values], parameters, gradients)
            return None, None, None, None, *found
        of_picked, of_entropies, of_values = map(_array, gradients)
        of_critic = ctx.critic.backward(of_values[None], ctx.rows)  # First, while its units are in the cache.
        of_actor = ctx.actor.backward(softmax.backward(of_picked, of_entropies, *ctx.softmax), ctx.rows)
        return None, None, None, None, *of_actor, *of_critic
