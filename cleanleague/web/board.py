"""A game's board as it is drawn: where its cells lie, what they are called, and which of them a move concerns."""

import contextlib
import functools
import re
from collections import Counter, defaultdict
from string import ascii_lowercase
from typing import Any

import numpy as np

from cleanleague.games.interface import Game, GameBatch
from cleanleague.games.views import is_board
from cleanleague.web.pieces import UNKNOWN, Pieces
from cleanleague.web.samples import Samples

Path = tuple[int, ...]  # The cell that a move fills, after the one that it leaves, if any. Empty for any other move.
TEXT_MOVES, TEXT_LINES, TEXT_WIDTH = 800, 48, 96  # How much of the samples' text is searched for the board.


class Board(Pieces):
    def __init__(self, game: Game, seat: int, samples: Samples) -> None:
        super().__init__(game, seat, samples)
        self._game, self.slant, kinds = game, 0.0, self.sampled
        self.rows = np.arange(self.height * self.width).reshape(self.height, self.width)  # The cells, as drawn.
        self.glyphs = ["", "?", *(f"{index + 1}" if value == 1 else f"{value:g}" for index, value in self.marks)]
        self._follow_text(samples)
        columns = self.rows.ravel().argsort() % self.rows.shape[1]
        paths = {at: self.path(kinds[at], kinds[at + 1], samples.movers[at]) for at in samples.moved}
        by_move = defaultdict(set)
        for at in filter(paths.get, paths):
            by_move[samples.movers[at], samples.actions[at]].add(paths[at])
        are_fixed = all(len(each) == 1 for each in by_move.values())
        in_columns = all(len({columns[cell] for path in each for cell in path}) == 1 for each in by_move.values())
        self.drops = in_columns and not are_fixed and game.action_layout.num_logits <= self.rows.shape[1] + 1
        self._takes_clicks = sum(map(bool, paths.values())) > 0.7 * len(paths)
        self._passes = {samples.actions[at] for at in paths if (kinds[at] == kinds[at + 1]).all()}
        self._known = {move: min(each) for move, each in by_move.items() if are_fixed or self.drops}
        alphabets = [*ascii_lowercase, *(a + b for a in ascii_lowercase for b in ascii_lowercase)]
        numbers, width = range(1, len(self.rows) + 1), self.rows.shape[1]
        skipping = [each for each in alphabets if each != "i"]  # As in Go.
        namings = [(across[:width], [*numbers[::way]]) for across in (alphabets, skipping) for way in (1, -1)]
        words = [(cell, samples.names[at].lower()) for at, path in paths.items() for cell in path]
        self.axes = max(namings, key=lambda axes: sum(self._label(cell, *axes) in name for cell, name in words))

    def _follow_text(self, samples: Samples) -> None:
        """Lays the cells out as in the game's text picture, where each has a letter that changes when it does."""
        moved = samples.moved[samples.movers[samples.moved + 1] >= 0][:TEXT_MOVES]
        lines = [(text.split("\n") + [""] * TEXT_LINES)[:TEXT_LINES] for text in samples.texts[[*moved, *moved + 1]]]
        old, new = np.array(lines, f"U{TEXT_WIDTH}").view("U1").reshape(2, len(moved), TEXT_LINES * TEXT_WIDTH)
        of_text, of_cells = (old != new).astype("f"), (self.sampled[moved] != self.sampled[moved + 1]).astype("f")
        both = of_cells.T @ of_text
        likeness = both / (of_cells.sum(0)[:, None] + of_text.sum(0) - both + 1)
        cells = np.flatnonzero(likeness.max(1) > 1 / 3)
        if len(cells) < self.rows.size / 4:
            return
        spots = likeness.argmax(1)[cells]
        places, in_text = np.c_[*divmod(cells, self.width), np.ones(len(cells))], np.c_[divmod(spots, TEXT_WIDTH)]
        steps = np.linalg.lstsq(places, in_text)[0]
        self.is_grid &= np.abs(places @ steps - in_text).mean() < 0.4  # In dots and boxes, the planes are no picture.
        if abs(steps[1, 0]) > abs(steps[0, 0]):
            self.rows, steps = self.rows.T, steps[[1, 0]]
        down, right = (1 if step > 0 else -1 for step in steps.diagonal())
        self.rows, self.slant = self.rows[::down, ::right], round(2 * down * steps[0, 1] / (abs(steps[1, 1]) or 1)) / 2
        pairs = Counter(zip(self.sampled[moved + 1][:, cells].flat, new[:, spots].flat, strict=True))
        usual = {UNKNOWN: "?"} | {kind: str(letter) for (kind, letter), _ in reversed(pairs.most_common())}
        self.glyphs = [usual.get(kind, "") for kind in range(len(self.glyphs))]

    def _label(self, cell: int, letters: list[str], numbers: list[int]) -> str:
        row, column = np.argwhere(self.rows == cell)[0]
        return f"column {column + 1}" if self.drops else f"{letters[column]}{numbers[row]}"

    def path(self, before: np.ndarray, after: np.ndarray, mover: int) -> Path:
        was, now, changed = self.owners[before], self.owners[after], np.flatnonzero(before != after)
        left, came = np.flatnonzero((was == mover) & (now != mover)), np.flatnonzero((was != mover) & (now == mover))
        came = came[was[came] < 0] if len(came) > 1 else came  # The others were turned over.
        return tuple(map(int, changed if len(changed) == 1 else [*left, *came] if len(came) == 1 >= len(left) else ()))

    def move(self, batch: GameBatch, kinds: np.ndarray, mover: int, action: int, name: str) -> tuple[str, Path]:
        """Its name, in step with the coordinates, and its path. That is found on a copy if the game allows one."""
        path = self._known.get((mover, action), ())
        if not self._game.why_no_search:
            (position := batch.position(0).clone()).apply_action(action)
            with contextlib.suppress(Exception):  # A class need not have an observation once the game is over.
                (obs,), _ = self._game.rows_of([(position, self._seat, [])])
                after = self.read(obs, -1 if position.is_terminal() else position.current_player(), kinds)
                path = self.path(kinds, after, mover)
                name = "pass" if name.isdigit() and (after == kinds).all() and self._passes <= {action} else name
        if not (path and self._takes_clicks):
            return name, ()
        place = "-".join(labels := [self._label(cell, *self.axes) for cell in path])
        is_said = all(re.search(rf"{label}(?!\d)", name.lower()) for label in labels)
        return place if name.isdigit() or self.drops else name if is_said else f"{name} ({place})", path

    def layout(self) -> dict[str, Any]:
        pieces = {"owners": self.owners.tolist(), "glyphs": self.glyphs, "empty": self.empty}
        return {"rows": self.rows.tolist(), "axes": self.axes, "slant": self.slant, "drops": self.drops, **pieces}


@functools.cache
def find_board(game: Game, seat: int, watched: bool) -> Board | None:
    shape = game.observation_space.shape
    if game.roles or not is_board((*shape, 1) if len(shape) == 2 else shape, game.planes_first):
        return None
    board = Board(game, seat, Samples(game, seat, watched))
    return board if board.is_grid else None
