"""What the page may show of a game. While a person plays, nothing that their seat cannot see leaves the server."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from cleanleague.games.interface import GameBatch, Ready, SeatView
from cleanleague.games.views import observation_text
from cleanleague.networks import Network
from cleanleague.web.board import Path, find_board
from cleanleague.web.lineup import Lineup
from cleanleague.web.samples import look

MAX_LISTED_MOVES, MAX_HISTORY = 9, 500
Rows = tuple[np.ndarray, np.ndarray, np.ndarray]  # One each of the observation, the mask and the memory.


class Screen:
    """It follows one game from its start, for the person in a seat, or with None for one who watches."""

    def __init__(self, lineup: Lineup, batch: GameBatch, person: int | None) -> None:
        self._lineup, self._game, self._batch, self._person = lineup, lineup.game, batch, person
        self.is_open = self._game.shows_everything or person is None
        self._seat = person or 0
        self._board = find_board(self._game, self._seat, lineup.can_draw) if lineup.lists_moves else None
        self._view, self._kinds, self._mover, self._is_stale = SeatView(), np.zeros(0, int), -1, False
        self._last_move: Sequence[int] = ()
        self._history: list[tuple[int, str | None]] = []
        self.opinions: dict[int, Callable[[], dict[str, Any]]] = {}  # By side. They are worked out only if shown.

    def follow(self, ready: Ready) -> None:
        view, mover = look(self._game, self._batch, ready, self._seat), int(ready.seat[0]) if len(ready.seat) else -1
        self._is_stale = not view or view.observation is None
        if self._board and view and view.observation is not None:
            before, self._kinds = self._kinds, self._board.read(view.observation, mover, self._kinds)
            if len(before) and len(changed := np.flatnonzero(before != self._kinds)):
                self._last_move = self._board.path(before, self._kinds, self._mover) or changed.tolist()
        is_blank = not view or (self._is_stale and not (view.text or view.cards))  # Then the last one stays on screen.
        self._view, self._mover = view if view and not is_blank else self._view, mover

    def moves(self, seat: int, actions: Sequence[int]) -> list[tuple[int, str, Path]]:
        names = self._batch.seat_view(0, seat).action_names or {}
        named = [(action, names.get(action, str(action))) for action in actions]
        board, at = self._board, (self._batch, self._kinds, seat)
        return [(action, *board.move(*at, action, name)) if board else (action, name, ()) for action, name in named]

    def note_move(self, seat: int, action: int) -> None:
        """Before it is played. Even the number of hidden moves in a row may be a secret."""
        if self.is_open or self._game.shows_moves or seat == self._person:
            self._history.append((seat, self.moves(seat, [action])[0][1]))
        elif self._history[-1:] != [(seat, None)]:
            self._history.append((seat, None))

    def contents(self) -> dict[str, Any]:
        game, view, cards = self._game, self._view, self._view.cards
        if cards and self._person is None:
            views = (self._batch.seat_view(0, seat).cards or cards for seat in range(game.seating.count))
            cards = {**cards, "hands": [each["hands"][seat] for seat, each in enumerate(views)]}
        # The picture of a game that can be copied holds only its board or its text.
        is_drawn = self.is_open and self._lineup.can_draw and game.why_no_search and not cards
        has_numbers = view.observation is not None and self._lineup.lists_moves and not cards
        return {
            "text": view.text if self._person is not None or game.shows_everything or not is_drawn else "",
            "numbers": observation_text(view.observation) if has_numbers else "",
            "board": self._board and {**self._board.layout(), "kinds": self._kinds.tolist(), "last": self._last_move},
            "is_stale": self._is_stale,
            "cards": cards,
            "picture": self._picture() if is_drawn else None,
            "history": self._history[-MAX_HISTORY:],
            "opinions": [self.opinions[side]() for side in sorted(self.opinions)] if self.is_open else [],
        }

    def _picture(self) -> str:
        Image.fromarray(self._batch.render(0)).save(content := io.BytesIO(), "png", compress_level=1)
        return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"

    @torch.inference_mode()
    def opinion(
        self, name: str, network: Network, seat: int, seen: Rows, names: Mapping[int, str], chosen: int | None
    ) -> dict[str, Any]:
        """A checkpoint's value and likeliest moves."""
        (obs, mask, memory), scale = seen, self._lineup.checkpoints[name].reward_scale
        obs = network.game_adapter.with_seats(obs, seat) if network.game_adapter else obs
        rows = network.with_moves(torch.tensor(obs), torch.tensor(mask))
        inputs = network.recall(rows, torch.tensor(memory[:, : network.memory_size]))[0]
        value, moves = float(network.value_in_game_units(inputs)[0]) / (scale or 1), []
        if names:
            chances = network.action_log_probs(inputs, torch.tensor(mask))[0].exp().tolist()
            likeliest = sorted(names, key=lambda action: (action != chosen, -chances[action]))
            moves = [(action, names[action], chances[action]) for action in sorted(likeliest[:MAX_LISTED_MOVES])]
        return {"player": name, "value": value, "is_scaled": not scale, "moves": moves, "chosen": chosen}
