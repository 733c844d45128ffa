"""Walks a small OpenSpiel game into a `Tree`."""

import math
import random
from array import array
from collections.abc import Hashable
from typing import Any

import numpy as np
import pyspiel

from cleanleague.games.openspiel.rules import Rules
from cleanleague.games.openspiel.view import View
from cleanleague.games.positions.batch import Table, choices, play
from cleanleague.games.tree import CHANCE, NODE, TERMINAL, Tree
from cleanleague.util import heartbeat

MAX_NODES = 600_000  # Room for tic-tac-toe's 549,946.
MAX_TABLE_BYTES = 1 << 27
MAX_DEPTH = 200
NUM_PROBES, INPUT_GAMES = 200, 4


class _TooLarge(Exception):
    pass


def _looks_small(rules: Rules) -> bool:
    """Knuth's estimate from random games, so that a large tree is given up in milliseconds."""
    dice, total = random.Random(0), 0
    for _ in range(NUM_PROBES):
        state, width = rules.new_state(0), 1
        for _ in range(MAX_DEPTH):
            if state.is_terminal():
                break
            options = {CHANCE: state.legal_actions()} if state.is_chance_node() else choices(state)
            width *= math.prod(map(len, options.values()))
            total += width
            if total > 1.25 * MAX_NODES * NUM_PROBES:
                return False
            play(state, {mover: dice.choice(legal) for mover, legal in options.items()})
        else:
            return False
    return True


def has_small_inputs(rules: Rules, view: View) -> bool:
    """Whether a few random games show only values between -1 and 1, such as flags."""
    for seed in range(INPUT_GAMES):
        table = Table(rules.new_state(seed), seed)
        while table.waiting and table.ticks < MAX_DEPTH:
            if any(max(map(abs, view.tensor(table.state, seat))) > 1 for seat in table.waiting):
                return False
            table.step({})
    return True


def hides_information(rules: Rules) -> bool:
    return bool(rules.type.information == pyspiel.GameType.Information.IMPERFECT_INFORMATION)


class _Walk:
    """Depth first, so that only one line of states is held at a time."""

    def __init__(self, rules: Rules, view: View) -> None:
        self.nodes = np.zeros(MAX_NODES, NODE)  # Pages that are never written take no memory.
        self.returns = np.zeros((MAX_NODES, rules.seating.count))
        self.count = 1
        self.infostates: dict[tuple[int, bytes, tuple[int, ...]], int] = {}
        self._infosets: dict[Hashable, int] = {}
        self._rules, self._view = rules, view
        self._by_string = hides_information(rules) and rules.type.provides_information_state_string

    def visit(self, state: Any, index: int, parent: int, action: int, chance: float, ticks: int, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise _TooLarge
        self.returns[index], arrival = self._rules.returns(state), (chance, parent, action)
        if state.is_terminal():
            self.nodes[index] = (*arrival, 0, 0, 0, 0, ticks, TERMINAL, False)
            return
        heartbeat.beat()
        if state.is_chance_node():
            outcomes = state.chance_outcomes()
            first = self._reserve(len(outcomes))
            self.nodes[index] = (*arrival, first, len(outcomes), 0, 0, ticks, CHANCE, False)
            for child, (outcome, probability) in enumerate(outcomes, first):
                self.visit(state.child(outcome), child, index, outcome, probability, ticks, depth + 1)
            return
        (seat, legal), *others = choices(state).items()
        first = self._reserve(len(legal))
        self.nodes[index] = (
            *arrival,
            first,
            len(legal),
            *self._seen(state, index, seat, legal),
            ticks,
            seat,
            others != [],
        )
        if not others:
            for child, own in enumerate(legal, first):
                self.visit(_after(state, {seat: own}), child, index, own, 0, ticks + 1, depth + 1)
            return
        if self._rules.seating.count > 2:  # A tree holds simultaneous moves of two seats only.
            raise _TooLarge
        replies = others[0][1]
        seen = self._seen(state, index, 1, replies)
        for half, own in enumerate(legal, first):
            below = self._reserve(len(replies))
            self.returns[half] = self.returns[index]
            self.nodes[half] = (0, index, own, below, len(replies), *seen, ticks, 1, False)
            for child, reply in enumerate(replies, below):
                self.visit(_after(state, {0: own, 1: reply}), child, half, reply, 0, ticks + 1, depth + 1)

    def _reserve(self, count: int) -> int:
        self.count += count
        if self.count > MAX_NODES:
            raise _TooLarge
        return self.count - count

    def _seen(self, state: Any, index: int, seat: int, legal: list[int]) -> tuple[int, int]:
        """The infostate and the information set."""
        key = (seat, array("f", self._view.tensor(state, seat)).tobytes(), tuple(legal))
        infostate = self.infostates.setdefault(key, len(self.infostates))
        if len(self.infostates) * (4 * math.prod(self._view.shape) + self._view.num_actions) > MAX_TABLE_BYTES:
            raise _TooLarge
        if not self._by_string:
            return infostate, self._rules.seating.count * index + seat
        return infostate, self._infosets.setdefault((seat, state.information_state_string(seat)), len(self._infosets))


def _after(state: Any, actions: dict[int, int]) -> Any:
    child = state.clone()
    play(child, actions)
    return child


def unfold(rules: Rules, view: View) -> Tree | None:
    """None if the tree is too large, or if the game does not list its chance outcomes."""
    if rules.hides_chance or not _looks_small(rules):
        return None
    walk = _Walk(rules, view)
    try:
        walk.visit(rules.new_state(0), 0, 0, 0, 0, 0, 0)
    except _TooLarge:
        return None
    if not walk.infostates:
        return None
    seats, tensors, legal = zip(*walk.infostates, strict=True)
    mask = np.zeros((len(seats), view.num_actions), np.int8)
    for row, actions in enumerate(legal):
        mask[row, list(actions)] = 1
    obs = view.arrange(np.frombuffer(b"".join(tensors), np.float32).reshape(len(seats), -1), seats)
    return Tree(walk.nodes[: walk.count].copy(), walk.returns[: walk.count].copy(), obs, mask)


def state_at(rules: Rules, tree: Tree, index: int) -> Any:
    path = []
    while index:
        path.append(tree.nodes[index])
        index = path[-1]["parent"]
    state, actions = rules.new_state(0), {}
    for node in reversed(path):
        parent = tree.nodes[node["parent"]]
        actions[int(parent["mover"])] = int(node["action"])
        if not parent["simultaneous"]:
            play(state, actions)
            actions = {}
    return state
