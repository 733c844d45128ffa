"""OpenSpiel's tensors as our observations: boards with their planes last, and the seat where a network needs it."""

import math
from typing import Any

import numpy as np
import pyspiel

from cleanleague.games.openspiel.rules import Rules
from cleanleague.games.openspiel.trial import load
from cleanleague.games.positions.batch import choices
from cleanleague.games.seating import seat_flags
from cleanleague.util.errors import UserError, require

# One network plays all seats, so any game that is in neither list has the seat added to its tensor.
# A change to them changes the observation, and so leaves that game's checkpoints unplayable.
SHOWS_SEAT = frozenset(
    {"antichess", "banqi", "battleship", "bridge_uncontested_bidding", "chess", "crazyhouse", "cursor_go", "dark_chess"}
    | {"first_sealed_auction", "gin_rummy", "go", "go_fish", "gomoku", "hive", "kriegspiel", "kuhn_poker"}
    | {"leduc_poker", "lewis_signaling", "liars_dice", "mancala", "negotiation", "nim", "phantom_go", "rbc"}
    | {"repeated_leduc_poker", "sheriff", "shogi", "trade_comm", "turn_based_simultaneous_game"}
    | {"ultimate_tic_tac_toe", "universal_poker", "xiangqi", "yacht"}
)
# The mover's pieces come first, and the rules are the same for both seats.
EGOCENTRIC = frozenset({"clobber", "havannah", "othello", "pentago", "y"})
_SAME_TENSOR = ("misere", "start_at", "zerosum")  # As the game inside them.


