"""The one interface to every game: a batch hands out the seats that must act now, and takes their actions back."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from cleanleague.games.actions import ActionLayout
from cleanleague.games.seating import TWO_SEATS, Seating
from cleanleague.games.traits import Bots, Options, Scheduling, Showing, TrainingAdvice
from cleanleague.games.traits import Turn as Turn
from cleanleague.games.views import board_sentence
from cleanleague.util.errors import UserError, warn

if TYPE_CHECKING:
    from cleanleague.games.tree import Tree


class Seat(NamedTuple):
    """Who plays one seat: a bot, which runs inside the game, or else the caller."""

    bot: str | None = None
    action_repeat: int = 1
    classic: bool = False  # Masks and waiting exactly as in the game's original environment, where ours differ.
    adviser: str | None = None  # A bot that watches the caller play, for `advice`.
    alert: bool = False  # In microRTS, whether a waiting unit wakes when an enemy near it acts.
    opening: int = 0  # The game starts with this many random moves, which the caller does not see.


class Match(NamedTuple):
    """One game to play. The game's `seating` deals the seats to its two players, from start to result."""

    players: tuple[str, str]
    seed: int


class LastStep(NamedTuple):
    """What one seat met between its last decision and the end of the game."""

    reward: float
    ticks: int
    cut_off_obs: np.ndarray | None = None  # Set when a clock cut play short, so that its value can stand in.


class RankedStep(NamedTuple):
    """A `LastStep` in a game of more than two seats, where a seat's outcome does not follow from the match's."""

    reward: float
    ticks: int
    cut_off_obs: np.ndarray | None
    outcome: float  # From 1 for first place to -1 for last.
    total: float  # The seat's return.


class Result(NamedTuple):
    """A finished game. Outcome and score are the first player's, and come from the rules, never from shaped reward."""

    game: int
    outcome: int  # 1, 0 or -1
    score: float
    ticks: int
    last_steps: tuple[LastStep | RankedStep, ...]  # By seat.

    @classmethod
    def of(cls, game: int, outcome: int, ticks: int) -> Result:
        """For a game whose only reward is 1 for a win and -1 for a loss."""
        return cls(game, outcome, outcome, ticks, (LastStep(outcome, 1), LastStep(-outcome, 1)))


class Ending(NamedTuple):
    """A finished game seat by seat, for any number of seats."""

    game: int
    returns: Sequence[float]
    ticks: int
    last_steps: Sequence[LastStep] = ()  # Without them, what is left of each return is paid at the end.
    places: Sequence[float] | None = None  # Lower is better. Without them, a higher return is.

    def result(self, seating: Seating, seed: int, by_score: bool = True) -> Result:
        """Where places decide, the returns may be shaped, so they give the score only if that is asked for."""
        standing = self.returns if self.places is None else [-place for place in self.places]
        outcome = seating.outcome(standing, seed)
        score = seating.lead(self.returns, seed) / 2 if by_score or self.places is None else outcome
        steps = self.last_steps or [LastStep(each, 1) for each in self.returns]
        if seating.count == 2:
            return Result(self.game, outcome, score, self.ticks, tuple(steps))
        by_seat = zip(steps, seating.seat_outcomes(standing), self.returns, strict=True)
        ranked = (RankedStep(*step, own, total) for step, own, total in by_seat)
        return Result(self.game, outcome, score, self.ticks, tuple(ranked))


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

    @classmethod
    def of(
        cls,
        game: ArrayLike,
        seat: ArrayLike,
        obs: ArrayLike,
        finished: Sequence[Result | Ending],
        mask: ArrayLike = True,
        reward: ArrayLike = 0.0,
        ticks: ArrayLike = 1,
        terminal: ArrayLike = False,
    ) -> Ready:
        """For a game of the user's, where a single value may stand for every row."""
        return cls._make([*map(np.asarray, (game, seat, obs, mask, reward, ticks, terminal)), list(finished)])


class Failure(NamedTuple):
    """A game that will have no result. Its place is idle, and fit to be started again."""

    game: int
    report: str  # The traceback or other cause. Empty if it only went down with another game.


