"""Stands between the scripts and a user's own batch: it checks what that hands out, and plays the random bot."""

import contextlib
from typing import Any

import numpy as np
from gymnasium import spaces

from cleanleague.games.actions import Bounds, describe_box
from cleanleague.games.interface import Ending, Failure, GameBatch, LastStep, Ready, Result, Seat, SeatView, empty_rows
from cleanleague.games.sample import Sample
from cleanleague.util.errors import UserError, require

RANDOM_BOT = "random"


class CheckedBatch(GameBatch):
    def __init__(self, game: Any, batch: GameBatch, num_games: int, plays_random_bot: bool) -> None:
        require(isinstance(batch, GameBatch), f"make_batch() of {game.name} must return a GameBatch.")
        self._game, self._batch, self._plays_random_bot = game, batch, plays_random_bot
        self._templates = empty_rows(game, 0)
        self._running = np.zeros(num_games, np.bool_)
        self._num_seats, self._layout, space = game.seating.count, game.action_layout, game.action_space
        self._bounds = Bounds(describe_box(space)) if isinstance(space, spaces.Box) else None
        self._is_random = np.zeros((num_games, self._num_seats), np.bool_)
        self._is_own_bot = np.zeros((num_games, self._num_seats), np.bool_)
        self._seeds, self._paid = [0] * num_games, np.zeros((num_games, self._num_seats))
        self.last_ending: Ending | None = None
        self.has_result = False  # Whether the game has named a winner, by a `Result` or by places.
        self._rngs: dict[int, np.random.Generator] = {}
        self._actions = np.zeros(0)  # For every row of the user's batch.
        self._callers_rows = np.zeros(0, np.bool_)

    def start(self, game: int, seats: tuple[Seat, ...], seed: int) -> None:
        is_random = [self._plays_random_bot and seat.bot == RANDOM_BOT for seat in seats]
        self._running[game], self._is_random[game], self._seeds[game] = True, is_random, seed
        self._is_own_bot[game] = [bool(seat.bot) and not ours for seat, ours in zip(seats, is_random, strict=True)]
        self._paid[game] = 0
        if any(is_random):
            self._rngs[game] = np.random.default_rng([seed, 1])  # The game may draw from the seed itself.
            seats = tuple(Seat() if ours else seat for seat, ours in zip(seats, is_random, strict=True))
        self._batch.start(game, seats, seed)

    def recv(self) -> Ready:
        given = self._batch.recv()
        self._require(isinstance(given, Ready), "must return a Ready")
        finished = [self._checked_result(result) for result in given.finished]
        ready = Ready._make([*self._checked_columns(given), finished])
        self._paid[ready.game, ready.seat] += ready.reward
        space, is_random = self._game.action_space, self._is_random[ready.game, ready.seat]
        self._actions, self._callers_rows = np.zeros((len(is_random), *(space.shape or ())), space.dtype), ~is_random
        for row in np.flatnonzero(is_random):
            self._actions[row] = self._layout.random(ready.mask[row] != 0, self._rngs[ready.game[row]])
        return Ready._make([*(column[self._callers_rows] for column in ready[:-1]), finished])

    def send(self, actions: np.ndarray) -> None:
        self._actions[self._callers_rows] = actions
        self._batch.send(self._bounds.from_units(self._actions) if self._bounds else self._actions)

    def advice(self) -> np.ndarray:
        advice: np.ndarray = np.asarray(self._batch.advice())[self._callers_rows]
        return self._bounds.to_units(advice) if self._bounds else advice

    def render(self, game: int) -> np.ndarray:
        return self._batch.render(game)

    def seat_view(self, game: int, seat: int) -> SeatView:
        return self._batch.seat_view(game, seat)

    def take_failures(self) -> list[Failure]:
        failures = self._batch.take_failures()
        self._running[[failure.game for failure in failures]] = False
        return failures

    def close(self) -> None:
        self._batch.close()

    def play_sample(self) -> Sample:
        """Plays random games at the first place. A fault ends them, and real games will meet it and report it."""
        sample, rng = Sample(self._game.seating), np.random.default_rng([0, 3])
        with contextlib.closing(self):
            try:
                for seed in sample.seeds():
                    self.start(0, (Seat(),) * self._num_seats, seed)
                    while sample.wants_more and self._running[0]:
                        self._add_tick(sample, rng)
            except UserError:
                raise
            except (Exception, SystemExit):
                pass
        return sample

    def _add_tick(self, sample: Sample, rng: np.random.Generator) -> None:
        ready = self.recv()
        for row, (seat, view, mask) in enumerate(zip(ready.seat.tolist(), ready.obs, ready.mask, strict=True)):
            sample.add_view(seat, view)
            self._actions[row] = self._layout.random(mask != 0, rng)
        ending = self.last_ending if ready.finished else None
        sample.add_tick(ending.returns if ending else self._paid[0].tolist())
        if ready.finished:
            sample.add_ending(*(ending.returns, ending.places) if ending else (self._paid[0].tolist(), None))
        self.send(self._actions.copy())
        self.take_failures()

    def _require(self, condition: object, rule: str) -> None:
        if not condition:
            raise UserError(f"The recv() of {self._game.name} {rule}.")

    def _checked_result(self, result: Result | Ending) -> Result:
        """In Python's own numbers, since SQLite would store NumPy's as bytes."""
        game = int(result.game)
        self._require(game in range(len(self._running)) and self._running[game], "must report a result only once")
        self._running[game] = False
        self.has_result |= not isinstance(result, Ending) or result.places is not None
        if isinstance(result, Ending):
            ending = self.last_ending = self._checked_ending(result)
            by_score = ending.places is None or self._game.own_rank_by == "score"
            return ending.result(self._game.seating, self._seeds[game], by_score)
        self._require(self._num_seats == 2, "must report each game as an Ending, since it has more than two seats")
        self._require(result.outcome in (1, 0, -1), "must give seat 0's outcome as 1, 0 or -1")
        first, second = (LastStep(float(step.reward), int(step.ticks), step.cut_off_obs) for step in result.last_steps)
        return Result(game, int(result.outcome), float(result.score), int(result.ticks), (first, second))

    def _checked_ending(self, ending: Ending) -> Ending:
        steps = [LastStep(float(step.reward), int(step.ticks), step.cut_off_obs) for step in ending.last_steps]
        returns = [float(each) for each in ending.returns]
        places = None if ending.places is None else [float(each) for each in ending.places]
        counts = {len(returns), len(steps or returns), len(returns if places is None else places)}
        self._require(
            counts == {self._num_seats}, f"must give an Ending with values for each of {self._num_seats} seats"
        )
        self._require(np.isfinite([*returns, *(places or ())]).all(), "gave NaN or infinity in an Ending")
        steps = steps or [
            LastStep(own - paid, 1) for own, paid in zip(returns, self._paid[ending.game].tolist(), strict=True)
        ]
        return Ending(int(ending.game), returns, int(ending.ticks), steps, places)

    def _checked_columns(self, ready: Ready) -> list[np.ndarray]:
        count, columns = np.size(ready.game), []
        for name, given, template in zip(Ready._fields, map(np.asarray, ready[:-1]), self._templates, strict=False):
            shape = (count, *template.shape[1:])
            fits = given.shape == shape or given.ndim == 0 or count == given.size == 0
            self._require(fits, f"gave `{name}` the shape {given.shape}, where {shape} is needed")
            self._require(np.isfinite(given).all(), f"gave NaN or infinity in `{name}`")
            columns.append(np.broadcast_to(given if given.size else 0, shape).astype(template.dtype))
            is_whole = template.dtype.kind == "f" or not count or (columns[-1] == given).all()
            self._require(is_whole, f"gave values in `{name}` that its type, {template.dtype}, cannot hold")
        (games, seats), count = columns[:2], self._num_seats
        self._require(
            ((seats >= 0) & (seats < count)).all(),
            f"must number the seats 0 {'and' if count == 2 else 'to'} {count - 1}",
        )
        is_running = ((games >= 0) & (games < len(self._running))).all() and self._running[games].all()
        self._require(is_running, "must hand out no seat of a game that has finished or has not been started")
        self._require(np.bincount(count * games + seats).max(initial=0) < 2, "must hand out each seat only once")
        self._require(
            not self._is_own_bot[games, seats].any(),
            "has handed out a seat that one of its bots holds. Play seats[n].bot inside the batch, or list no bots",
        )
        return columns
