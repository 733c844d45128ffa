"""The one interface to every game: a batch hands out the seats that must act now, and takes their actions back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from cleanleague.errors import unknown_name


class Seat(NamedTuple):
    """Who plays one side: a bot, which runs inside the game, or else the caller."""

    bot: str | None = None
    action_repeat: int = 1


class LastStep(NamedTuple):
    """What one seat met between its last decision and the end of the game."""

    reward: float
    ticks: int
    cut_off_obs: np.ndarray | None = None  # Set when a clock cut play short, so that its value can stand in.


class Result(NamedTuple):
    """A finished game. Outcome and score are seat 0's, and come from the rules, never from shaped reward."""

    game: int
    outcome: int  # 1, 0 or -1
    score: float
    ticks: int
    last_steps: tuple[LastStep, LastStep]


class Ready(NamedTuple):
    """One row for each seat that must act now. The arrays hold until the next `recv`."""

    game: np.ndarray  # int32
    seat: np.ndarray  # int32
    obs: np.ndarray  # As seat 0 would see it.
    mask: np.ndarray  # The legal actions.
    reward: np.ndarray  # float32, since this seat last acted
    ticks: np.ndarray  # int32, since this seat last acted
    terminal: np.ndarray  # bool: the game goes on, but a round has ended and earlier decisions no longer matter
    finished: list[Result]


class GameBatch(ABC):
    """Many games at once. Each is idle until `start`, and again once `recv` has reported its result."""

    @abstractmethod
    def start(self, game: int, seats: tuple[Seat, Seat], seed: int) -> None:
        """Begin a game, dropping any that is under way at this index."""

    @abstractmethod
    def recv(self) -> Ready:
        """Run the games on to their next decisions."""

    @abstractmethod
    def send(self, actions: np.ndarray) -> None:
        """Take one action for each row of the last `recv`."""

    @abstractmethod
    def render(self, game: int) -> np.ndarray:
        """An RGB picture of one game, drawn without a display."""

    def close(self) -> None:  # noqa: B027  (Most games hold nothing to release.)
        """Release whatever the games hold."""


@dataclass(frozen=True)
class Bot:
    random: bool  # Whether it can play one position in two ways.


class Game(ABC):
    """What the scripts need to know about a game."""

    name: str
    settings: Mapping[str, Any]  # Whatever changes results. Games under other settings are kept apart in a ledger.
    observation_space: spaces.Box
    action_space: spaces.Space[Any]
    mask_space: spaces.Space[Any]
    bots: Mapping[str, Bot]  # Weakest first.
    training_bots: tuple[str, ...]  # The default for --bots in the trainers.
    random: bool  # Whether the same moves can lead to different games.
    frames_per_second: int
    defaults: Mapping[str, Any] = MappingProxyType({})  # Flag defaults that differ from the scripts' own.

    @abstractmethod
    def make_batch(self, num_games: int, watched: bool = False) -> GameBatch:
        """A `watched` batch returns from `recv` after every frame, also when no seat has to act."""

    @abstractmethod
    def original_action(self, action: np.ndarray) -> Any:
        """One of our actions in the form that the game's original environment takes."""

    def check_bots(self, names: tuple[str, ...]) -> None:
        for name in names:
            if name not in self.bots:
                raise unknown_name(f"{self.name} bot", name, self.bots)
