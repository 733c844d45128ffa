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


class Passes:
    """All of `evaluate`, on arrays. `rows` has each sample's row of `inputs`. The actor's parameters come first."""

    def __init__(
        self, inputs: Tensor, rows: np.ndarray, mask: Tensor, actions: Tensor, parameters: Sequence[Tensor]
    ) -> None:
        self.parameters, self.tensors = parameters, (inputs, mask, actions, *parameters)
        self._inputs, self._rows, self._mask, self._actions = inputs, rows, mask, actions

    def forward(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The actions' log-probabilities, the entropies and the values."""
        seen, picks = _flat_rows(self._inputs), _array(self._actions)
        arrays, half = [each.numpy() for each in self.parameters], len(self.parameters) // 2
        self._actor, self._critic = Layers(arrays[:half]), Layers(arrays[half:])
        chances, logs = softmax.probabilities(self._actor.forward(seen), self._rows, _array(self._mask))
        picked, entropies = softmax.picked_and_entropies(chances, logs, picks)
        self._softmax = chances, logs, picks, entropies.copy()
        return picked, entropies, self._critic.forward(seen)[:, 0][self._rows]

    def backward(self, of_picked: np.ndarray, of_entropies: np.ndarray, of_values: np.ndarray) -> list[Tensor]:
        of_critic = self._critic.backward(of_values[None], self._rows)  # First, while its units are in the cache.
        return self._actor.backward(softmax.backward(of_picked, of_entropies, *self._softmax), self._rows) + of_critic

    def in_torch(self) -> tuple[Tensor, Tensor, Tensor]:
        """What `forward` computes."""
        seen, half = self._inputs.flatten(1)[self._rows], len(self.parameters) // 2
        logs = softmax.in_torch(in_torch(seen, *self.parameters[:half]), self._mask.T.float())
        picked, values = logs.gather(0, self._actions[None].long())[0], in_torch(seen, *self.parameters[half:])[0]
        return picked, -(logs.exp() * logs).sum(0), values


class Evaluation(torch.autograd.Function):
    """Takes `Passes` and then their parameters."""

    @staticmethod
    def forward(ctx: Any, passes: Passes, *parameters: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(*passes.tensors)
        ctx.passes = passes
        return tuple(map(torch.from_numpy, passes.forward()))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        _, passes = ctx.saved_tensors, ctx.passes  # Reading them makes torch check that none has been changed.
        if torch.is_grad_enabled():
            return None, *_with_graph(passes.in_torch(), passes.parameters, gradients)
        return None, *passes.backward(*map(_array, gradients))
