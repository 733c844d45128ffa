"""A checkpoint as a player in its game's original environment."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from cleanleague.games.interface import Game
from cleanleague.networks import Network
from cleanleague.play.roster import Roster
from cleanleague.play.search import search_moves
from cleanleague.storage.checkpoints import check_playable, load_checkpoint
from cleanleague.storage.outlines import game_of
from cleanleague.util.errors import UserError, require, unknown_name

_FIRST_PLAYER = np.zeros(1, np.int64)


class _Part(NamedTuple):
    """What plays one role, or all the seats of a game without roles."""

    game: Game
    network: Network
    roster: Roster


@dataclass
class _SeatState:
    memory: np.ndarray
    steps: int = 0
    action: np.ndarray = field(default_factory=lambda: np.zeros(()))


class Policy:
    """Call `reset` before each game and `predict` at every step. It applies action repeat itself.

    One policy can play several seats of a game, if each call names its seat.
    """

    def __init__(self, path: str | os.PathLike[str], agent: str | None = None, search: int = 0) -> None:
        self._file = file = Path(path).expanduser()
        self._checkpoint = load_checkpoint(file, agent)
        self._game = game_of(self._checkpoint, file)
        self._network = check_playable(self._checkpoint, file, self._game)
        self._checkpoint = self._checkpoint.with_search(search, self._game, file)
        # Dice of its own, seeded from torch, so that torch.manual_seed makes a sampling player repeatable.
        self._dice = np.random.default_rng(int(torch.randint(2**62, ())))
        self._parts = [
            _Part(game, network, Roster(game, self._dice))
            for game, network in zip(self._game.by_role, self._network.by_role, strict=True)
        ]
        for _, network, roster in self._parts:
            roster.add("", network, self._checkpoint.action_repeat, self._checkpoint.greedy)
        self.reset()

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
            self._states[key] = _SeatState(np.zeros((1, part.network.memory_size), np.float32))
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

    def _seat_number(self, part: _Part, seat: Any) -> int:
        """0 for a network that is not told its seat."""
        adapter, names = part.network.game_adapter, part.game.seating.names
        if not (adapter and adapter.told_seat) or len(names) == 1:
            return 0
        require(seat is not None, f"This policy's play depends on its seat. Name that, as in seat={names[0]!r}.")
        if str(seat) not in names:
            raise unknown_name("seat", str(seat), names)
        return list(names).index(str(seat))

    def _inputs(self, obs: Any, mask: Any, seat: Any, needs_mask: bool) -> tuple[Network, Any, torch.Tensor]:
        seat, needs_mask = self._game.seat_in(obs, seat), needs_mask or "cell_actions" in self._network.config
        part, state, row, row_mask = self._read(obs, mask, seat, needs_mask)
        rows, adapter = torch.tensor(row[None]), part.network.game_adapter
        rows = adapter.with_seats(rows, self._seat_number(part, seat)) if adapter else rows
        network, masks = part.network, torch.tensor(row_mask[None])
        return network, network.recall(network.with_moves(rows, masks), torch.tensor(state.memory))[0], masks

    @torch.inference_mode()
    def probabilities(self, obs: Any, mask: Any = None, seat: Any = None) -> np.ndarray:
        """Of each action. A greedy checkpoint's `predict` takes the likeliest. It does not move the state on."""
        network, inputs, masks = self._inputs(obs, mask, seat, needs_mask=True)
        return network.action_log_probs(inputs, masks)[0].exp().numpy()

    @torch.inference_mode()
    def value(self, obs: Any, mask: Any = None, seat: Any = None) -> float:
        """The discounted training reward that the critic expects, in the game's units. The state stays as it is."""
        network, inputs, _ = self._inputs(obs, mask, seat, needs_mask=False)
        return float(network.value_in_game_units(inputs)[0]) / self._checkpoint.known_reward_scale(self._file)

    def predict(self, obs: Any, mask: Any = None, seat: Any = None) -> Any:
        seat, checkpoint = self._game.seat_in(obs, seat), self._checkpoint
        if checkpoint.search:
            position = self._game.position_of(obs)
            allowed = position.legal_actions() if mask is None else np.flatnonzero(mask)
            require({*allowed} >= {*position.legal_actions()}, "A search considers every legal move. Give it no mask.")
            task = [position], checkpoint.search, int(self._dice.integers(2**62))
            return search_moves(self._game, self._network, checkpoint.reward_scale, *task)[0]
        part, state, row, row_mask = self._read(obs, mask, seat)
        seats = np.array([self._seat_number(part, seat)])
        if state.steps % self._checkpoint.action_repeat == 0:
            with contextlib.nullcontext() if part.game.action_layout.is_one_pick else self._torch_dice():
                rows = np.array(row[None]), np.array(row_mask[None])
                state.action = part.roster.act(_FIRST_PLAYER, *rows, state.memory, seats)[0][0, ...]
        state.steps += 1
        return part.game.original_action(state.action, obs)

    @contextlib.contextmanager
    def _torch_dice(self) -> Iterator[None]:
        """Actions of several parts are drawn by torch, whose own stream belongs to the caller."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(self._dice.integers(2**62)))
            yield
