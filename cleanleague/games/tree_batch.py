"""Many games played on a tree's arrays, with the random bot, in one compiled call."""

from collections.abc import Callable

import numpy as np

from cleanleague.games.interface import Ending, GameBatch, LastStep, Ready, Result, Seat
from cleanleague.games.positions import Position
from cleanleague.games.positions.picture import draw
from cleanleague.games.rng import BOT_STREAM, DICE, uniform
from cleanleague.games.seating import TWO_SEATS, Seating
from cleanleague.games.tree import CHANCE, TERMINAL, Tree
from cleanleague.util.jit import jit
from cleanleague.util.limits import MAX_TEAMS

# Chance and the bots have dice of their own, so that a seed deals the same cards whoever plays.
# Columns of a game's row. BOTS has a bit for each seat.
NODE, RUNNING, BOTS, DEALS_LEFT, TICKS, WIDTH = range(6)
# What a seat has from a match's finished deals: its return, and what it has not been told yet. Then what it had by
# the node of this deal at which it was last told.
ACCOUNT = np.dtype(
    [
        ("total", "f8"),
        ("reward", "f8"),
        ("ticks", "i8"),
        ("told_return", "f8"),
        ("told_ticks", "i4"),
        ("deal_ended", "?"),
    ],
    align=True,
)


@jit
def _any_child(node: np.void, dice: np.void) -> int:
    return int(node["first_child"] + int(uniform(dice, 0.0, 1.0) * node["num_children"]))


@jit
def _chance_child(nodes: np.ndarray, node: np.void, dice: np.void) -> int:
    left, last = uniform(dice, 0.0, 1.0), node["first_child"] + node["num_children"] - 1
    for child in range(node["first_child"], last):
        left -= nodes[child].chance
        if left < 0:
            return child
    return int(last)


@jit
def _decision(nodes: np.ndarray, index: int, seat: int) -> int:
    """The node at which the seat chooses now, or -1."""
    node = nodes[index]
    if node.mover == seat:
        return index
    return int(node.first_child) if node.simultaneous else -1


@jit
def _move(nodes: np.ndarray, game: np.ndarray, dice: np.void, actions: np.ndarray) -> None:
    """Plays one tick: the bots' choices, and the caller's `actions` by seat."""
    for _ in range(1 + nodes[game[NODE]].simultaneous):
        node = nodes[game[NODE]]
        if game[BOTS] >> node.mover & 1:
            game[NODE] = _any_child(node, dice)
            continue
        child, end = node.first_child, node.first_child + node.num_children
        while child < end and nodes[child].action != actions[node.mover]:
            child += 1
        if child == end:
            raise ValueError("An action is outside its mask.")
        game[NODE] = child


@jit
def _move_all(nodes: np.ndarray, games: np.ndarray, dice: np.ndarray, rows: np.ndarray, actions: np.ndarray) -> None:
    by_seat = np.zeros(MAX_TEAMS, np.int64)
    for row, action in enumerate(actions):
        game = rows[0, row]
        by_seat[rows[1, row]] = action
        if row + 1 == len(actions) or rows[0, row + 1] != game:
            _move(nodes, games[game], dice[game, 1], by_seat)


@jit
def _advise(nodes: np.ndarray, games: np.ndarray, dice: np.ndarray, rows: np.ndarray) -> np.ndarray:
    actions = np.zeros(rows.shape[1], np.int64)
    for row, game in enumerate(rows[0]):
        node = nodes[_decision(nodes, games[game, NODE], rows[1, row])]
        actions[row] = nodes[_any_child(node, dice[game, 1])].action
    return actions


@jit
def _book(nodes: np.ndarray, returns: np.ndarray, index: int, accounts: np.ndarray, seat: int) -> None:
    """Adds the seat's reward and ticks since this was last called."""
    account = accounts[seat]
    account.reward += returns[index, seat] - account.told_return
    account.ticks += nodes[index].ticks - account.told_ticks
    account.told_return, account.told_ticks = returns[index, seat], nodes[index].ticks


@jit
def _end_deal(nodes: np.ndarray, returns: np.ndarray, game: np.ndarray, accounts: np.ndarray) -> None:
    for seat in range(len(accounts)):
        _book(nodes, returns, game[NODE], accounts, seat)
        account = accounts[seat]
        account.total += returns[game[NODE], seat]
        account.told_return, account.told_ticks, account.deal_ended = 0.0, 0, True
    game[TICKS] += nodes[game[NODE]].ticks
    game[DEALS_LEFT] -= 1
    if game[DEALS_LEFT]:
        game[NODE] = 0
    else:
        game[RUNNING] = 0


