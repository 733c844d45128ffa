"""The scripts' `Agent` in a faster form: on a CPU its layers and its softmax are compiled."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from cleanleague.games.interface import Game
from cleanleague.networks import compiled, kernels
from cleanleague.networks.adapter import adapter_settings, unnormalised
from cleanleague.networks.base import check_hidden_sizes
from cleanleague.networks.inputs import AdapterSettings, MappedInputs
from cleanleague.networks.repeats import kinds_of, may_repeat
from cleanleague.networks.transfer import download, upload
from cleanleague.util.errors import require, warn

LARGE_BATCH = 8192  # Enough for a small game's observations to repeat.
LEAST_COMPILED_ROWS, MOST_COMPILED_WIDTH = 16, 256  # Outside these, torch is as fast.
MOST_COMPILED_INPUTS = 1 << 20  # In one call, since they are copied.
_REPLACEABLE = frozenset({"inputs", "logits", "value", "logits_and_values"})
_GLOBAL_HOOKS = [
    hooks for name, hooks in vars(nn.modules.module).items() if re.fullmatch("_global_.*ward.*hooks", name)
]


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
        """A module finds its attributes slowly, so those of a plain layer are read from where it keeps them."""
        found = []
        for layer in self._modules.values():
            if isinstance(layer, nn.Linear):
                own: Any = layer._parameters
                found += (
                    [own["weight"], own["bias"]] if "weight" in own and "bias" in own else [layer.weight, layer.bias]
                )
        return found

    def is_worth_compiling(self, inputs: Tensor) -> bool:
        return self._is_small and inputs.shape[0] >= LEAST_COMPILED_ROWS and not inputs.requires_grad

    def forward(self, obs: Tensor) -> Tensor:
        tensors = self.tensors
        units = obs.flatten(1).to(tensors[0].dtype)
        if compiled.takes(units) and self.is_worth_compiling(units):
            if not torch.is_grad_enabled():
                return torch.from_numpy(compiled.without_gradient(units, *tensors).T.copy())
            outputs: Tensor = compiled.TanhLayers.apply(units, *tensors)
            return outputs
        return compiled.in_torch(units, *tensors)

    def is_unedited(self) -> bool:
        """Whether reading its weights, in place of calling it, passes over nothing."""
        hooks = self._forward_hooks or self._forward_pre_hooks or self._backward_hooks or self._backward_pre_hooks
        return not (hooks or "forward" in vars(self))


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

    def mapped(self, obs: Tensor, input_map: Tensor) -> Tensor:
        is_plain = compiled.takes(obs) and input_map.dtype == obs.dtype and not input_map.requires_grad
        if is_plain and self.actor.is_worth_compiling(obs):
            return compiled.affine(obs, input_map)
        return super().mapped(obs, input_map)

    def logits(self, obs: Tensor) -> Tensor:
        return self._once_each(self.actor, obs)

    def value(self, obs: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not (tensors := self._compiled_tensors(obs)):
            return self._once_each(self.critic, obs).squeeze(0)
        inputs, rows = self._distinct_inputs(obs)
        return torch.from_numpy(compiled.without_gradient(inputs, *tensors[len(tensors) // 2 :])[:, 0][rows])

    def values_in_parts(self, obs: Tensor, memory: Tensor, max_rows: int) -> Tensor:
        """The compiled critic keeps only a few rows' units, and finds more equal rows in a larger part."""
        is_compiled = not torch.is_grad_enabled() and self._compiled_tensors(obs)
        max_rows = max(max_rows, MOST_COMPILED_INPUTS // self.widths[0]) if is_compiled else max_rows
        return super().values_in_parts(obs, memory, max_rows)

    def evaluate(self, obs: Tensor, mask: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if not (passes := self.passes(obs, mask, actions)):
            return super().evaluate(obs, mask, actions)
        found: tuple[Tensor, Tensor, Tensor] = compiled.Evaluation.apply(passes, *passes.parameters)
        return found

    def passes(self, obs: Tensor, mask: Tensor, actions: Tensor) -> compiled.Passes | None:
        """`evaluate` in compiled code, if that can take these rows. The compiled loss calls this in its place."""
        tensors = self._compiled_tensors(obs) if self.one_part else []
        shape = (obs.shape[0], *tensors[len(tensors) // 2 - 1].shape) if tensors else None  # By the actor's last bias.
        if not shape == mask.shape == (*actions.shape, self.widths[-1]):
            return None
        return compiled.Passes(*self._distinct_inputs(obs), mask, actions, tensors)

    def _compiled_tensors(self, obs: Tensor) -> list[Tensor]:
        """The actor's and the critic's, if compiled code can take these rows and would pass over no edit or hook."""
        if compiled.is_watched() or type(self) is not MLP or not _REPLACEABLE.isdisjoint(vars(self)):
            return []
        actor, critic = self.actor, self.critic
        are_plain = type(actor) is type(critic) is _TanhStack and actor.is_unedited() and critic.is_unedited()
        if not are_plain or any(_GLOBAL_HOOKS) or _methods() != _OWN_METHODS or not actor.is_worth_compiling(obs):
            return []
        of_actor, of_critic = actor.tensors, critic.tensors
        fits = len(of_actor) == len(of_critic) and of_critic[-1].shape == (1,) and compiled.takes(of_actor[0])
        is_plain = obs.is_cpu and (obs.dtype is torch.float32 or not obs.is_floating_point())
        return of_actor + of_critic if fits and is_plain else []

    def _distinct_inputs(self, obs: Tensor) -> tuple[Tensor, np.ndarray]:
        """The inputs for each different observation, and each sample's row among them."""
        rows = obs.numpy()
        if may_repeat(rows, LARGE_BATCH) and (kinds := kinds_of(rows, len(rows))):
            return self.inputs(torch.from_numpy(rows.take(kinds[0], 0).astype(np.float32, copy=False))), kinds[1]
        return self.inputs(obs), np.arange(len(rows))

    def _once_each(self, stack: _TanhStack, obs: Tensor) -> Tensor:
        """The stack's outputs. Where a large batch has few different rows, only those are computed."""
        kinds = None
        if not compiled.is_watched() and len(obs) >= LARGE_BATCH and obs.is_cpu and not obs.requires_grad:
            kinds = kinds_of(obs.numpy(), len(obs) // 8)
        outputs: Tensor = stack(self.inputs(obs[torch.from_numpy(kinds[0])] if kinds else obs))
        return outputs.gather(1, torch.from_numpy(kinds[1]).expand(len(outputs), -1)) if kinds else outputs

    def _keeps_its_widths(self) -> bool:
        return [bias.shape[0] for bias in self.actor.tensors[1::2]] == self.widths[1:]

    @torch.no_grad()
    def matches_kernel(self) -> bool:
        """Whether `kernels.act_with_mlps` computes what this network does, which an edit to either may have ended."""
        if not self._keeps_its_widths():
            return False
        rng, count = np.random.default_rng(0), 16
        obs, mask = rng.normal(size=(count, self.widths[0])).astype("f4"), np.ones((count, self.widths[-1]), np.int8)
        actions, logprobs, widths = np.zeros(count, np.int64), np.zeros(count, np.float32), [[*self.widths, 0]] * 2
        numbers = np.repeat([0, 1], [count - 2, 2])  # A player with few rows takes another path.
        players = (np.stack([self.packed_actor()] * 2), np.array(widths), np.zeros(2, np.bool_), numbers)
        kernels.act_with_mlps(*players, obs, mask, rng.random(count), actions, logprobs, None)
        with unnormalised(self.game_adapter):  # The kernel is given normalised inputs.
            (logits,) = download([self.logits(*upload([obs], self.device)).float()])
        expected = torch.from_numpy(logits).log_softmax(0).numpy()[actions, np.arange(count)]
        # Weights that are not finite have a message of their own.
        return not (np.abs(logprobs - expected) > 1e-4 * (1 + np.abs(logits).max())).any()

    @torch.no_grad()
    def packed_actor(self) -> np.ndarray:
        """The actor in one array, for `kernels.act_with_mlps`."""
        require(self._keeps_its_widths(), "A layer of the compiled mlp has changed its size. Use --hidden-sizes.")
        input_map = self.input_map
        arrays = download([*self.actor.tensors, *([] if input_map is None else [input_map])])
        if input_map is not None:  # It is linear, so the first layer can take it in.
            joined = arrays[0] @ arrays.pop()
            arrays[:2] = joined[:, :-1], joined[:, -1] + arrays[1]
        return compiled.Layers(arrays).packed()


def _methods() -> tuple[object, ...]:
    return _TanhStack.forward, MLP.inputs, MLP.logits, MLP.value, MLP.logits_and_values


_OWN_METHODS = _methods()  # A script may patch the class.
