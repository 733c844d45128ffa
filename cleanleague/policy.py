"""A checkpoint as a player in its game's original environment."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cleanleague.games import load_game
from cleanleague.games.custom.outline import BatchedOutline
from cleanleague.games.interface import Game, GameOptions
from cleanleague.networks.seats import SeatTeller
from cleanleague.storage.checkpoints import Checkpoint, check_playable, load_checkpoint
from cleanleague.util.errors import UserError, require, warn
from cleanleague.util.user_code import is_user_code


def _game_of(checkpoint: Checkpoint, path: Path) -> Game:
    if not is_user_code(checkpoint.game):
        return load_game(checkpoint.game, GameOptions(partial_obs=checkpoint.partial_obs))
    from cleanleague.games.zoo.codec import Codec
    from cleanleague.games.zoo.outline import ZooOutline

    try:
        if "arrays" in checkpoint.conditions:
            return BatchedOutline(checkpoint.game, checkpoint.conditions["arrays"])
        return ZooOutline(checkpoint.game, Codec(**checkpoint.conditions["spaces"]))
    except (ValueError, LookupError, TypeError, AssertionError, RecursionError):
        raise UserError(f"{path} does not describe its game's spaces. Use another checkpoint.") from None


class Policy:
    """Call `reset` before each game and `predict` at every step. It applies action repeat itself."""

    def __init__(self, path: str | os.PathLike[str], agent: str | None = None) -> None:
        file = Path(path).expanduser()
        self._checkpoint = load_checkpoint(file, agent)
        self._game = _game_of(self._checkpoint, file)
        self._network = check_playable(self._checkpoint, file, self._game)
        self._seats = SeatTeller(self._network, self._checkpoint.conditions)
        # Dice of its own, seeded from torch, so that torch.manual_seed makes a sampling player repeatable.
        self._dice = np.random.default_rng(int(torch.randint(2**62, ())))
        self._action, self._has_warned_of_scale = np.zeros(()), False
        self.reset()

    def reset(self) -> None:
        self._steps = 0
        self._memory = torch.zeros(1, self._network.memory_size)

    def _read(self, obs: Any, mask: Any, seat: Any, needs_mask: bool = True) -> tuple[Tensor, Tensor]:
        """A batch of one row, and its mask."""
        row, row_mask = self._game.read_view(obs, mask, seat, needs_mask)
        require(
            self._network.plays_original or np.shape(obs) == row.shape,
            f"{self._checkpoint.agent} needs facts that the original environment hides. "
            "Give it rows of cleanleague's own batch, or train with --agent gridnet --classic.",
        )
        return torch.tensor(self._seats.tell(row, row_mask, self._memory, seat)[None]), torch.tensor(row_mask[None])

    @torch.inference_mode()
    def probabilities(self, obs: Any, mask: Any = None, seat: Any = None) -> np.ndarray:
        """Of each action. A greedy checkpoint's `predict` takes the likeliest. It does not move the state on."""
        rows, masks = self._read(obs, mask, seat)
        inputs = self._network.recall(rows, self._memory)[0]
        return self._network.action_log_probs(inputs, masks)[0].exp().numpy()

    @torch.inference_mode()
    def value(self, obs: Any, mask: Any = None, seat: Any = None) -> float:
        """The discounted training reward that the critic expects, in the game's units. The state stays as it is."""
        if not (self._checkpoint.reward_scale or self._has_warned_of_scale):
            self._has_warned_of_scale = True
            warn("This checkpoint does not record its --reward-scale, so its values are still multiplied by that.")
        inputs = self._network.recall(self._read(obs, mask, seat, needs_mask=False)[0], self._memory)[0]
        return float(self._network.value_in_game_units(inputs)[0]) / (self._checkpoint.reward_scale or 1.0)

    def predict(self, obs: Any, mask: Any = None, seat: Any = None) -> Any:
        rows, masks = self._read(obs, mask, seat)
        if self._steps % self._checkpoint.action_repeat == 0:
            with torch.inference_mode(), torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(int(self._dice.integers(2**62)))
                inputs, self._memory = self._network.recall(rows, self._memory)
                chosen = self._network.act(inputs, masks, self._checkpoint.greedy)
            self._action = chosen[0][0].numpy()
        self._steps += 1
        return self._game.original_action(self._action, obs)