@jit
def _advance(
    nodes: np.ndarray, returns: np.ndarray, games: np.ndarray, accounts: np.ndarray, dice: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Returns [(game, seat, ticks, infostate, terminal), row], the rows' rewards, and the games that have finished."""
    rows, rewards = np.empty((5, 2 * len(games)), np.int32), np.empty(2 * len(games), np.float32)
    ended, no_actions, count, num_ended = np.empty(len(games), np.int64), np.zeros(2, np.int64), 0, 0
    for number, game in enumerate(games):
        first_row = count
        while game[RUNNING] and count == first_row:
            node = nodes[game[NODE]]
            if node.mover == CHANCE:
                game[NODE] = _chance_child(nodes, node, dice[number, 0])
            elif node.mover == TERMINAL:
                _end_deal(nodes, returns, game, accounts[number])
                ended[num_ended] = number
                num_ended += not game[RUNNING]
            else:
                for seat in range(accounts.shape[1]):
                    decision, account = _decision(nodes, game[NODE], seat), accounts[number, seat]
                    if decision >= 0 and not game[BOTS] >> seat & 1:
                        _book(nodes, returns, game[NODE], accounts[number], seat)
                        rows[0, count], rows[1, count], rows[3, count] = number, seat, nodes[decision].infostate
                        rewards[count] = account.reward
                        rows[2, count], rows[4, count] = account.ticks, account.deal_ended
                        account.reward, account.ticks, account.deal_ended = 0.0, 0, False
                        count += 1
                if count == first_row:
                    _move(nodes, game, dice[number, 1], no_actions)
    return rows[:, :count].copy(), rewards[:count], ended[:num_ended]


class TreeBatch(GameBatch):
    """A match is `deals` games in a row, and its score is their mean."""

    def __init__(
        self,
        tree: Tree,
        num_games: int,
        position_at: Callable[[int], Position],
        deals: int = 1,
        seating: Seating = TWO_SEATS,
    ) -> None:
        self._tree, self._position_at, self._deals, self._seating = tree, position_at, deals, seating
        self._games, self._dice = np.zeros((num_games, WIDTH), np.int64), np.zeros((num_games, 2), DICE)
        self._accounts = np.zeros((num_games, seating.count), ACCOUNT)
        self._dice_states, self._account_bytes = self._dice["rng"], self._accounts.view(np.uint8)
        self._rows, self._seeds = np.zeros((5, 0), np.int32), [0] * num_games

    def start(self, game: int, seats: tuple[Seat, ...], seed: int) -> None:
        bots = 0
        for seat in reversed(seats):
            bots = 2 * bots + (seat.bot is not None)
        self._games[game], self._seeds[game] = (0, 1, bots, self._deals, 0), seed
        self._dice_states[game], self._account_bytes[game] = (seed, seed ^ BOT_STREAM), 0

    def _results(self, ended: np.ndarray) -> list[Result]:
        totals, last_rewards, last_ticks = (self._accounts[name][ended].T for name in ("total", "reward", "ticks"))
        by_seat = (map(LastStep, *seat) for seat in zip(last_rewards.tolist(), last_ticks.tolist(), strict=True))
        games, ticks, last_steps = ended.tolist(), self._games[ended, TICKS].tolist(), zip(*by_seat, strict=True)
        means = totals / self._deals
        if self._seating.count > 2:
            endings = map(Ending, games, means.T.tolist(), ticks, last_steps)
            return [ending.result(self._seating, self._seeds[ending.game]) for ending in endings]
        scores = np.round(means[0] - means[1], 9) / 2  # As `Ending.result` has them, but for all games at once.
        return list(map(Result, games, np.sign(scores).astype(int).tolist(), scores.tolist(), ticks, last_steps))

    def recv(self) -> Ready:
        tree = self._tree
        self._rows, rewards, ended = _advance(tree.nodes, tree.returns, self._games, self._accounts, self._dice)
        games, seats, ticks, infostates, terminal = self._rows
        obs, mask = tree.obs.take(infostates, 0), tree.mask.take(infostates, 0)
        return Ready(games, seats, obs, mask, rewards, ticks, terminal != 0, self._results(ended))

    def advice(self) -> np.ndarray:
        return _advise(self._tree.nodes, self._games, self._dice, self._rows)

    def send(self, actions: np.ndarray) -> None:
        if len(actions) != self._rows.shape[1]:
            raise ValueError(f"{self._rows.shape[1]} seats are waiting, but {len(actions)} actions came.")
        _move_all(self._tree.nodes, self._games, self._dice, self._rows, actions)

    def position(self, game: int) -> Position:
        return self._position_at(int(self._games[game, NODE]))

    def render(self, game: int) -> np.ndarray:
        return draw(self.position(game))
