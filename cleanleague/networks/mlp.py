"""The scripts' `Agent` in a faster form: samples are columns, and on a CPU the tanh is compiled."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from cleanleague.games.interface import Game
from cleanleague.networks import kernels
from cleanleague.networks.adapter import adapter_settings, unnormalised
from cleanleague.networks.base import check_hidden_sizes
from cleanleague.networks.inputs import AdapterSettings, MappedInputs
from cleanleague.networks.repeats import first_equal
from cleanleague.networks.transfer import download, upload

LARGE_BATCH = 8192


class _TanhLayer(torch.autograd.Function):
    """tanh(weight @ inputs + bias) on a CPU, where torch's own tanh costs twice the matrix product."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        outputs = weight @ inputs
        kernels.add_bias_and_tanh(outputs.numpy(), bias.detach().numpy())
        ctx.save_for_backward(inputs, weight, outputs)
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        inputs, weight, outputs = ctx.saved_tensors
        gradient = torch.ops.aten.tanh_backward(gradient, outputs)
        return weight.T @ gradient if ctx.needs_input_grad[0] else None, gradient @ inputs.T, gradient.sum(1)


class _TanhStack(nn.ModuleList):
    """Tanh layers and a linear one. Samples are columns."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__(nn.Linear(inputs, outputs) for inputs, outputs in itertools.pairwise(widths))

    @property
    def layers(self) -> list[nn.Linear]:
        return [layer for layer in self if isinstance(layer, nn.Linear)]

    def forward(self, obs: Tensor) -> Tensor:
        *hidden, last = self.layers
        units = obs.flatten(1).to(last.weight.dtype).T
        plain = not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"))
        for layer in hidden:
            if plain and units.is_cpu and units.dtype == torch.float32:
                units = _TanhLayer.apply(units, layer.weight, layer.bias)
            else:
                units = torch.addmm(layer.bias[:, None], layer.weight, units).tanh()
        return torch.addmm(last.bias[:, None], last.weight, units)


class MLP(MappedInputs):
    """CleanRL's network: a separate actor and critic of tanh layers. Both read the game's `input_map`, if any."""

    agent = "mlp"

    def __init__(
        self, game: Game, hidden_sizes: Sequence[int], mapped_inputs: int | None = None, adapter: AdapterSettings = None
    ) -> None:
        super().__init__(game, mapped_inputs, adapter)
        self.config = {"hidden_sizes": list(hidden_sizes), **self.config}
        self.widths = [math.prod(self.row_shape), *hidden_sizes, sum(self.part_sizes)]
        trunk = [math.prod(self.input_shape), *hidden_sizes]
        check_hidden_sizes(hidden_sizes, trunk[0], self.widths[-1])
        self.actor = _TanhStack([*trunk, self.widths[-1]])
        self.critic = _TanhStack([*trunk, 1])

    @classmethod
    def for_training(cls, game: Game, hidden_sizes: Sequence[int]) -> Self:
        if game.input_map is None:
            return super().for_training(game, hidden_sizes)
        adapter = adapter_settings(game) if cls.takes_adapter() else None
        network = cls(game, hidden_sizes, len(game.input_map), **({"adapter": adapter} if adapter else {}))
        network.take_input_map(game)
        return network

    def initialise(self) -> None:
        for stack, last_gain in ((self.actor, 0.01), (self.critic, 1.0)):
            for layer in stack.layers:
                nn.init.orthogonal_(layer.weight, last_gain if layer is stack[-1] else math.sqrt(2))
                nn.init.zeros_(layer.bias)

    def logits(self, obs: Tensor) -> Tensor:
        return self._once_each(self.actor, obs)

    def value(self, obs: Tensor) -> Tensor:
        return self._once_each(self.critic, obs).squeeze(0)

    def _once_each(self, stack: _TanhStack, obs: Tensor) -> Tensor:
        """The stack's outputs. Where a large batch has few different rows, only those are computed."""
        firsts = None
        if not torch.compiler.is_compiling() and len(obs) >= LARGE_BATCH and obs.is_cpu and not obs.requires_grad:
            firsts = first_equal(obs.numpy(), len(obs) // 8)
        if firsts is None:
            outputs: Tensor = stack(self.inputs(obs))
            return outputs
        is_first = firsts == np.arange(len(obs))
        outputs = stack(self.inputs(obs[torch.from_numpy(is_first.nonzero()[0])]))
        return outputs.gather(1, torch.from_numpy(is_first.cumsum()[firsts] - 1).expand(len(outputs), -1))

    @torch.no_grad()
    def matches_kernel(self) -> bool:
        """Whether `kernels.act_with_mlps` computes what this network does, which an edit to either may have ended."""
        rng, count = np.random.default_rng(0), 16
        obs, mask = rng.normal(size=(count, self.widths[0])).astype("f4"), np.ones((count, self.widths[-1]), np.int8)
        actions, logprobs, widths = np.zeros(count, np.int64), np.zeros(count, np.float32), [[*self.widths, 0]]
        players = (self.packed_actor()[None], np.array(widths), np.zeros(1, np.bool_), np.zeros(count, np.int64))
        kernels.act_with_mlps(*players, obs, mask, rng.random(count), actions, logprobs)
        with unnormalised(self.game_adapter):  # The kernel is given normalised inputs.
            (logits,) = download([self.logits(*upload([obs], self.device)).float()])
        expected = torch.from_numpy(logits).log_softmax(0).numpy()[actions, np.arange(count)]
        # Weights that are not finite have a message of their own.
        return not (np.abs(logprobs - expected) > 1e-4 * (1 + np.abs(logits).max())).any()

    @torch.no_grad()
    def packed_actor(self) -> np.ndarray:
        """The actor in one array, for `kernels.act_with_mlps`.

        A hidden layer is its bias, then a row for each input, with zero rows up to a multiple of four. The last
        layer is a row for each action, with its bias at the end.
        """
        tensors: list[Tensor] = [tensor for layer in self.actor.layers for tensor in (layer.weight, layer.bias)]
        if self.input_map is not None:  # It is linear, so the first layer can take it in.
            joined = tensors[0] @ self.input_map
            tensors[:2] = joined[:, :-1], joined[:, -1] + tensors[1]
        arrays = download(tensors)
        *hidden, (last_weight, last_bias) = zip(arrays[::2], arrays[1::2], strict=True)
        parts = []
        for weight, bias in hidden:
            parts += [bias, weight.T.ravel(), np.zeros(-weight.shape[1] % 4 * len(bias), np.float32)]
        return np.concatenate([*parts, np.column_stack([last_weight, last_bias]).ravel()])
