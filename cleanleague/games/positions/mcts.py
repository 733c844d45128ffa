"""Monte Carlo tree search with a solver. The `mcts<N>` bots score a leaf by a random game, and checkpoints by value."""

import math
import random
from collections.abc import Sequence

from cleanleague.games.interface import Game
from cleanleague.games.positions import CHANCE, Position, chance_outcome
from cleanleague.games.table_batch import MAX_TICKS, between_games
from cleanleague.util.errors import UserError

UCT_EXPLORATION = 1.4  # As is usual with OpenSpiel's MCTSBot.
PUCT_EXPLORATION = 1.5
UNTRIED_PENALTY = 0.1  # With priors, a move that has not been tried counts as this much worse than its position.


class Node:
    __slots__ = ("action", "children", "mover", "prior", "proven", "total", "visits")

    def __init__(self, action: int, prior: float | None = None) -> None:
        self.action, self.prior, self.mover = action, prior, CHANCE
        self.children: list[Node] = []
        self.visits, self.total = 0, 0.0  # The total is of the payoffs of whoever chose this move.
        self.proven: Sequence[float] | None = None  # The payoffs under perfect play, once they are known.


class SearchTree:
    """One simulation is `descend`, and then `back_up` with an estimate of the leaf that it returned."""

    def __init__(self, game: Game, position: Position, dice: random.Random) -> None:
        self._game, self._position, self._dice = game, position, dice
        self._root, self._path, self._by_wins = Node(0), list[Node](), game.rank_by == "wins"
        self._size = float(self._by_wins)  # Of the payoffs. Exploration is in proportion to it.
        self._root_total = 0.0

    @property
    def is_decided(self) -> bool:
        return self._root.proven is not None or len(self._root.children) == 1

    def descend(self) -> Position | None:
        """A copy of the position at a new leaf. None if that needs no estimate, since its result is known."""
        node, position = self._root, self._position.clone()
        self._path = [node]
        while node.proven is None:
            if position.is_terminal():
                node.proven = self._game.payoffs(position)
                break
            node.mover = position.current_player()
            if node.mover == CHANCE:
                outcomes = list(position.chance_outcomes())
                node.children = node.children or [Node(outcome) for outcome, _ in outcomes]
                drawn = chance_outcome(outcomes, self._dice.random())
                node = next(child for child in node.children if child.action == drawn)
            elif not node.visits:
                return position
            else:
                if not node.children:
                    node.children = [*map(Node, position.legal_actions())]
                    self._dice.shuffle(node.children)
                node = self._by_uct(node) if node.children[0].prior is None else self._by_puct(node)
            position.apply_action(node.action)
            self._path.append(node)
        self.back_up(node.proven or ())
        return None

    def _by_uct(self, node: Node) -> Node:
        if node.visits <= len(node.children):
            return node.children[node.visits - 1]
        reach, seat = UCT_EXPLORATION * self._size * math.sqrt(math.log(node.visits)), node.mover
        return max(
            node.children, key=lambda c: c.proven[seat] if c.proven else c.total / c.visits + reach / c.visits**0.5
        )

    def _by_puct(self, node: Node) -> Node:
        reach, seat = PUCT_EXPLORATION * self._size * math.sqrt(node.visits), node.mover
        chooser = self._path[-2].mover if len(self._path) > 1 else seat
        total = self._root_total if node is self._root else node.total
        untried = (1 if max(chooser, 0) == seat else -1) * total / node.visits - UNTRIED_PENALTY * self._size

        def promise(child: Node) -> float:
            value = child.proven[seat] if child.proven else child.total / child.visits if child.visits else untried
            return value + (0 if child.proven else reach * (child.prior or 0) / (1 + child.visits))

        return max(node.children, key=promise)

    def back_up(self, payoffs: Sequence[float], priors: Sequence[tuple[int, float]] = ()) -> None:
        """`priors` are for the leaf's legal actions. They need a zero-sum game for two."""
        path = self._path
        if priors:
            path[-1].children = [Node(*each) for each in priors]
        if not self._by_wins:
            self._size = max(self._size, *map(abs, payoffs))
        self._root.visits += 1
        self._root_total += payoffs[self._root.mover]
        for parent, child in zip(path[-2::-1], path[:0:-1], strict=True):
            child.visits += 1
            child.total += payoffs[max(parent.mover, 0)]  # After chance, it is kept for seat 0.
            if child.proven and parent.mover != CHANCE:
                known, seat = [each.proven for each in parent.children if each.proven], parent.mover
                best = max(known, key=lambda own: own[seat])
                if len(known) == len(parent.children) or (self._by_wins and best[seat] == 1):
                    parent.proven = best

    def best_move(self) -> int:
        """A proven win, or else the most visited move that is not a proven loss."""
        root = self._root
        trusts_proofs = self._by_wins or root.proven is not None

        def rank(child: Node) -> tuple[float, int, float]:
            proven = child.proven[root.mover] if child.proven and trusts_proofs else 0
            return proven, child.visits, child.prior or child.total

        if not root.children:  # A single simulation has not looked at any move.
            return int(self._dice.choice(list(self._position.legal_actions())))
        return int(max(root.children, key=rank).action)


def play_out(position: Position, dice: random.Random) -> Position:
    """Plays random moves to the end, in place."""
    roll = dice.random
    for _ in range(MAX_TICKS):
        if position.is_terminal():
            return position
        if position.current_player() == CHANCE:
            position.apply_action(chance_outcome(position.chance_outcomes(), roll()))
        else:
            legal = position.legal_actions()
            position.apply_action(legal[int(roll() * len(legal))])
    raise UserError(f"A game of random moves has not ended after {MAX_TICKS:,} of them. Give it a move limit.")


def mcts_move(game: Game, position: Position, simulations: int, dice: random.Random) -> int:
    tree = SearchTree(game, position, dice)
    for _ in range(simulations):
        if (leaf := tree.descend()) is not None:
            tree.back_up(game.payoffs(play_out(leaf, dice)))
        if tree.is_decided:
            break
        between_games.get()()
    return tree.best_move()