class SeatView(NamedTuple):
    """What a person in one seat may see. Without any of it, they are shown their observation as numbers."""

    text: str = ""
    action_names: Mapping[int, str] | None = None
    observation: np.ndarray | None = None  # With it, a board is also drawn between the seat's turns and at the end.
    cards: Mapping[str, Any] | None = None  # A poker table, as `openspiel.poker` describes it.


class GameBatch(ABC):
    """Many games at once. Each is idle until `start`, and again once it has a result or has failed."""

    @abstractmethod
    def start(self, game: int, seats: tuple[Seat, ...], seed: int) -> None:
        """Begin a game, dropping any that is under way at this index. There is a `Seat` for each of its seats."""

    @abstractmethod
    def recv(self) -> Ready:
        """Run the games on to their next decisions."""

    @abstractmethod
    def send(self, actions: np.ndarray) -> None:
        """Take one action for each row of the last `recv`."""

    def render(self, game: int) -> np.ndarray:
        """An RGB picture of one game, drawn without a display."""
        raise UserError("This game draws no pictures. Add render() to its batch, or leave out --capture-video.")

    def seat_view(self, game: int, seat: int) -> SeatView:
        """For play.py. It is asked of any seat at any time, also after the game's end."""
        return SeatView()

    def position(self, game: int) -> Any:
        """In a game that can be searched, where it stands now. Clone it before playing on."""
        raise NotImplementedError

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


class Role(NamedTuple):
    """Seats with equal spaces, which share a network.

    In a game with roles, a row holds its role's flat observation, then padding, and last its seat. Masks and actions
    are padded too.
    """

    game: Game  # As these seats alone see it.
    seats: tuple[int, ...]

    def owns(self, rows: np.ndarray) -> np.ndarray:
        owned: np.ndarray = (rows[:, -1:] == self.seats).any(1)
        return owned

    def views(self, rows: Any) -> Any:
        """An array or a tensor of this role's rows, as its own game would give them."""
        shape = self.game.observation_space.shape
        return rows[:, : math.prod(shape)].reshape(len(rows), *shape)


