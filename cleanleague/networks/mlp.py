"""The scripts' `Agent` in a faster form: on a CPU its layers and its softmax are compiled."""

import itertools
import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from cleanleague.games.interface import Game
from cleanleague.networks import compiled, kernels
from cleanleague.networks.adapter import adapter_settings, unnormalised
from cleanleague.networks.base import check_hidden_sizes
from cleanleague.networks.inputs import AdapterSettings, MappedInputs
from cleanleague.networks.repeats import first_equal
from cleanleague.networks.transfer import download, upload
from cleanleague.util.errors import require, warn

LARGE_BATCH = 8192
LEAST_COMPILED_ROWS, MOST_COMPILED_WIDTH = 16, 256  # Outside these, torch is as fast.


class _TanhStack(nn.ModuleList):
    """Tanh layers and a linear one. It gives [output, sample]."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__(nn.Linear(inputs, outputs) for inputs, outputs in itertools.pairwise(widths))
        self._is_small = max(widths) <= MOST_COMPILED_WIDTH

    @property
    def layers(self) -> list[nn.Linear]:
        return [layer for layer in self if isinstance(layer, nn.Linear)]

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for layer in self.layers for tensor in (layer.weight, layer.bias)]

    def compiles(self, inputs: Tensor) -> bool:
        is_worth_it = compiled.takes(inputs) and self._is_small and inputs.shape[0] >= LEAST_COMPILED_ROWS
        return is_worth_it and not inputs.requires_grad

    def forward(self, obs: Tensor) -> Tensor:
        tensors = self.tensors
        units = obs.flatten(1).to(tensors[0].dtype)
        if self.compiles(units):
            if not torch.is_grad_enabled():
                return compiled.without_gradient(units, *tensors).T.contiguous()
            outputs: Tensor = compiled.TanhLayers.apply(units, *tensors)
            return outputs
        for weight, bias in zip(tensors[:-2:2], tensors[1::2], strict=False):
            units = nn.functional.linear(units, weight, bias).tanh()
        return torch.addmm(tensors[-1][:, None], tensors[-2], units.T)


class MLP(MappedInputs):
    """CleanRL's network: a separate actor and critic of tanh layers. Both read the game's `input_map`, if any."""

    agent = "mlp"
    _has_warned = False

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

    def train(self, mode: bool = True) -> Self:
        """Every update starts here. The stacks read their layers' weights, and never call the layers."""
        for layer in (
            (layer for stack in self.children() if type(stack) is _TanhStack for layer in stack) if mode else ()
        ):
            require(
                isinstance(layer, nn.Linear) and "weight" not in vars(layer),
                "A layer of the compiled mlp was added or wrapped, and would be passed over. Edit the script's Agent.",
            )
            if (layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks) and not self._has_warned:
                self._has_warned = True
                warn("Hooks on the compiled mlp's layers never run. Register them in the script's Agent.")
        return super().train(mode)

    def initialise(self) -> None:
        for stack, last_gain in ((self.actor, 0.01), (self.critic, 1.0)):
            for layer in stack.layers:
                nn.init.orthogonal_(layer.weight, last_gain if layer is stack[-1] else math.sqrt(2))
                nn.init.zeros_(layer.bias)

    def mapped(self, rows: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
        if self.actor.compiles(rows) and not weights.requires_grad:
            return compiled.without_gradient(rows, weights, offsets)
        return super().mapped(rows, weights, offsets)

    def logits(self, obs: Tensor) -> Tensor:
        return self._once_each(self.actor, obs)

    def value(self, obs: Tensor) -> Tensor:
        return self._once_each(self.critic, obs).squeeze(0)

    def evaluate(self, obs: Tensor, mask: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if not (
            not compiled.is_watched() and obs.is_cpu and self.one_part and len(obs) < LARGE_BATCH and self._is_untouched
        ):
            return super().evaluate(obs, mask, actions)
        inputs, actor = self.inputs(obs).flatten(1), self.actor.tensors
        fits = mask.shape == (*actions.shape, self.widths[-1]) == (len(obs), len(actor[-1]))
        if not (fits and self.actor.compiles(inputs) and actor[0].dtype == inputs.dtype):
            return super().evaluate(obs, mask, actions)
        found: tuple[Tensor, Tensor, Tensor] = compiled.Evaluation.apply(
            inputs, mask, actions, *actor, *self.critic.tensors
        )
        return found

    @property
    def _is_untouched(self) -> bool:
        """Whether no subclass, replaced method or hook would be passed over by computing everything in one step."""
        stacks = (self.actor, self.critic)
        return (
            type(self) is MLP
            and not {"logits", "value", "logits_and_values"} & vars(self).keys()
            and all(type(each) is _TanhStack and len(each) == len(self.widths) - 1 for each in stacks)
            and not any(each._forward_hooks or each._forward_pre_hooks or each._backward_hooks for each in stacks)
        )

    def _once_each(self, stack: _TanhStack, obs: Tensor) -> Tensor:
        """The stack's outputs. Where a large batch has few different rows, only those are computed."""
        firsts = None
        if not compiled.is_watched() and len(obs) >= LARGE_BATCH and obs.is_cpu and not obs.requires_grad:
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
        actions, logprobs, widths = np.zeros(count, np.int64), np.zeros(count, np.float32), [[*self.widths, 0]] * 2
        numbers = np.repeat([0, 1], [count - 3, 3])  # A player with few rows takes another path.
        players = (np.stack([self.packed_actor()] * 2), np.array(widths), np.zeros(2, np.bool_), numbers)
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
        tensors = self.actor.tensors
        if self.input_map is not None:  # It is linear, so the first layer can take it in.
            joined = tensors[0] @ self.input_map
            tensors[:2] = joined[:, :-1], joined[:, -1] + tensors[1]
        arrays = download(tensors)
        *hidden, (last_weight, last_bias) = zip(arrays[::2], arrays[1::2], strict=True)
        parts = []
        for weight, bias in hidden:
            parts += [bias, weight.T.ravel(), np.zeros(-weight.shape[1] % 4 * len(bias), np.float32)]
        return np.concatenate([*parts, np.column_stack([last_weight, last_bias]).ravel()])
