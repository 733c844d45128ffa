"""Many board games behind the ready-batch interface, with their bots, in one compiled call."""

import functools
import struct
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw

from cleanleague.games.boards.position import BoardPosition, cell_bits
from cleanleague.games.boards.rules import Rules, bot_action, has_line, move_bit, perfect_action
from cleanleague.games.interface import GameBatch, LastStep, Ready, Result, Seat, SeatView
from cleanleague.games.rng import uniform
from cleanleague.util.jit import jit

CALLER = -2  # In place of a bot's depth.
CELL_PIXELS = 64
COLOURS = ("#2f6fd0", "#d9482f")
BOARD = np.dtype(
    [
        *[(name, "i8", (2,)) for name in ("marks", "depths", "advisers", "acted_at")],
        *[(name, "i8") for name in ("moves", "running", "over", "outcome")],
        ("rng", "u8"),
    ],
    align=True,
)
_NEW_BOARD = struct.Struct("16x 4q 24x q 16x q")  # `depths`, `advisers`, `running` and `rng`, and zeros for the rest.
Struct = np.void


@jit
def _play(rules: Rules, board: Struct, action: int) -> None:
    seat, marks = board["moves"] % 2, board["marks"]
    bit = move_bit(rules, marks[0] | marks[1], action) if 0 <= action < rules.num_actions else 0
    if not bit:
        raise ValueError("An action is outside its mask.")
    marks[seat] |= bit
    board["acted_at"][seat] = board["moves"]
    board["moves"] += 1
    board["outcome"] = has_line(rules, marks[seat]) * (1 - 2 * seat)
    board["over"] = board["outcome"] != 0 or board["moves"] == rules.height * rules.width


@jit
def _play_all(shape: tuple[int, ...], boards: np.ndarray, games: np.ndarray, actions: np.ndarray) -> None:
    rules = Rules(shape[0], shape[1], shape[2], shape[3] != 0, shape[4])
    for row, game in enumerate(games):
        _play(rules, boards[game], actions[row])


@jit
def _choose(rules: Rules, board: Struct, depth: int, solved: np.ndarray) -> int:
    """The move of the bot with this depth, for the seat whose turn it is."""
    seat, dice = board["moves"] % 2, uniform(board, 0.0, 1.0)
    own, other = board["marks"][seat], board["marks"][1 - seat]
    if len(solved) and depth == rules.num_actions:
        return int(perfect_action(rules, own, other, solved, dice))
    return int(bot_action(rules, own, other, depth, dice))


@jit
def _advise(shape: tuple[int, ...], boards: np.ndarray, games: np.ndarray, solved: np.ndarray) -> np.ndarray:
    rules, actions = Rules(shape[0], shape[1], shape[2], shape[3] != 0, shape[4]), np.zeros(len(games), np.int64)
    for row, game in enumerate(games):
        board = boards[game]
        depth = board["advisers"][board["moves"] % 2]
        if depth != CALLER:
            actions[row] = _choose(rules, board, depth, solved)
    return actions


@jit
def _advance(
    shape: tuple[int, ...], boards: np.ndarray, watched: bool, solved: np.ndarray, ready: np.ndarray, ended: np.ndarray
) -> tuple[int, int]:
    """Fills `ready`, of [(game, seat, ticks), row], and `ended`. Returns how many of each there are.

    A row of `ended` holds a finished game's number, outcome and moves, and each seat's last ticks.
    """
    rules, count, num_ended = Rules(shape[0], shape[1], shape[2], shape[3] != 0, shape[4]), 0, 0
    for game in range(len(boards)):
        board = boards[game]
        if not board["running"]:
            continue
        seat, bot_moved = board["moves"] % 2, False
        while not board["over"] and board["depths"][seat] != CALLER and not (watched and bot_moved):
            _play(rules, board, _choose(rules, board, board["depths"][seat], solved))
            seat, bot_moved = 1 - seat, True
        if board["over"]:
            board["running"], report = 0, ended[num_ended]
            report[0], report[1], report[2] = game, board["outcome"], board["moves"]
            report[3], report[4] = board["moves"] - board["acted_at"][0], board["moves"] - board["acted_at"][1]
            num_ended += 1
        elif board["depths"][seat] == CALLER:
            ready[0, count], ready[1, count], ready[2, count] = game, seat, board["moves"] - board["acted_at"][seat]
            count += 1
    return count, num_ended


@jit
def _observe(boards: np.ndarray, games: np.ndarray, bits: np.ndarray, obs: np.ndarray, mask: np.ndarray) -> None:
    """`bits` has each cell's bit. Going through every cell is faster than a loop whose length cannot be predicted."""
    planes = obs.reshape(len(obs), -1)
    for row in range(np.uint64(len(games))):
        board = boards[games[row]]
        own, other = board["marks"][board["moves"] % 2], board["marks"][1 - board["moves"] % 2]
        for cell in range(len(bits)):
            planes[row, 2 * cell], planes[row, 2 * cell + 1] = own & bits[cell] != 0, other & bits[cell] != 0
        for action in range(mask.shape[1]):  # With gravity, a column is open while its top cell is.
            mask[row, action] = (own | other) & bits[action] == 0


