"""Games for play.py's page, written in the ways that make a board hard to read."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

ROWS, COLUMNS = 5, 4
SHOWS_EVERYTHING = True


class Pawns:
    """Reach the far row. A pawn steps ahead, or captures diagonally.

    Both its observation and its actions are from the mover's side, whichever player is asked about.
    """

    num_actions = ROWS * COLUMNS * 3

    def __init__(self):
        self.board, self.mover = np.zeros((ROWS, COLUMNS), int), 0
        self.board[-1], self.board[0] = 1, -1

    def current_player(self):
        return self.mover

    def legal_actions(self):
        if (self.board[-1] == -1).any():
            return []
        return [
            int((row * COLUMNS + column) * 3 + way + 1)
            for row, column in np.argwhere(self.board == 1)
            for way in (-1, 0, 1)
            if 0 <= column + way < COLUMNS and self.board[row - 1, column + way] == -abs(way)
        ]

    def apply_action(self, action):
        row, column = divmod(action // 3, COLUMNS)
        self.board[row, column], self.board[row - 1, column + action % 3 - 1] = 0, 1
        self.board, self.mover = -self.board[::-1, ::-1], 1 - self.mover

    def is_terminal(self):
        return not self.legal_actions()

    def returns(self):
        return [1, -1] if self.mover else [-1, 1]

    def observation_tensor(self, player):
        return self.board

    def owners(self, seat):
        """The truth: each cell's seat or -1, as that seat would see the board."""
        owners = np.select([self.board == 1, self.board == -1], [self.mover, 1 - self.mover], -1)
        return owners if seat == self.mover else owners[::-1, ::-1]


class PawnsEnv(AECEnv):
    """The same, as a game that cannot be copied. Its text has seat 0 at the bottom."""

    possible_agents = ("south", "north")
    metadata = {"render_modes": ["ansi"]}  # noqa: RUF012

    def __init__(self):
        self.render_mode = None

    def observation_space(self, agent):
        return spaces.Box(0, 1, (ROWS, COLUMNS, 2), np.int8)

    def action_space(self, agent):
        return spaces.Discrete(Pawns.num_actions)

    def reset(self, seed=None, options=None):
        self.pawns, self.agents = Pawns(), list(self.possible_agents)
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.offer_moves()

    def offer_moves(self):
        mask = np.isin(np.arange(Pawns.num_actions), self.pawns.legal_actions()).astype(np.int8)
        self.infos = {agent: {"action_mask": mask} for agent in self.agents}
        self.agent_selection = self.possible_agents[self.pawns.mover]

    def observe(self, agent):
        owners = self.pawns.owners(seat := self.possible_agents.index(agent))
        return np.stack([owners == seat, owners == 1 - seat], 2).astype(np.int8)

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self.pawns.apply_action(int(action))
        self.offer_moves()
        if self.pawns.is_terminal():
            self.rewards = dict(zip(self.agents, self.pawns.returns(), strict=True))
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()

    def render(self):
        if self.render_mode == "ansi":
            return "\n".join(" ".join("SN."[owner] for owner in row) for row in self.pawns.owners(0))
