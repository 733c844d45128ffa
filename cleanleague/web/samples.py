"""What one seat sees of a game, and a record of that in random games, from which its board is worked out."""

import contextlib
import time

import numpy as np

from cleanleague.games.interface import Game, GameBatch, Ready, Seat, SeatView
from cleanleague.util.errors import require

ENOUGH_SAMPLES, MOST_MOVES, MOST_SECONDS = 4000, 300, 3


def look(game: Game, batch: GameBatch, ready: Ready, seat: int) -> SeatView | None:
    """None in another's turn if anything is hidden, since many games would then show the mover's view to any seat."""
    view, rows = batch.seat_view(0, seat), ready.obs[(ready.seat == seat) | game.shows_everything]
    if len(rows) and view.observation is None:
        return view._replace(observation=rows[0].copy())
    return view if len(rows) or ready.finished or game.shows_everything or view.cards else None


class Samples:
    """Positions in the order of play, each with its mover (-1 at the end), and the move that was made from it."""

    def __init__(self, game: Game, seat: int, watched: bool) -> None:
        found, rng, starts = list[tuple[object, ...]](), np.random.default_rng(0), [time.monotonic()]
        with contextlib.closing(game.make_batch(1, watched)) as batch:
            # The first game is not timed, since it may have to be compiled.
            while len(starts) < 3 or (len(found) < ENOUGH_SAMPLES and starts[-1] - starts[1] < MOST_SECONDS):
                batch.start(0, (Seat(),) * game.seating.count, len(starts))
                for _ in range(MOST_MOVES):
                    ready = batch.recv()
                    if batch.take_failures():
                        break
                    actions = (ready.mask + rng.random(ready.mask.shape)).argmax(1)
                    if (view := look(game, batch, ready, seat)) and view.observation is not None:
                        mover, action = (int(ready.seat[0]), int(actions[0])) if len(actions) else (-1, -1)
                        name = (view.action_names or {}).get(action, "") if mover == seat else ""
                        found.append((len(starts), view.observation.copy(), view.text, mover, action, name))
                    if ready.finished:
                        break
                    batch.send(actions)
                starts.append(time.monotonic())
        require(found, f"{game.name} failed in every trial game. Rate one of its bots to see why, and mend it.")
        games, self.obs, self.texts, self.movers, self.actions, self.names = map(np.array, zip(*found, strict=True))
        self.moved = np.flatnonzero((games[:-1] == games[1:]) & (self.movers[:-1] >= 0))  # The next one is the result.
