"""Small games whose every move can be checked by hand."""

from dataclasses import dataclass, field
from types import MappingProxyType

import numpy as np
from gymnasium import spaces

from cleanleague.games.interface import Game, GameBatch, LastStep, Ready, Result
from cleanleague.games.traits import Bot

NUM_ACTIONS = 4
BOT_ACTIONS = {"low": 0, "high": 3}
FINISHED = []  # Every finished Table, for tests to read. A fixture empties it.


@dataclass
class Table:
    seats: tuple
    seed: int
    length: int
    moves: tuple = field(default_factory=lambda: ([], []))
    rewards: list = field(default_factory=lambda: [0.0, 0.0])
    ticks: list = field(default_factory=lambda: [0, 0])
    clock: int = 0
    outcome: int = 0


class DuelBatch(GameBatch):
    def __init__(self, rules):
        self.rules, self.tables, self.waiting = rules, {}, []

    def start(self, game, seats, seed):
        self.tables[game] = Table(seats, seed, self.rules.length(seed))

    def observe(self, table, seat):
        return np.array([seat, table.clock / 10, 1], np.float32)

    def move(self, table, action):
        seat = table.clock % 2
        assert self.rules.legal(table.clock)[action], "An illegal move was played."
        table.moves[seat].append(int(action))
        table.rewards[seat], table.ticks[seat] = self.rules.shaping, 0
        table.ticks = [ticks + 1 for ticks in table.ticks]
        table.clock += 1

    def recv(self):
        finished, self.waiting = [], []
        for game, table in sorted(self.tables.items()):
            while table.clock < table.length and (bot := table.seats[table.clock % 2].bot):
                self.move(table, BOT_ACTIONS[bot])
            if table.clock < table.length:
                self.waiting.append((game, table.clock % 2, table))
                continue
            table.outcome = self.rules.outcome(table)
            last = tuple(LastStep(table.rewards[s] + table.outcome * (1 - 2 * s), table.ticks[s]) for s in range(2))
            finished.append(Result(game, table.outcome, table.outcome, table.clock, last))
            FINISHED.append(self.tables.pop(game))
        rows = self.waiting
        return Ready(
            np.array([game for game, _, _ in rows], np.int32),
            np.array([seat for _, seat, _ in rows], np.int32),
            np.array([self.observe(table, seat) for _, seat, table in rows], np.float32).reshape(-1, 3),
            np.array([self.rules.legal(table.clock) for *_, table in rows], np.int8).reshape(-1, NUM_ACTIONS),
            np.array([table.rewards[seat] for _, seat, table in rows], np.float32),
            np.array([table.ticks[seat] for _, seat, table in rows], np.int32),
            np.zeros(len(rows), bool),
            finished,
        )

    def send(self, actions):
        for (*_, table), action in zip(self.waiting, actions, strict=True):
            self.move(table, action)

    def render(self, game):
        return np.zeros((16, 16, 3), np.uint8)


class Duel(Game):
    """The seats take turns to name a number, a tick a move. The higher total wins. Games differ in length."""

    name = "duel"
    settings = MappingProxyType({})
    observation_space = spaces.Box(0, 100, (3,), np.float32)
    action_space = spaces.Discrete(NUM_ACTIONS)
    mask_space = spaces.MultiBinary(NUM_ACTIONS)
    bots = MappingProxyType({name: Bot(random=False) for name in BOT_ACTIONS})
    training_bots = ("low",)
    random = True
    frames_per_second = 10
    defaults = MappingProxyType({"num_selfplay_envs": 8, "num_steps": 8, "num_minibatches": 2, "action_repeat": 1})
    shaping = 0.0

    def length(self, seed):
        return 2 + 2 * (seed % 12)

    def legal(self, clock):
        return [1, 1, 1, 1]

    def outcome(self, table):
        return int(np.sign(sum(table.moves[0]) - sum(table.moves[1])))

    def make_batch(self, num_games, watched=False):
        return DuelBatch(self)

    def original_action(self, action, obs):
        return int(action)


class Costly(Duel):
    """Every move costs more than a win pays."""

    name, shaping = "costly", -5.0


class Masked(Duel):
    name = "masked"

    def legal(self, clock):
        return [1, clock % 3 == 0, clock % 3 == 1, 0]


class Fixed(Duel):
    name, random = "fixed", False

    def length(self, seed):
        return 4


class Lottery(Duel):
    """By the toss of the seed, `high` wins in 5 ticks or loses in 500."""

    name = "lottery"

    def length(self, seed):
        return 5 if seed % 2 else 500

    def outcome(self, table):
        return (1 if table.length == 5 else -1) * (1 if table.seats[0].bot == "high" else -1)


class Brittle(Duel):
    """One game in twenty raises, and takes its whole batch with it."""

    name = "brittle"

    def outcome(self, table):
        if table.seed % 20 == 0:
            raise KeyError("a fault in the engine")
        return super().outcome(table)


class Trap(Duel):
    """The first seat may set a trap, action 1. It wins if the second walks in, by action 2, and otherwise loses."""

    name, bots, training_bots = "trap", MappingProxyType({}), ()

    def length(self, seed):
        return 2

    def legal(self, clock):
        return [0, 0, 1, 1] if clock else [1, 1, 0, 0]

    def outcome(self, table):
        return table.moves[0][0] * (1 if table.moves[1] == [2] else -1)


TOYS = (Duel, Costly, Masked, Fixed, Lottery, Brittle, Trap)