class Game(Options, Bots, TrainingAdvice, Scheduling, Showing, ABC):
    """A game needs its two spaces and `make_batch`. The base classes hold what else it may tell the scripts."""

    name: str
    random: bool = True  # Whether the same moves can lead to different games.
    repeatable: bool = True  # Whether a seed and the same moves always give the same game.
    rank_by: Literal["wins", "score"] = "wins"  # "score" where results come in sizes, as chips do in poker.
    seating: Seating = TWO_SEATS
    roles: Sequence[Role] = ()  # Only where the seats' spaces differ.
    num_starts: int = 1  # A game's seed, modulo this, picks its map and its split of the seats.
    frames_per_second: int = 4
    ticks_per_frame: int = 1

    @property
    @abstractmethod
    def observation_space(self) -> spaces.Box: ...

    @property
    @abstractmethod
    def action_space(self) -> spaces.Space[Any]: ...

    @property
    def action_layout(self) -> ActionLayout:
        return ActionLayout.of(self.action_space)

    @functools.cached_property
    def mask_space(self) -> spaces.Space[Any]:
        """A flag for each value of each part of an action."""
        return spaces.MultiBinary(self.action_layout.num_logits)

    @property
    def lists_actions(self) -> bool:
        """Whether a network can give the probability of every action."""
        return "mlp" in self.agents and not any(game.action_layout.num_continuous for game in self.by_role)

    @property
    def by_role(self) -> list[Game]:
        """As each role sees it. In a game without roles, that is this one."""
        return [role.game for role in self.roles] or [self]

    @property
    def has_unlike_seats(self) -> bool:
        return bool(self.roles) or self.seating.count > 2

    @property
    def guesses(self) -> list[str]:
        """What a new run says that it has assumed of a user's game, such as which axis holds a board's planes."""
        boards = [game for game in self.by_role if game.guesses_planes and len(game.original_shape) == 3]
        return [board_sentence(game.original_shape, game.planes_first) for game in boards]

    def check_rank_by(self, rank_by: str) -> None:
        if rank_by == "score" and self.has_guessed_score and not self.is_cooperative:
            print(
                f"The returns of {self.name} vary in size, so its players are ranked by their mean score. If they are "
                "shaped, have the game name its winner: with winner(), or in a Game with an Ending's places. If the "
                'higher return wins, give --rank-by wins, or set RANK_BY = "wins" in its module.'
            )
        if rank_by == "score" and self.hides_returns:
            warn(
                f"The scores of {self.name} are only 1, 0 and -1, since winner() or places() decides its games. "
                'To go by its returns, set RANK_BY = "score" in its module.'
            )

    @property
    def settings(self) -> Mapping[str, Any]:
        """Whatever changes results. Games under other settings are kept apart in a ledger."""
        return {}

    @property
    def as_released(self) -> Game | None:
        """The game that the same flags gave in the first release, if its `settings` were others."""
        return None

    @property
    def tree(self) -> Tree | None:
        """The whole tree of a small game, which gives exact exploitability."""
        return None

    def prepare(self, video: bool = False) -> None:
        """Fetch and check whatever the game needs, so that a fault shows before any work starts."""

    @abstractmethod
    def make_batch(self, num_games: int, watched: bool = False) -> GameBatch:
        """A `watched` batch returns from `recv` after every frame, also when no seat has to act."""

    @property
    def original_shape(self) -> tuple[int, ...]:
        """Of an observation, before it is reshaped into a row of ours."""
        return self.observation_space.shape

    @functools.cached_property
    def _full_mask(self) -> np.ndarray:
        return np.ones(self.mask_space.shape or (), self.mask_space.dtype)

    def read_original(self, obs: Any, mask: Any) -> tuple[np.ndarray, np.ndarray]:
        """One observation and mask of the game's original environment, as a row of ours."""
        space, mask_space = self.observation_space, self.mask_space
        obs = np.asarray(obs, space.dtype)
        if mask is not None and isinstance(mask_space, spaces.MultiBinary) and not {*np.ravel(mask).tolist()} <= {0, 1}:
            raise UserError(
                "A mask has a 1 for each legal action and a 0 for each other, and this one has other values."
            )
        mask = self._full_mask.copy() if mask is None else np.asarray(mask, mask_space.dtype)
        if obs.shape != space.shape:
            raise UserError(f"predict takes one observation of shape {space.shape}, not {obs.shape}.")
        if mask.shape != mask_space.shape:
            raise UserError(f"predict takes a mask of shape {mask_space.shape}, not {mask.shape}.")
        if np.count_nonzero(np.isfinite(obs)) < obs.size:  # `all` takes several times as long.
            raise UserError("The observation holds NaN or infinity, so no action can be chosen.")
        return obs, mask

    def seat_in(self, obs: Any, seat: Any) -> Any:
        """The seat that a call to `predict` is for."""
        return seat

    def read_view(self, obs: Any, mask: Any, seat: Any, needs_mask: bool) -> tuple[np.ndarray, np.ndarray]:
        """`read_original`, for a game whose rows also depend on the seat."""
        return self.read_original(obs, mask)

    def original_action(self, action: np.ndarray, obs: Any = None) -> Any:
        """One of our actions in the form that the original environment takes, having shown `obs`."""
        return action if np.ndim(action) else int(action)


def empty_rows(game: Game, count: int) -> list[np.ndarray]:
    """The arrays of a `Ready`."""
    obs, mask = (np.zeros((count, *(s.shape or ())), s.dtype) for s in (game.observation_space, game.mask_space))
    games, seats, ticks = np.zeros((3, count), np.int32)
    return [games, seats, obs, mask, np.zeros(count, np.float32), ticks, np.zeros(count, np.bool_)]


def legal_masks(turns: Sequence[Turn], num_actions: int) -> np.ndarray:
    masks, actions = np.zeros((len(turns), num_actions), np.int8), [each for *_, legal in turns for each in legal]
    if actions and not 0 <= min(actions) <= max(actions) < num_actions:
        raise UserError(f"legal_actions() lists an action outside 0 to {num_actions - 1}. Mend that, or num_actions.")
    masks[np.repeat(np.arange(len(turns)), [len(legal) for *_, legal in turns]), actions] = 1
    return masks


def ready_of(columns: list[np.ndarray], finished: list[Result]) -> Ready:
    return Ready._make([*columns, finished])
