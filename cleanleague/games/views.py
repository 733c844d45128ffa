"""What a seat's view shows: which axis holds a board's planes, whether it tells the seats apart, and its text."""

import contextlib
import math
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from cleanleague.games.interface import Game, GameBatch, Seat
from cleanleague.util.errors import UserError

NUM_GAMES, MAX_STEPS, MAX_SECONDS = 32, 40, 2.0
MAX_NUMBERS = 4_000_000  # Over all views.
LEAST_VIEWS, LEAST_ACCURACY = 40, 0.98


def has_planes_first(shape: tuple[int, ...]) -> bool:
    """Of two neighbouring axes, those that are closer to a square are taken for the board."""
    if len(shape) != 3 or shape[2] == 1:
        return False
    first, middle, last = shape
    return max(middle / last, last / middle) < max(first / middle, middle / first)


def _play(game: Game, batch: GameBatch, seed: int) -> Iterator[tuple[int, np.ndarray]]:
    """The seats and views of one game's random decisions."""
    space, layout, rng = game.action_space, game.action_layout, np.random.default_rng([seed, 3])
    batch.start(0, (Seat(), Seat()), seed)
    for _ in range(MAX_STEPS):
        ready = batch.recv()
        yield from zip(ready.seat.tolist(), ready.obs.astype(float), strict=True)
        actions = np.array([layout.random(mask, rng) for mask in ready.mask], space.dtype)
        batch.send(actions.reshape(-1, *(space.shape or ())))
        if ready.finished or batch.take_failures():
            return


def _sample(game: Game) -> list[tuple[int, np.ndarray]]:
    seen: list[tuple[int, np.ndarray]] = []
    most, deadline = MAX_NUMBERS / math.prod(game.observation_space.shape), math.inf
    with contextlib.closing(game.make_batch(1)) as batch:
        for seed in range(NUM_GAMES):
            for decision in _play(game, batch, seed):
                seen.append(decision)
                if len(seen) == 3:  # By now the game has compiled whatever it needs.
                    deadline = time.monotonic() + MAX_SECONDS
                if len(seen) > most or time.monotonic() > deadline:
                    return seen
    return seen


def _can_tell(seats: np.ndarray, views: np.ndarray) -> bool:
    """Whether a linear fit to the earlier views names the seat of the later ones. A network learns that at once."""
    first, second = ({view.tobytes() for view in views[seats == seat]} for seat in range(2))
    if first & second:
        return False
    spread, split = np.ptp(views, axis=0), 3 * len(views) // 4
    views = (views - views.mean(0))[:, spread > 0] / spread[spread > 0]
    products = views @ views[:split].T + 1
    weights = np.linalg.solve(products[:split] + 1e-3 * np.eye(split), 2.0 * seats[:split] - 1)
    return bool(np.mean((products[split:] @ weights > 0) == seats[split:]) >= LEAST_ACCURACY)


def hides_seat(game: Game) -> bool:
    """By a few random games. In doubt it does, since a network loses little by being told its seat."""
    if game.has_unlike_seats:
        return True
    try:
        seen = _sample(game)
    except UserError:
        raise
    except (Exception, SystemExit):  # Real games will meet it too, and report it.
        return True
    if len(seen) < LEAST_VIEWS:
        return True
    seats, views = (np.array(column) for column in zip(*seen, strict=True))
    return not _can_tell(seats, views.reshape(len(views), -1))


def observation_text(obs: Any) -> str:
    """For a person to read. A board is given plane by plane."""
    if isinstance(obs, Mapping):
        parts = {key: observation_text(value) for key, value in obs.items() if key != "action_mask"}
        return "\n".join(f"{key}:\n" * (len(parts) > 1) + text for key, text in parts.items())
    if isinstance(obs, tuple):
        return "\n".join(map(observation_text, obs))
    array = np.asarray(obs)
    if array.ndim == 3 and not has_planes_first(array.shape):
        array = array.transpose(2, 0, 1)
    return np.array2string(array + 0, 72, precision=3, suppress_small=True, threshold=10_000)
