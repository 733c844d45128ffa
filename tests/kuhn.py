"""Kuhn poker, in which the player who takes the most pots need not take the most chips."""

import random
from types import MappingProxyType

import numpy as np
from gymnasium import spaces

from cleanleague.games.interface import Game, GameBatch, LastStep, Ready, Result
from cleanleague.games.traits import Bot

TURNS = ("", "p", "b", "pb")  # What went before: a pass or a bet.
# Each bot's chance of betting at each turn, with a jack, a queen and a king.
STRATEGIES = {
    "random": [(0.5, 0.5, 0.5)] * 4,
    "always_bet": [(1, 1, 1)] * 4,
    "kings_only": [(0, 0, 1)] * 4,
    "equilibrium": [(0, 0, 0), (1 / 3, 0, 1), (0, 1 / 3, 1), (0, 1 / 3, 1)],
}


def chips(cards, moves):
    """The first seat's, or None while the hand goes on."""
    showdown = 1 if cards[0] > cards[1] else -1
    return {"pp": showdown, "bp": 1, "pbp": -1, "bb": 2 * showdown, "pbb": 2 * showdown}.get(moves)


def exact_chips(player, opponent):
    """The mean over both seats and all deals."""

    def value(seats, cards, moves):
        if (paid := chips(cards, moves)) is not None:
            return paid
        bet = STRATEGIES[seats[len(moves) % 2]][TURNS.index(moves)][cards[len(moves) % 2]]
        return bet * value(seats, cards, moves + "b") + (1 - bet) * value(seats, cards, moves + "p")

    deals = [(a, b) for a in range(3) for b in range(3) if a != b]
    return sum(value((player, opponent), cards, "") - value((opponent, player), cards, "") for cards in deals) / 12


class KuhnBatch(GameBatch):
    def __init__(self):
        self.hands, self.moves, self.waiting = {}, {}, []

    def start(self, game, seats, seed):
        dice = random.Random(seed)
        self.hands[game], self.moves[game] = (seats, dice.sample(range(3), 2), dice), ""

    def recv(self):
        finished, obs, self.waiting = [], [], []
        for game, (seats, cards, dice) in list(self.hands.items()):
            moves = self.moves[game]
            while (paid := chips(cards, moves)) is None and (bot := seats[len(moves) % 2].bot):
                moves += "pb"[dice.random() < STRATEGIES[bot][TURNS.index(moves)][cards[len(moves) % 2]]]
            self.moves[game] = moves
            if paid is None:
                self.waiting.append(game)
                obs.append(3 * TURNS.index(moves) + cards[len(moves) % 2])
            else:
                last_steps = (LastStep(paid, 1), LastStep(-paid, 1))
                finished.append(Result(game, 1 if paid > 0 else -1, paid, len(moves), last_steps))
                del self.hands[game]
        count, games = len(obs), np.array(self.waiting, np.int32)
        seats = np.array([len(self.moves[game]) % 2 for game in self.waiting], np.int32)
        rest = (np.zeros(count, np.float32), np.ones(count, np.int32), np.zeros(count, bool))
        return Ready(games, seats, np.eye(12, dtype=np.float32)[obs], np.ones((count, 2), np.int8), *rest, finished)

    def send(self, actions):
        for game, action in zip(self.waiting, actions, strict=True):
            self.moves[game] += "pb"[action]


class Kuhn(Game):
    name, rank_by = "kuhn", "score"
    observation_space = spaces.Box(0, 1, (12,), np.float32)
    action_space = spaces.Discrete(2)
    bots = MappingProxyType({name: Bot(random=name in ("random", "equilibrium")) for name in STRATEGIES})

    def make_batch(self, num_games, watched=False):
        return KuhnBatch()
