"""The one interface to every game: a batch hands out the seats that must act now, and takes their actions back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from cleanleague.util.errors import UserError, require, unknown_name


class Seat(NamedTuple):
    """Who plays one side: a bot, which runs inside the game, or else the caller."""

    bot: str | None = None
    action_repeat: int = 1
    classic: bool = False  # Masks and waiting exactly as in the game's original environment, where ours differ.
    adviser: str | None = None  # A bot that watches the caller play, for `advice`.


class Match(NamedTuple):
    """One game to play. Its players, by seat, are fixed from start to result."""

    players: tuple[str, str]
    seed: int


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


class Failure(NamedTuple):
    """A game that will have no result. Its place is idle, and fit to be started again."""

    game: int
    report: str  # The traceback or other cause. Empty if it only went down with another game.


class GameBatch(ABC):
    """Many games at once. Each is idle until `start`, and again once it has a result or has failed."""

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

    def advice(self) -> np.ndarray:
        """For each row of the last `recv`, the legal action that its seat's adviser would take. Ask once, then `send`.

        Rows without an adviser hold anything.
        """
        raise UserError("This game's bots give no advice, so they cannot be cloned. Add advice() to its batch.")

    def take_failures(self) -> list[Failure]:
        """The games dropped since this was last asked. A batch that raises instead is rebuilt, and loses them all."""
        return []

    def close(self) -> None:  # noqa: B027  (Most games hold nothing to release.)
        """Release whatever the games hold."""


@dataclass(frozen=True)
class Bot:
    random: bool  # Whether it can play one position in two ways.
    timed: bool = False  # Whether it thinks by the wall clock, so that a busy machine weakens it.


@dataclass(frozen=True)
class GameOptions:
    """What flags can change about a game. Whatever is left empty takes the game's usual value for a rated game."""

    maps: tuple[str, ...] = ()
    partial_obs: bool = False
    reward_weight: tuple[float, ...] = ()
    max_ticks: int | None = None
    server: str | None = None


NO_OPTIONS = GameOptions()


class Game(ABC):
    """What the scripts need to know about a game."""

    name: str
    agents: tuple[str, ...] = ("mlp",)  # The networks that can play it.
    bots: Mapping[str, Bot]  # Weakest first.
    training_bots: tuple[str, ...]  # The default for --bots in the trainers.
    unrecorded_training_bots: tuple[str, ...] = ()  # If another, that of runs whose config.json does not list it.
    random: bool  # Whether the same moves can lead to different games.
    num_starts: int = 1  # A game's seed, modulo this, picks its map.
    slow: bool = False  # Whether a game takes so long that ratings should use few of them, on every core.
    games_a_job: int = 512  # A tournament hands its games to workers in jobs of this many,
    games_at_once: int = 256  # of which this many run side by side.
    repeatable: bool = True  # Whether a seed and the same moves always give the same game.
    win_reward: float | None = 1.0  # What a win pays without shaping. None if the reward is the score itself.
    exploit_steps: int = 1_000_000  # The default for training a best response.
    has_server: bool = False
    has_options: bool = False
    has_action_repeat: bool = True
    has_classic_mode: bool = False
    frames_per_second: int
    ticks_per_frame: int = 1
    defaults: Mapping[str, Any] = MappingProxyType({})  # Flag defaults that differ from the scripts' own.
    # What an MLP reads in place of the flat observation: a row of weights for each input, with its offset last.
    input_map: np.ndarray | None = None
    # Names that --anchors accepts, each with its bots' mu and sigma, and the one that rates a run as it trains.
    published_anchors: Mapping[str, Mapping[str, tuple[float, float]]] = MappingProxyType({})
    training_anchors: str | None = None

    def __init__(self, options: GameOptions = NO_OPTIONS) -> None:
        self.check_options(options)
        self.options = options

    def check_options(self, options: GameOptions) -> None:
        require(self.has_server or not options.server, f"{self.name} has no server. Leave out --showdown-server.")
        require(
            self.has_options or options == GameOptions(server=options.server),
            f"{self.name} has no maps, fog or other options. Leave out the flags marked microRTS, or change --env-id.",
        )

    @property
    @abstractmethod
    def observation_space(self) -> spaces.Box: ...

    @property
    @abstractmethod
    def action_space(self) -> spaces.Space[Any]: ...

    @property
    @abstractmethod
    def mask_space(self) -> spaces.Space[Any]: ...

    @property
    @abstractmethod
    def settings(self) -> Mapping[str, Any]:
        """Whatever changes results. Games under other settings are kept apart in a ledger."""

    @property
    def conditions(self) -> dict[str, Any]:
        """The options that a checkpoint notes, so that an evaluator can tell when it is rated under others."""
        return {}

    def differences(self, conditions: Mapping[str, Any]) -> list[str]:
        """In words, how a checkpoint's `conditions` differ from this game's."""
        return []

    @property
    def barred_bots(self) -> Mapping[str, str]:
        """Those that cannot play under the present options, each with the reason."""
        return {}

    @property
    def own_files(self) -> dict[str, bytes]:
        """The user's files that the options name. A run keeps copies."""
        return {}

    @property
    def tournament_bots(self) -> Sequence[str]:
        """The default for --bots in the evaluators."""
        return list(self.bots)

    def training_workers(self, cores: int) -> int:
        """The default for --num-workers in the trainers. Compiled games cost less than a message to a worker."""
        return 0

    def tournament_workers(self, cores: int) -> int:
        """The same for the evaluators."""
        return cores if self.slow and cores > 1 else 0

    def prepare(self, video: bool = False) -> None:  # noqa: B027  (Most games need nothing.)
        """Fetch and check whatever the game needs, so that a fault shows before any work starts."""

    @abstractmethod
    def make_batch(self, num_games: int, watched: bool = False) -> GameBatch:
        """A `watched` batch returns from `recv` after every frame, also when no seat has to act."""

    def read_original(self, obs: Any, mask: Any) -> tuple[np.ndarray, np.ndarray]:
        """One observation and mask of the game's original environment, as a row of ours."""
        space, mask_space = self.observation_space, self.mask_space
        obs = np.asarray(obs, space.dtype)
        mask = np.ones(mask_space.shape or (), mask_space.dtype) if mask is None else np.asarray(mask, mask_space.dtype)
        require(obs.shape == space.shape, f"predict takes one observation of shape {space.shape}, not {obs.shape}.")
        require(mask.shape == mask_space.shape, f"predict takes a mask of shape {mask_space.shape}, not {mask.shape}.")
        require(np.isfinite(obs).all(), "The observation holds NaN or infinity, so no action can be chosen.")
        return obs, mask

    @abstractmethod
    def original_action(self, action: np.ndarray, obs: Any) -> Any:
        """One of our actions in the form that the original environment takes, having shown `obs`."""

    def check_bots(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self.bots:
                raise unknown_name(f"{self.name} bot", name, self.bots)
            require(name not in self.barred_bots, f"{name} {self.barred_bots.get(name)}. Leave it out.")


def empty_rows(game: Game, count: int) -> list[np.ndarray]:
    """The arrays of a `Ready`."""
    obs, mask = (np.zeros((count, *(s.shape or ())), s.dtype) for s in (game.observation_space, game.mask_space))
    games, seats, ticks = np.zeros((3, count), np.int32)
    return [games, seats, obs, mask, np.zeros(count, np.float32), ticks, np.zeros(count, np.bool_)]


def ready_of(columns: list[np.ndarray], finished: list[Result]) -> Ready:
    return Ready._make([*columns, finished])
