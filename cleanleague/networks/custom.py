"""The user's own network: an edited `Agent`, or any class that is named as `--agent module:Class`."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cleanleague.games.interface import Game
from cleanleague.networks.adapter import adapter_settings
from cleanleague.networks.base import check_hidden_sizes
from cleanleague.networks.inputs import AdapterSettings, MappedInputs
from cleanleague.util.errors import UserError, require, warn
from cleanleague.util.user_code import import_named


def takes_hidden_sizes(kind: Any) -> bool:
    return "hidden_sizes" in inspect.signature(kind).parameters


def build_module(kind: Any, shape: tuple[int, ...], num_logits: int, hidden_sizes: Sequence[int] | None) -> nn.Module:
    named = {"hidden_sizes": tuple(hidden_sizes)} if hidden_sizes is not None and takes_hidden_sizes(kind) else {}
    try:
        inspect.signature(kind).bind(shape, num_logits, **named)
    except TypeError:
        raise UserError(
            f"{kind.__name__} must take two arguments, the observation's shape and the number of logits. "
            "It may also take hidden_sizes."
        ) from None
    check_hidden_sizes(named.get("hidden_sizes", ()), 1, num_logits)
    module = kind(shape, num_logits, **named)
    is_module = isinstance(module, nn.Module) and list(module.parameters())
    require(is_module, f"{kind.__name__} must be a torch.nn.Module with weights.")
    built: nn.Module = module
    return built.eval()  # Only an update runs in training mode.


class CustomNetwork(MappedInputs):
    """Wraps a torch module that maps observations to logits, values, and whatever else the script's loss wants."""

    def __init__(
        self,
        game: Game,
        agent: str,
        hidden_sizes: Sequence[int] | None = None,
        mapped_inputs: int | None = None,
        adapter: AdapterSettings = None,
    ) -> None:
        super().__init__(game, mapped_inputs, adapter)
        self.agent, num_logits = agent, sum(self.part_sizes)
        self.config |= {} if hidden_sizes is None else {"hidden_sizes": list(hidden_sizes)}
        self.module = build_module(import_named(agent), self.input_shape, num_logits, hidden_sizes)
        self.eval()
        with torch.no_grad():
            answer = self.module(torch.zeros(3, *self.input_shape))
        shapes = [tuple(getattr(each, "shape", ())) for each in answer] if isinstance(answer, tuple | list) else []
        require(
            shapes[:2] in ([(3, num_logits), (3,)], [(3, num_logits), (3, 1)]),
            f"The forward() of {agent} must return logits of [batch, {num_logits}] and values of [batch].",
        )

    def initialise(self) -> None:
        """The module's own constructor has drawn its weights."""

    def forward(self, obs: Tensor) -> tuple[Tensor, ...]:
        """All that the module returns for these observations, once they are scaled."""
        return tuple(self.module(self.inputs(obs).float().contiguous()))

    def logits_and_values(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        logits, values, *_ = self(obs)
        return logits.T.contiguous(), values.reshape(-1)


_warn_once = functools.cache(warn)


@torch.no_grad()
def adapter_for_module(game: Game, agent: str, hidden_sizes: Sequence[int] | None) -> AdapterSettings:
    """As much of an adapter as the user's class can take. It may have been written for the game's very rows."""
    adapter = adapter_settings(game)
    if not adapter or not adapter["normalise"]:
        return adapter
    with torch.random.fork_rng(devices=[]):
        try:
            network = CustomNetwork(game, agent, hidden_sizes, None, adapter)
        except Exception:  # If the seat is not the cause, it comes again.
            adapter["told_seat"] = False
            network = CustomNetwork(game, agent, hidden_sizes, None, adapter)
            _warn_once(
                f"{agent} takes no input beyond the game's own, so it is not told its seat, which its view may not "
                "show. Size its layers by the shape that it is given."
            )
        if getattr(network.module, "raw_observations", False):
            return adapter | {"normalise": False}
        try:  # It may look its inputs up, or take their logarithm.
            takes_any = bool(network.module(torch.full((3, *network.input_shape), -3.5))[0].isfinite().all())
        except (RuntimeError, IndexError, ValueError, AssertionError):
            takes_any = False
    return adapter | {"normalise": takes_any}
