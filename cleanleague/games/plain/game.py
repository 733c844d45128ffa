"""The `Game` for a plain class, and the outline of it that a checkpoint holds."""

import contextlib
import copy
import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from cleanleague.games.interface import Game, GameBatch, SeatView, Turn, legal_masks
from cleanleague.games.names import base_name, kwargs_of
from cleanleague.games.plain.checked import METHODS, CheckedPosition, check_methods
from cleanleague.games.plain.trial import MAX_NUMBERS, find_out
from cleanleague.games.positions import Position
from cleanleague.games.positions.batch import PositionBatch, PositionGame
from cleanleague.games.positions.bots import PositionBots
from cleanleague.games.positions.picture import plain_text
from cleanleague.games.seating import Seating
from cleanleague.games.traits import (
    HIDES_SOMETHING,
    OPENING_MOVES,
    UNLISTED_CHANCE,
    Bot,
    BotsWithMcts,
    own_game_families,
    read_bots,
)
from cleanleague.games.views import has_planes_first, is_board
from cleanleague.util.errors import UserError, require
from cleanleague.util.user_code import check_call, import_named, keeping_tracebacks, source_digest


class PlainOutline(Game):
    """What a checkpoint knows of such a game. It is enough to choose moves, with none of the user's code imported."""

    normalised = hides_seat = guesses_planes = True

    def __init__(self, name: str, described: Mapping[str, Any]) -> None:
        self.name, self._described = name, dict(described)
        super().__init__()
        self._shape, self._num_actions = tuple(map(int, described["shape"])), int(described["actions"])
        assert 0 < np.prod(self._shape, dtype=float) <= MAX_NUMBERS >= self._num_actions > 0
        self.seating, self.rank_by = Seating(int(described["seats"])), "score" if described["by_score"] else "wins"
        self.why_no_search = described["why_no_search"] and str(described["why_no_search"])
        self.planes_first = bool(described["planes_first"])
        self.agents = ("mlp", "cnn", "resnet") if len(self._shape) > 1 else ("mlp",)

    @functools.cached_property
    def observation_space(self) -> spaces.Box:
        return spaces.Box(-np.inf, np.inf, (*self._shape, 1) if len(self._shape) == 2 else self._shape, np.float32)

    @functools.cached_property
    def action_space(self) -> spaces.Space[Any]:
        return spaces.Discrete(self._num_actions)

    @property
    def original_shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def conditions(self) -> dict[str, Any]:
        return {"position": self._described}

    def differences(self, conditions: Mapping[str, Any]) -> list[str]:
        then, now = conditions.get("position"), self._described
        is_alike = isinstance(then, dict) and all(then.get(key) == now[key] for key in ("shape", "actions", "seats"))
        return [] if is_alike else ["when the game had another observation or other actions"]

    def make_batch(self, num_games: int, watched: bool = False) -> GameBatch:
        raise UserError(f"Playing {self.name} needs its code. Name it with --env-id.")

    def payoffs(self, position: Position) -> Sequence[float]:
        """Unless the game goes by score, they are 1 for a win and -1 for a loss, whatever the returns' sizes."""
        if not position.is_terminal():
            return [0.0] * self.seating.count
        returns: list[float] = position.returns()
        if self.rank_by == "wins":
            return self.seating.seat_outcomes(returns)
        return [own - (sum(returns) - own) / (len(returns) - 1) for own in returns]

    def rows_of(self, turns: Sequence[Turn]) -> tuple[np.ndarray, np.ndarray]:
        obs = np.empty((len(turns), *self._shape), np.float32)
        for row, (position, seat, _) in enumerate(turns):
            if np.shape(seen := position.observation_tensor(seat)) != self._shape:
                raise UserError(f"observation_tensor() has the shape {np.shape(seen)}, and must keep {self._shape}.")
            obs[row] = seen
        require(np.isfinite(obs).all(), "observation_tensor() holds NaN or infinity. Give only finite numbers.")
        return obs.reshape(-1, *self.observation_space.shape), legal_masks(turns, self._num_actions)

    def position_of(self, obs: Any) -> Position:
        require(all(hasattr(obs, name) for name in METHODS), "A search needs the position, and not its observation.")
        return obs if isinstance(obs, CheckedPosition) else CheckedPosition(obs)

    def seat_in(self, obs: Any, seat: Any) -> Any:
        if not hasattr(obs, "observation_tensor"):
            return seat
        mover = -1 if obs.is_terminal() else obs.current_player()
        require(mover >= 0, "Nobody chooses at a chance node or after the end. Give a position in which a seat moves.")
        require(seat is None or str(seat) == str(mover), f"Seat {seat} does not move here. Ask for seat {mover}.")
        return mover

    def read_view(self, obs: Any, mask: Any, seat: Any, needs_mask: bool) -> tuple[np.ndarray, np.ndarray]:
        if hasattr(obs, "observation_tensor"):
            (obs,), (legal,) = self.rows_of([(obs, int(seat), list(obs.legal_actions()))])
            mask = legal if mask is None else mask
        require(
            mask is not None or not needs_mask, "An observation does not show the legal actions. Give the position."
        )
        return self.read_original(np.expand_dims(obs, 2) if np.ndim(obs) == 2 else obs, mask)


