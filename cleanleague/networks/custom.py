"""The user's own network, named as `--agent module:Class`."""

import inspect

import torch
from torch import Tensor, nn

from cleanleague.games.interface import Game
from cleanleague.networks.flat import FlatNetwork
from cleanleague.util.errors import UserError, require
from cleanleague.util.user_code import import_named


class CustomNetwork(FlatNetwork):
    """`Class(observation_shape, num_logits)` is a torch module that maps observations to logits and values."""

    def __init__(self, game: Game, agent: str) -> None:
        super().__init__(game)
        self.agent, self.config = agent, {}
        kind, shape, num_logits = import_named(agent), game.observation_space.shape, sum(self.part_sizes)
        try:
            inspect.signature(kind).bind(shape, num_logits)
        except TypeError:
            raise UserError(
                f"{agent} must take two arguments: the observation's shape and the number of logits."
            ) from None
        self.module = kind(shape, num_logits)
        is_module = isinstance(self.module, nn.Module) and list(self.module.parameters())
        require(is_module, f"{agent} must be a torch.nn.Module with weights.")
        self.eval()  # PPO needs the same input to give the same output, so dropout and batch statistics are off.
        with torch.no_grad():
            answer = self.module(torch.zeros(3, *shape))
        shapes = [tuple(getattr(each, "shape", ())) for each in answer] if isinstance(answer, tuple | list) else None
        require(
            shapes in ([(3, num_logits), (3,)], [(3, num_logits), (3, 1)]),
            f"The forward() of {agent} must return logits of [batch, {num_logits}] and values of [batch].",
        )

    def initialise(self) -> None:
        """The module's own constructor has drawn its weights."""

    def logits_and_values(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        logits, values = self.module(obs.float())
        return logits.T.contiguous(), values.reshape(-1)
