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
from cleanleague.play.roster import Roster, fits_kernel
from cleanleague.storage.checkpoints import check_playable, load_checkpoint
from cleanleague.storage.outlines import game_of
from cleanleague.util.errors import UserError, require, unknown_name, warn

_FIRST_PLAYER = np.zeros(1, np.int64)


class _Part(NamedTuple):
    """What plays one role, or all the seats of a game without roles."""

    game: Game
    network: Network
    seats: SeatTeller
    kernel: Roster | None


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
        # Dice of its own, seeded from torch, so that torch.manual_seed makes a sampling player repeatable.
        self._dice = np.random.default_rng(int(torch.randint(2**62, ())))
        self._parts = [
            _Part(game, network, SeatTeller(network, game.seating.names), self._kernel(game, network))
            for game, network in zip(self._game.by_role, self._network.by_role, strict=True)
        ]
        self._has_warned_of_scale = False
        self.reset()

    def _kernel(self, game: Game, network: Network) -> Roster | None:
        """A small MLP acts in the compiled code that plays its games in training."""
        if not (fits_kernel(network) and game.action_layout.is_one_pick):
            return None
        roster = Roster(game, self._dice)
        roster.add("", network, self._checkpoint.action_repeat, self._checkpoint.greedy)
        return roster if roster.is_compiled("") else None

    def reset(self) -> None:
        self._states: dict[tuple[Network, str | None], _SeatState] = {}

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
        if seat is None:
            played = [state for (own, _), state in self._states.items() if own is part.network and state.steps]
            if len(played) == 1:
                return played[0]
        if (key := (part.network, None if seat is None else str(seat))) not in self._states:
            self._states[key] = _SeatState(torch.zeros(1, part.network.memory_size))
        return self._states[key]

    def _read(
        self, obs: Any, mask: Any, seat: Any, needs_mask: bool = True
    ) -> tuple[_Part, _SeatState, np.ndarray, np.ndarray]:
        """Who plays, from which state, and the row with its mask."""
        part = self._part(obs, mask, seat)
        state, (row, row_mask) = self._state(part, seat), part.game.read_view(obs, mask, seat, needs_mask)
        if not (part.network.plays_original or np.shape(obs) == row.shape):
            raise UserError(
                f"{self._checkpoint.agent} needs facts that the original environment hides. "
                "Give it rows of cleanleague's own batch, or train with --agent gridnet --classic."
            )
        return part, state, row, row_mask

    def _tensors(self, part: _Part, state: _SeatState, row: np.ndarray, mask: np.ndarray, seat: Any) -> list[Tensor]:
        return [torch.tensor(each[None]) for each in (part.seats.tell(row, mask, state.memory, seat), mask)]

    @torch.inference_mode()
    def probabilities(self, obs: Any, mask: Any = None, seat: Any = None) -> np.ndarray:
        """Of each action. A greedy checkpoint's `predict` takes the likeliest. It does not move the state on."""
        (game, network, *_), state, *_ = read = self._read(obs, mask, seat)
        rows, masks = self._tensors(*read, seat)
        require(not game.action_layout.num_continuous, "Continuous actions have no list of probabilities. Use predict.")
        return network.action_log_probs(network.recall(rows, state.memory)[0], masks)[0].exp().numpy()

    @torch.inference_mode()
    def value(self, obs: Any, mask: Any = None, seat: Any = None) -> float:
        """The discounted training reward that the critic expects, in the game's units. The state stays as it is."""
        if not (self._checkpoint.reward_scale or self._has_warned_of_scale):
            self._has_warned_of_scale = True
            warn("This checkpoint does not record its --reward-scale, so its values are still multiplied by that.")
        (_, network, *_), state, *_ = read = self._read(obs, mask, seat, needs_mask=False)
        rows = self._tensors(*read, seat)[0]
        value = network.value_in_game_units(network.recall(rows, state.memory)[0])[0]
        return float(value) / (self._checkpoint.reward_scale or 1.0)

    def predict(self, obs: Any, mask: Any = None, seat: Any = None) -> Any:
        part, state, row, row_mask = self._read(obs, mask, seat)
        number = part.seats.number(row, row_mask, state.memory, seat)
        if state.steps % self._checkpoint.action_repeat == 0:
            state.action = self._choose(part, state, row, row_mask, number)
        state.steps += 1
        return part.game.original_action(state.action, obs)

    def _choose(self, part: _Part, state: _SeatState, row: np.ndarray, mask: np.ndarray, seat: int) -> np.ndarray:
        rows, masks, network = np.array(row[None]), np.array(mask[None]), part.network
        if part.kernel:
            actions = part.kernel.act(_FIRST_PLAYER, rows, masks, None, np.array([seat]))[0]
        else:
            rows = network.game_adapter.with_seats(rows, seat) if network.game_adapter else rows
            with torch.inference_mode(), torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(int(self._dice.integers(2**62)))
                inputs, state.memory = network.recall(torch.from_numpy(rows), state.memory)
                actions = network.act(inputs, torch.from_numpy(masks), self._checkpoint.greedy)[0].numpy()
        return actions[0, ...]
