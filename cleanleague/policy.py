"""A checkpoint as a player in its game's original environment."""

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cleanleague.games.interface import Game
from cleanleague.networks import Network
from cleanleague.networks.seats import SeatTeller
from cleanleague.storage.checkpoints import check_playable, load_checkpoint
from cleanleague.storage.outlines import game_of
from cleanleague.util.errors import UserError, require, unknown_name, warn


class _Part(NamedTuple):
    """What plays one role, or all the seats of a game without roles."""

    game: Game
    network: Network
    seats: SeatTeller


@dataclass
class _SeatState:
    memory: Tensor
    steps: int = 0
    action: np.ndarray = field(default_factory=lambda: np.zeros(()))


class Policy:
    """Call `reset` before each game and `predict` at every step. It applies action repeat itself.

    One policy can play several seats of a game, if each call names its seat.
    """

    def __init__(self, path: str | os.PathLike[str], agent: str | None = None) -> None:
        file = Path(path).expanduser()
        self._checkpoint = load_checkpoint(file, agent)
        self._game = game_of(self._checkpoint, file)
        self._network = check_playable(self._checkpoint, file, self._game)
        self._parts = [
            _Part(game, network, SeatTeller(network, game.seating.names))
            for game, network in zip(self._game.by_role, self._network.by_role, strict=True)
        ]
        # Dice of its own, seeded from torch, so that torch.manual_seed makes a sampling player repeatable.
        self._dice = np.random.default_rng(int(torch.randint(2**62, ())))
        self._has_warned_of_scale = False
        self.reset()

    def reset(self) -> None:
        self._states: dict[tuple[int, str | None], _SeatState] = {}

    def _part(self, obs: Any, mask: Any, seat: Any) -> _Part:
        """Without a seat, it is the only role whose space the observation fits."""
        if len(self._parts) == 1:
            return self._parts[0]
        names, fitting = self._game.seating.names, []
        if seat is not None and str(seat) not in names:
            raise unknown_name("seat", str(seat), names)
        for part in self._parts:
            if str(seat) in part.game.seating.names:
                return part
            with contextlib.suppress(UserError):
                part.game.read_original(obs, mask)
                fitting.append(part)
        require(fitting, "The observation or the mask fits none of the game's roles. Give them as the game does.")
        require(len(fitting) == 1, f"This observation does not show its role. Name its seat, as in seat={names[0]!r}.")
        return fitting[0]

    def _state(self, part: _Part, seat: Any) -> _SeatState:
        """A call that names no seat goes on from the only seat that has played."""
        number = self._parts.index(part)
        played = [state for (own, _), state in self._states.items() if own == number and state.steps]
        if seat is None and len(played) == 1:
            return played[0]
        key = (number, None if seat is None else str(seat))
        return self._states.setdefault(key, _SeatState(torch.zeros(1, part.network.memory_size)))

    def _read(
        self, obs: Any, mask: Any, seat: Any, needs_mask: bool = True
    ) -> tuple[_Part, _SeatState, Tensor, Tensor]:
        """Who plays, from which state, and a batch of one row with its mask."""
        part = self._part(obs, mask, seat)
        state, (row, row_mask) = self._state(part, seat), part.game.read_view(obs, mask, seat, needs_mask)
        require(
            part.network.plays_original or np.shape(obs) == row.shape,
            f"{self._checkpoint.agent} needs facts that the original environment hides. "
            "Give it rows of cleanleague's own batch, or train with --agent gridnet --classic.",
        )
        row = part.seats.tell(row, row_mask, state.memory, seat)
        return part, state, torch.tensor(row[None]), torch.tensor(row_mask[None])

    @torch.inference_mode()
    def probabilities(self, obs: Any, mask: Any = None, seat: Any = None) -> np.ndarray:
        """Of each action. A greedy checkpoint's `predict` takes the likeliest. It does not move the state on."""
        (game, network, _), state, rows, masks = self._read(obs, mask, seat)
        require(not game.action_layout.num_continuous, "Continuous actions have no list of probabilities. Use predict.")
        return network.action_log_probs(network.recall(rows, state.memory)[0], masks)[0].exp().numpy()

    @torch.inference_mode()
    def value(self, obs: Any, mask: Any = None, seat: Any = None) -> float:
        """The discounted training reward that the critic expects, in the game's units. The state stays as it is."""
        if not (self._checkpoint.reward_scale or self._has_warned_of_scale):
            self._has_warned_of_scale = True
            warn("This checkpoint does not record its --reward-scale, so its values are still multiplied by that.")
        (_, network, _), state, rows, _ = self._read(obs, mask, seat, needs_mask=False)
        value = network.value_in_game_units(network.recall(rows, state.memory)[0])[0]
        return float(value) / (self._checkpoint.reward_scale or 1.0)

    def predict(self, obs: Any, mask: Any = None, seat: Any = None) -> Any:
        (game, network, _), state, rows, masks = self._read(obs, mask, seat)
        if state.steps % self._checkpoint.action_repeat == 0:
            with torch.inference_mode(), torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(int(self._dice.integers(2**62)))
                inputs, state.memory = network.recall(rows, state.memory)
                state.action = network.act(inputs, masks, self._checkpoint.greedy)[0][0].numpy()
        state.steps += 1
        return game.original_action(state.action, obs)