@functools.cache
def _solved_positions(rules: Rules) -> np.ndarray:
    return np.zeros((0 if rules.gravity else 3**rules.num_actions, rules.num_actions), np.bool_)


@functools.cache
def _last_steps(outcome: int, first_ticks: int, second_ticks: int) -> tuple[LastStep, LastStep]:
    return LastStep(outcome, first_ticks), LastStep(-outcome, second_ticks)


class BoardBatch(GameBatch):
    def __init__(self, rules: Rules, depths: Mapping[str, int], num_games: int, watched: bool) -> None:
        self._rules, self._watched, self._solved = rules, watched, _solved_positions(rules)
        self._shape = tuple(map(int, rules))  # numba is slow to recognise a named tuple as an argument.
        self._depths: dict[str | None, int] = {None: CALLER, **dict(depths.items())}
        self._boards = np.zeros(num_games, BOARD)
        self._obs = np.zeros((num_games, rules.height, rules.width, 2), np.int8)
        self._mask = np.zeros((num_games, rules.num_actions), np.int8)
        self._no_rewards, self._no_rounds = np.zeros(num_games, np.float32), np.zeros(num_games, np.bool_)
        self._waiting, self._ended = np.zeros(0, np.int32), np.zeros((num_games, 5), np.int64)
        self._bits = cell_bits(rules)

    @functools.cached_property
    def _bytes(self) -> memoryview:
        return self._boards.view(np.uint8).data

    def __getstate__(self) -> dict[str, object]:
        """A copy must view its own boards."""
        return {name: value for name, value in vars(self).items() if name != "_bytes"}

    def start(self, game: int, seats: tuple[Seat, ...], seed: int) -> None:
        (first, second), depths = seats, self._depths
        bots = depths[first.bot], depths[second.bot], depths[first.adviser], depths[second.adviser]
        _NEW_BOARD.pack_into(self._bytes, game * _NEW_BOARD.size, *bots, True, seed)

    def recv(self) -> Ready:
        ready = np.empty((3, len(self._boards)), np.int32)
        count, num_ended = _advance(self._shape, self._boards, self._watched, self._solved, ready, self._ended)
        games, seats, ticks = ready[0, :count], ready[1, :count], ready[2, :count]
        _observe(self._boards, games, self._bits, self._obs, self._mask)
        finished = [
            Result(game, outcome, outcome, moves, _last_steps(outcome, first, second))
            for game, outcome, moves, first, second in self._ended[:num_ended].tolist()
        ]
        self._waiting = games
        rewards, rounds = self._no_rewards[:count], self._no_rounds[:count]
        return Ready(games, seats, self._obs[:count], self._mask[:count], rewards, ticks, rounds, finished)

    def advice(self) -> np.ndarray:
        return _advise(self._shape, self._boards, self._waiting, self._solved)

    def send(self, actions: np.ndarray) -> None:
        if len(actions) != len(self._waiting):
            raise ValueError(f"{len(self._waiting)} seats are waiting, but {len(actions)} actions came.")
        _play_all(self._shape, self._boards, self._waiting, actions)

    def position(self, game: int) -> BoardPosition:
        marks, seat = self._boards[game]["marks"].tolist(), self._boards[game]["moves"] % 2
        return BoardPosition(self._rules, marks[seat], marks[1 - seat])

    def seat_view(self, game: int, seat: int) -> SeatView:
        rules, position = self._rules, self.position(game)
        places = ((action, *divmod(action, rules.width)) for action in range(rules.num_actions))
        names = {
            action: f"row {row + 1}, " * (not rules.gravity) + f"column {column + 1}" for action, row, column in places
        }
        return SeatView("", names, self._bits.reshape(rules.height, -1, 1) & (position.own, position.other) != 0)

    def render(self, game: int) -> np.ndarray:
        cells = (self._bits.reshape(self._rules.height, -1, 1) & self._boards[game]["marks"] != 0) @ (1, 2) - 1
        image = Image.new("RGB", (cells.shape[1] * CELL_PIXELS, len(cells) * CELL_PIXELS), "#4a4f57")
        for (row, column), seat in np.ndenumerate(cells):
            x, y, colour = column * CELL_PIXELS, row * CELL_PIXELS, (*COLOURS, "#f4f1e8")[seat]
            ImageDraw.Draw(image).ellipse((x + 5, y + 5, x + CELL_PIXELS - 6, y + CELL_PIXELS - 6), colour)
        return np.asarray(image)
