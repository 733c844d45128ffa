"""A checkpoint as a player in its game's original environment."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cleanleague.checkpoints import check_playable, load_checkpoint
from cleanleague.errors import require
from cleanleague.games import load_game
from cleanleague.roster import Roster


class Policy:
    """Call `reset` before each game and `predict` at every step. It applies action repeat itself."""

    def __init__(self, path: str | os.PathLike[str], agent: str | None = None) -> None:
        file = Path(path).expanduser()
        self._checkpoint = load_checkpoint(file, agent)
        self._game = load_game(self._checkpoint.game)
        check_playable(self._checkpoint, file, self._game)
        # Seeded from torch, so that torch.manual_seed makes a sampling player repeatable.
        self._roster = Roster(self._game, np.random.default_rng(int(torch.randint(2**62, ()))))
        self._roster.add_checkpoint("player", self._checkpoint)
        self._players = np.array([self._roster.number("player")])
        self._action = np.zeros(())
        self._steps = 0

    def reset(self) -> None:
        self._steps = 0

    def predict(self, obs: Any, mask: Any = None) -> Any:
        space, mask_space = self._game.observation_space, self._game.mask_space
        obs = np.asarray(obs, space.dtype)
        mask = np.ones(mask_space.shape or (), mask_space.dtype) if mask is None else np.asarray(mask, mask_space.dtype)
        require(obs.shape == space.shape, f"predict takes one observation of shape {space.shape}, not {obs.shape}.")
        require(mask.shape == mask_space.shape, f"predict takes a mask of shape {mask_space.shape}, not {mask.shape}.")
        require(np.isfinite(obs).all(), "The observation holds NaN or infinity, so no action can be chosen.")
        if self._steps % self._checkpoint.action_repeat == 0:
            self._action = self._roster.act(self._players, obs[None], mask[None])[0][0]
        self._steps += 1
        return self._game.original_action(self._action)