class PlainGame(PlainOutline, PositionGame):
    faults = (Exception, SystemExit)
    may_be_lopsided, games_a_job, games_at_once = True, 64, 64

    def __init__(self, name: str) -> None:
        self._kind, self._kwargs = import_named(base_name(name)), kwargs_of(name)
        self._source, module = source_digest(name), sys.modules[base_name(name).partition(":")[0]]
        check_call(self._kind, self._kwargs)
        check_methods(own := self._kind(**copy.deepcopy(self._kwargs)))
        require(
            isinstance(own.num_actions, int | np.integer) and 0 < own.num_actions <= MAX_NUMBERS,
            f"its num_actions is {own.num_actions!r}. Make it a whole number from 1 to {MAX_NUMBERS:,}",
        )
        self._own_bots, found = read_bots(module), find_out(lambda: self.new_position(0))
        has_stakes = found.pays_in_sizes and (found.has_chance or found.hides_something)  # As cards and dice have.
        rank_by = getattr(module, "RANK_BY", "score" if has_stakes else "wins")
        require(rank_by in ("wins", "score"), f'its RANK_BY is {rank_by!r}. Make it "wins" or "score"')
        self.shows_everything = bool(getattr(module, "SHOWS_EVERYTHING", not found.hides_something))
        self.shows_moves, self.goal = bool(getattr(module, "SHOWS_MOVES", False)), type(own).__doc__ or ""
        hides = f"{HIDES_SOMETHING} (if it does not, set SHOWS_EVERYTHING = True in its module, and train again)"
        described = {"shape": list(found.shape), "actions": int(own.num_actions), "seats": found.num_seats}
        described["why_no_search"] = UNLISTED_CHANCE if not found.is_repeatable else hides * (not self.shows_everything)
        described["planes_first"] = len(found.shape) == 3 and bool(
            getattr(module, "PLANES_FIRST", has_planes_first(found.shape))
        )
        super().__init__(name, described | {"by_score": rank_by == "score"})
        self.seating.check()
        self.num_starts, self.random, self.repeatable = len(self.seating.splits), found.has_chance, found.is_repeatable
        bots = dict.fromkeys(("random", *self._own_bots), Bot(random=True))
        self.bots, self.training_bots = BotsWithMcts(bots, self), tuple(self._own_bots) or ("random",)
        self.families, self.knows_win_reward = own_game_families(self.seating, True), rank_by == "wins"
        if self.shows_everything and self.seating.count == 2:
            self.rated_against_mcts = not self.why_no_search
            has_board = is_board(self.observation_space.shape, self.planes_first)
            self.families = ("all but slimevolley", "nothing hidden", *["board"] * has_board)
        self.usual_moves, self._notes = found.mean_moves, []
        if not self.shows_everything and not hasattr(module, "SHOWS_EVERYTHING"):
            self._notes.append(f"{name} gets the defaults of a card game, and no MCTS: it {self.why_no_search}.")
        if found.pays_in_sizes and not hasattr(module, "RANK_BY"):
            counted, other = ("their size counts", "wins") if has_stakes else ("only the win counts", "score")
            self._notes.append(f'Its returns vary in size, and {counted}. To change that, set RANK_BY = "{other}".')
        if not self.random and self.shows_everything:
            self.opening_moves = int(np.clip(found.mean_moves // 5, 1, OPENING_MOVES))

    def __reduce__(self) -> tuple[Any, ...]:
        return load_plain_game, (self.name,)

    @property
    def settings(self) -> dict[str, Any]:
        """An edit to the rules or a bot must not mix with the games played before it."""
        return {"source": self._source}

    @property
    def guesses(self) -> list[str]:
        return [*super().guesses, *self._notes]

    def new_position(self, seed: int) -> Position:
        return CheckedPosition(self._kind(**copy.deepcopy(self._kwargs)) if self._kwargs else self._kind())

    def seat_view(self, position: Position, seat: int, names: dict[int, str]) -> SeatView:
        text = plain_text(str(position)) if self.shows_everything and position.has_text else ""
        with contextlib.suppress(Exception):  # A class need not have an observation once the game is over.
            return SeatView(text, names, self.rows_of([(position, seat, [])])[0][0])
        return SeatView(text, names)

    def make_batch(self, num_games: int, watched: bool = False) -> GameBatch:
        bots = {name: lambda position, rng, bot=bot: bot(position.own, rng) for name, bot in self._own_bots.items()}
        return PositionBots(PositionBatch(self, watched), self, bots)


@functools.cache
def load_plain_game(name: str) -> PlainGame:
    try:
        with keeping_tracebacks():
            return PlainGame(name)
    except UserError as error:
        raise UserError(f"{name} cannot be played: {error}{'.' * (chr(10) not in str(error))}") from None
