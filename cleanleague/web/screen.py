"""What the page may show of a game. While a person plays, nothing that their seat cannot see leaves the server."""

import base64
import io
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from cleanleague.games.interface import RankedStep, Ready, SeatView
from cleanleague.games.views import observation_text
from cleanleague.play.roster import Roster
from cleanleague.web.lineup import Lineup

MAX_LISTED_MOVES = 9


class Decision(NamedTuple):
    """A checkpoint's choice, with one row of what it was made from."""

    player: str
    seat: int
    obs: np.ndarray
    mask: np.ndarray
    memory: np.ndarray
    action_names: Mapping[int, str] | None
    action: int | None


class Sitting(ABC):
    """A game and who sits where. play.py's `Table` plays it."""

    ready: Ready

    def __init__(
        self, lineup: Lineup, players: tuple[str | None, str], seat: int, sides: Sequence[int], roster: Roster
    ) -> None:
        """`sides` says, by seat, which of the two players holds it."""
        self.game, self.players, self.seat, self.sides, self.roster = lineup.game, players, seat, sides, roster
        self.holders = [players[side] for side in sides]
        self.batch = self.game.make_batch(1, watched=lineup.can_draw)
        self.turn = 0  # It tells a move that was chosen from a stale screen.
        self.decisions: dict[int, Decision] = {}  # The latest, by side.
        self.earlier_results = [0, 0, 0]  # The first player's wins, draws and losses before this game.
        self._lineup, self._has_person = lineup, players[0] is None

    @abstractmethod
    def move(self, action: int) -> None: ...

    @abstractmethod
    def run(self, ticks: int, keys: Collection[str]) -> None: ...

    def _persons_row(self) -> int | None:
        rows = np.flatnonzero((self.ready.seat == self.seat) & self._has_person)
        return int(rows[0]) if len(rows) else None

    def legal_actions(self) -> list[int]:
        """The person's. There are none while it is not their turn."""
        if (row := self._persons_row()) is None:
            return []
        role = next((role.game for role in self.game.roles if self.seat in role.seats), self.game)
        flags = self.ready.mask[row, : role.action_layout.num_flags]
        return list(map(int, np.flatnonzero(flags == flags.max())))  # An empty mask allows everything.

    def _result(self) -> tuple[int, float] | None:
        """The first player's outcome and score. A person among several players wins by coming first."""
        if not self.ready.finished:
            return None
        (result,), sign = self.ready.finished, 1 - 2 * (self.seat % 2)
        steps = [step for step in result.last_steps if isinstance(step, RankedStep)]
        if self._has_person and steps:
            own, best = steps[self.seat], max(step.outcome for step in steps)
            return -1 if own.outcome < best else int(best == 1), float(own.total)
        return sign * int(result.outcome), sign * float(result.score)

    @property
    def results(self) -> list[int]:
        result = self._result()
        return [count + bool(result and result[0] == 1 - place) for place, count in enumerate(self.earlier_results)]

    def screen(self) -> dict[str, Any]:
        game, is_open, row = self.game, self.game.shows_everything or not self._has_person, self._persons_row()
        view = self.batch.seat_view(0, self.seat if self._has_person else 0)
        text = view.text if self._has_person or game.controls == "keys" else ""
        if row is not None and view == SeatView():
            text = observation_text(self.ready.obs[row])
        is_drawn = is_open and self._lineup.can_draw and not view.cells
        decisions = [self.decisions[side] for side in sorted(self.decisions)] if is_open else []
        return {
            "players": self.players,
            "seat": self.seat,
            "sides": self.sides,
            "turn": self.turn,
            "results": self.results,
            "result": self._result(),
            "text": "" if is_drawn and game.controls == "list" else text,
            "cells": view.cells,
            "picture": self._picture() if is_drawn else None,
            "moves": [(action, _name(view.action_names, action)) for action in self.legal_actions()],
            "opinions": list(map(self._opinion, decisions)),
            "advice": self._advice(row, view) if row is not None and view.cells else None,
        }

    def _picture(self) -> str:
        Image.fromarray(self.batch.render(0)).save(content := io.BytesIO(), "png", compress_level=1)
        return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"

    def _advice(self, row: int, view: SeatView) -> dict[str, Any] | None:
        """What the opponent would do in the person's place, unless it would need a memory of their game."""
        name = self.players[1]
        if name not in self._lineup.checkpoints or self.roster.memory_size:
            return None
        seen = self.ready.obs[row : row + 1], self.ready.mask[row : row + 1], np.zeros((1, 0), np.float32)
        return self._opinion(Decision(name, self.seat, *seen, view.action_names, None))

    @torch.inference_mode()
    def _opinion(self, decision: Decision) -> dict[str, Any]:
        network, checkpoint = self.roster.members[decision.player].network, self._lineup.checkpoints[decision.player]
        obs = network.game_adapter.with_seats(decision.obs, decision.seat) if network.game_adapter else decision.obs
        rows = network.with_moves(torch.tensor(obs), torch.tensor(decision.mask))
        inputs = network.recall(rows, torch.tensor(decision.memory[:, : network.memory_size]))[0]
        value, moves = float(network.value_in_game_units(inputs)[0]) / (checkpoint.reward_scale or 1), []
        if self._lineup.can_play:
            chances = network.action_log_probs(inputs, torch.tensor(decision.mask))[0].exp().tolist()
            legal = np.flatnonzero(decision.mask[0]).tolist()
            likeliest = sorted(legal, key=lambda action: (action != decision.action, -chances[action]))
            moves = [(n, _name(decision.action_names, n), chances[n]) for n in sorted(likeliest[:MAX_LISTED_MOVES])]
        return {
            "player": decision.player,
            "value": value,
            "is_scaled": not checkpoint.reward_scale,
            "moves": moves,
            "chosen": decision.action,
        }


def _name(names: Mapping[int, str] | None, action: int) -> str:
    return (names or {}).get(action, str(action))