class View:
    def __init__(self, rules: Rules) -> None:
        game, self._rules, self._inner = rules.game, rules, rules.parameters
        while self._inner["name"] in _SAME_TENSOR:
            self._inner = self._inner["game"]
        self.kind = "information_state_tensor" if rules.type.provides_information_state_tensor else "observation_tensor"
        self._tensor_of = getattr(pyspiel.State, self.kind)
        self._source_shape = tuple(getattr(game, f"{self.kind}_shape")())
        self._planes_first = getattr(game, f"{self.kind}_layout")() == pyspiel.TensorLayout.CHW
        self.size, self.num_actions = math.prod(self._source_shape), game.num_distinct_actions()
        if self._inner["name"] == "gomoku" and self._inner.get("dims", 2) == 2:  # Its planes come flat.
            side = math.isqrt(self._source_shape[-1])
            self._source_shape = (self._source_shape[0], side, side)
        if self._inner["name"] == "hex":  # It declares columns before rows, but writes row by row.
            planes, columns, rows = self._source_shape
            self._source_shape = (planes, rows, columns)
        self.is_board = len(self._source_shape) == 3
        self._num_seats, name = rules.seating.count, self._inner["name"]
        self.adds_seat = name not in SHOWS_SEAT | EGOCENTRIC or (self._num_seats > 2 and name == "go_fish")
        self._seat_flags = seat_flags(self._num_seats)[:, : self._num_seats * self.adds_seat]
        shape = self._source_shape if self.is_board else (self.size,)
        *cells, planes = (*shape[1:], shape[0]) if self._planes_first else shape
        self._planes, self.shape = planes, (*cells, planes + self._seat_flags.shape[1])

    def tensor(self, state: Any, seat: int) -> list[float]:
        tensor: list[float] = self._tensor_of(state, seat)
        return tensor

    def arrange(self, tensors: np.ndarray, seats: Any) -> np.ndarray:
        """[row, number] as [row, ...] of our observations."""
        if self.is_board:
            tensors = tensors.reshape(-1, *self._source_shape)
            tensors = tensors.transpose(0, 2, 3, 1) if self._planes_first else tensors
        obs = np.empty((len(tensors), *self.shape), np.float32)
        obs[..., : self._planes] = tensors
        if self.adds_seat:
            flags = self._seat_flags[np.asarray(seats, np.int64)]
            obs[..., self._planes :] = flags.reshape(-1, *[1] * (len(self.shape) - 1), self._seat_flags.shape[1])
        return obs

    def read(self, obs: Any, mask: Any, seat: int | None, needs_mask: bool = True) -> tuple[np.ndarray, Any]:
        """A state, OpenSpiel's tensor or a row of ours, as a row of ours with the mask that goes with it."""
        last = self._num_seats - 1
        numbers = "0 or 1" if last == 1 else f"a number from 0 to {last}"
        require(seat in (None, *range(last + 1)), f"A seat in this OpenSpiel game is {numbers}, not {seat!r}.")
        if isinstance(obs, pyspiel.State):
            seat = self.mover(obs, seat)
            obs, mask = self.tensor(obs, seat), obs.legal_actions_mask(seat) if mask is None else mask
        require(
            mask is not None or not needs_mask,
            "A tensor does not show which actions are legal. Give state.legal_actions_mask().",
        )
        require(
            mask is None or (np.shape(mask) == (self.num_actions,) and np.isin(mask, (0, 1)).all() and np.any(mask)),
            f"The mask must hold {self.num_actions} zeros and ones, with at least one 1. "
            "Give state.legal_actions_mask(seat) of a seat that has to move.",
        )
        try:
            tensor = np.asarray(obs, np.float32)
        except (TypeError, ValueError):
            raise UserError(f"Give a pyspiel.State or its {self.kind}(), not a {type(obs).__name__}.") from None
        if tensor.shape in ((self.size,), self._source_shape):
            if self.adds_seat and seat is None:
                seat = self._seat_to_move(tensor.ravel(), mask)
            return self.arrange(tensor.reshape(1, -1), seat)[0], mask
        if self.adds_seat and tensor.ndim == 1 and tensor[self.size :].tolist() in (flags := self._seat_flags.tolist()):
            return self.read(tensor[: self.size], mask, flags.index(tensor[self.size :].tolist()), needs_mask)
        require(
            tensor.shape == self.shape and self.is_board,
            f"Give a pyspiel.State or the {self.size} numbers of its {self.kind}(), not the shape {tensor.shape}.",
        )
        return tensor, mask

    def mover(self, state: Any, seat: int | None) -> int:
        theirs, ours = state.get_game(), self._rules.game
        both = (theirs.get_type().short_name, theirs.num_distinct_actions(), theirs.num_players())
        require(
            both == (self._rules.type.short_name, self.num_actions, self._num_seats),
            f"This state is of {theirs}, but the checkpoint plays {ours}. Give a state of that game.",
        )
        movers = list(choices(state))
        require(movers, "Nobody chooses at a chance node or after the end. Give a state in which a seat has to move.")
        if seat is None:
            who = "Both" if self._num_seats == 2 else "Several"
            require(len(movers) == 1, f"{who} seats move in this state. Give seat={movers[0]} or seat={movers[-1]}.")
            return movers[0]
        require(seat in movers, f"Seat {seat} does not move in this state. Ask for seat {movers[0]}.")
        return int(seat)

    def _seat_to_move(self, tensor: np.ndarray, mask: Any) -> int:
        """Only where the rules settle it. A guess would have the network play for the wrong side."""
        name = self._inner["name"]
        if name in ("tic_tac_toe", "connect_four", "mnk", "hex") and not self._inner.get("swap"):  # A piece a move.
            start = np.array(self.tensor(load(self._inner).new_initial_state(), 0))
            return int(start @ (1 - tensor)) % 2  # At the start, only the empty cells are marked.
        if name == "breakthrough" and mask is not None:  # An action holds a direction, and each seat has three.
            return int(np.argmax(mask)) // 2 % 6 // 3
        raise UserError(
            f"This game's {self.kind}() does not show whose it is. "
            "Give the pyspiel.State, or the seat as well, as in seat=0."
        )
