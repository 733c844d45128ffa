"""Many games played on a tree's arrays, with the random bot, in one compiled call."""

from collections.abc import Callable

import numba
import numpy as np

from cleanleague.games.interface import GameBatch, LastStep, Ready, Result, Seat
from cleanleague.games.rng import uniform
from cleanleague.games.tree import CHANCE, TERMINAL, Tree

DICE = np.dtype([("rng", "u8")])
# Chance and the bots have dice of their own, so that a seed deals the same cards whoever plays.
BOT_STREAM = 0x5851F42D4C957F2D
NODE, RUNNING, IS_BOT, TOLD_AT, WIDTH = 0, 1, 2, 4, 6  # Columns of a game's row. The third and fourth are by seat.


@numba.njit(cache=True)
def _any_child(node: np.void, dice: np.void) -> int:
    return int(node["first_child"] + int(uniform(dice, 0.0, 1.0) * node["num_children"]))


@numba.njit(cache=True)
def _chance_child(nodes: np.ndarray, node: np.void, dice: np.void) -> int:
    left, last = uniform(dice, 0.0, 1.0), node["first_child"] + node["num_children"] - 1
    for child in range(node["first_child"], last):
        left -= nodes[child].chance
        if left < 0:
            return child
    return int(last)


@numba.njit(cache=True)
def _decision(nodes: np.ndarray, index: int, seat: int) -> int:
    """The node at which the seat chooses now, or -1."""
    node = nodes[index]
    if node.mover == seat:
        return index
    return int(node.first_child) if node.simultaneous else -1


@numba.njit(cache=True)
def _move(nodes: np.ndarray, game: np.ndarray, dice: np.void, actions: np.ndarray) -> None:
    """Plays one tick: the bots' choices, and the caller's `actions` by seat."""
    for _ in range(1 + nodes[game[NODE]].simultaneous):
        node = nodes[game[NODE]]
        if game[IS_BOT + node.mover]:
            game[NODE] = _any_child(node, dice)
            continue
        child, end = node.first_child, node.first_child + node.num_children
        while child < end and nodes[child].action != actions[node.mover]:
            child += 1
        if child == end:
            raise ValueError("An action is outside its mask.")
        game[NODE] = child


@numba.njit(cache=True)
def _move_all(nodes: np.ndarray, games: np.ndarray, dice: np.ndarray, rows: np.ndarray, actions: np.ndarray) -> None:
    by_seat = np.zeros(2, np.int64)
    for row, action in enumerate(actions):
        game = rows[0, row]
        by_seat[rows[1, row]] = action
        if row + 1 == len(actions) or rows[0, row + 1] != game:
            _move(nodes, games[game], dice[game, 1], by_seat)


@numba.njit(cache=True)
def _advise(nodes: np.ndarray, games: np.ndarray, dice: np.ndarray, rows: np.ndarray) -> np.ndarray:
    actions = np.zeros(rows.shape[1], np.int64)
    for row, game in enumerate(rows[0]):
        node = nodes[_decision(nodes, games[game, NODE], rows[1, row])]
        actions[row] = nodes[_any_child(node, dice[game, 1])].action
    return actions


@numba.njit(cache=True)
def _tell(nodes: np.ndarray, game: np.ndarray, seat: int) -> tuple[float, int]:
    """The seat's reward and ticks since it was last told."""
    now, told_at = nodes[game[NODE]], game[TOLD_AT + seat]
    game[TOLD_AT + seat] = game[NODE]
    if told_at < 0:
        return now.returns[seat], now.ticks
    return now.returns[seat] - nodes[told_at].returns[seat], now.ticks - nodes[told_at].ticks


@numba.njit(cache=True)
def _advance(nodes: np.ndarray, games: np.ndarray, dice: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns [(game, seat, ticks, infostate), row] and the rows' rewards, and then for the finished games
    [(game, ticks, each seat's last ticks), result] and [(each seat's return, each seat's last reward), result].
    """
    rows, rewards = np.empty((4, 2 * len(games)), np.int32), np.empty(2 * len(games), np.float32)
    ended, paid = np.empty((4, len(games)), np.int64), np.empty((4, len(games)))
    no_actions, count, num_ended = np.zeros(2, np.int64), 0, 0
    for number, game in enumerate(games):
        first_row = count
        while game[RUNNING] and count == first_row:
            node = nodes[game[NODE]]
            if node.mover == CHANCE:
                game[NODE] = _chance_child(nodes, node, dice[number, 0])
            elif node.mover == TERMINAL:
                game[RUNNING], ended[0, num_ended], ended[1, num_ended] = 0, number, node.ticks
                for seat in range(2):
                    paid[seat, num_ended] = node.returns[seat]
                    paid[2 + seat, num_ended], ended[2 + seat, num_ended] = _tell(nodes, game, seat)
                num_ended += 1
            else:
                for seat in range(2):
                    decision = _decision(nodes, game[NODE], seat)
                    if decision >= 0 and not game[IS_BOT + seat]:
                        rows[0, count], rows[1, count], rows[3, count] = number, seat, nodes[decision].infostate
                        rewards[count], rows[2, count] = _tell(nodes, game, seat)
                        count += 1
                if count == first_row:
                    _move(nodes, game, dice[number, 1], no_actions)
    return rows[:, :count].copy(), rewards[:count], ended[:, :num_ended], paid[:, :num_ended]


def scores_of(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Seat 0's mean payoff. Sums in another order differ in the last digit, which must not decide a draw."""
    return np.round((first - second) / 2, 9)


class TreeBatch(GameBatch):
    def __init__(self, tree: Tree, num_games: int, draw_node: Callable[[int], np.ndarray]) -> None:
        self._tree, self._draw_node = tree, draw_node
        self._games, self._dice = np.zeros((num_games, WIDTH), np.int64), np.zeros((num_games, 2), DICE)
        self._seeds = self._dice["rng"]
        self._no_rounds = np.zeros(2 * num_games, np.bool_)
        self._rows = np.zeros((4, 0), np.int32)

    def start(self, game: int, seats: tuple[Seat, Seat], seed: int) -> None:
        self._games[game] = (0, 1, seats[0].bot is not None, seats[1].bot is not None, -1, -1)
        self._seeds[game] = (seed, seed ^ BOT_STREAM)

    def recv(self) -> Ready:
        self._rows, rewards, ended, paid = _advance(self._tree.nodes, self._games, self._dice)
        scores = scores_of(paid[0], paid[1])
        last_steps = zip(*(map(LastStep, paid[row].tolist(), ended[row].tolist()) for row in (2, 3)), strict=True)
        columns = (ended[0], np.sign(scores).astype(int), scores, ended[1])
        finished = list(map(Result, *(column.tolist() for column in columns), last_steps))
        games, seats, ticks, infostates = self._rows
        obs, mask = self._tree.obs.take(infostates, 0), self._tree.mask.take(infostates, 0)
        return Ready(games, seats, obs, mask, rewards, ticks, self._no_rounds[: len(games)], finished)

    def advice(self) -> np.ndarray:
        return _advise(self._tree.nodes, self._games, self._dice, self._rows)

    def send(self, actions: np.ndarray) -> None:
        if len(actions) != self._rows.shape[1]:
            raise ValueError(f"{self._rows.shape[1]} seats are waiting, but {len(actions)} actions came.")
        _move_all(self._tree.nodes, self._games, self._dice, self._rows, actions)

    def render(self, game: int) -> np.ndarray:
        return self._draw_node(int(self._games[game, NODE]))
