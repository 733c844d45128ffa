"""Games that are plain classes, small enough to be solved by hand."""

import numpy as np


class Pile:
    """Take one to three stones. Whoever takes the last one wins, so the right move leaves a multiple of four."""

    num_actions = 3

    def __init__(self, stones=10):
        self.stones, self.moves = stones, []

    def current_player(self):
        return len(self.moves) % 2

    def legal_actions(self):
        return list(range(min(3, self.stones)))

    def apply_action(self, action):
        self.stones -= action + 1
        self.moves.append(action)

    def is_terminal(self):
        return self.stones == 0

    def returns(self):
        return [1, -1] if len(self.moves) % 2 else [-1, 1]

    def observation_tensor(self, player):
        return np.arange(16) == self.stones


class Gamble:
    """Seat 0 settles for a draw, or takes a bet that it wins with the given chance."""

    num_actions = 2

    def __init__(self, chance=0.8):
        self.chance, self.moves = chance, ()

    def current_player(self):
        return -1 if self.moves else 0

    def legal_actions(self):
        return [0, 1]

    def chance_outcomes(self):
        return [(0, self.chance), (1, 1 - self.chance)]

    def apply_action(self, action):
        self.moves += (action,)

    def is_terminal(self):
        return self.moves == (0,) or len(self.moves) == 2

    def returns(self):
        return {(0,): [0, 0], (1, 0): [1, -1], (1, 1): [-1, 1]}[self.moves]

    def observation_tensor(self, player):
        return [len(self.moves)]


class Pennies(Gamble):
    """Seat 1 chooses without seeing the choice of seat 0."""

    def current_player(self):
        return len(self.moves)

    def is_terminal(self):
        return len(self.moves) == 2

    def returns(self):
        return [1, -1] if self.moves[0] == self.moves[1] else [-1, 1]


class LateCard(Gamble):
    """Two open moves, and then a card that nobody sees. Eighty moves later, it decides who wins, and how much."""

    def current_player(self):
        return -1 if len(self.moves) == 2 else len(self.moves) % 2

    def chance_outcomes(self):
        return [(card, 0.25) for card in range(4)]

    def is_terminal(self):
        return len(self.moves) == 83

    def returns(self):
        return [self.moves[2] - 1.5, 1.5 - self.moves[2]]

    def observation_tensor(self, player):
        return [len(self.moves), sum(self.moves[:2])]


class Shuffled(Pile):
    def __init__(self):
        super().__init__(int(np.random.default_rng().integers(5, 16)))


class Claim:
    """Players claim the cells of a 3 x 4 board in one of two ways, and `order` numbers the actions."""

    def __init__(self, order="rck", passes=0, planes_first=False):
        sizes = {"r": 3, "c": 4, "k": 2}
        numbers = np.arange(24).reshape([sizes[axis] for axis in order]) + passes
        self.numbers, self.planes_first = numbers.transpose([order.index(axis) for axis in "rck"]), planes_first
        self.num_actions, self.board = 24 + passes, np.zeros((3, 4, 2))

    def current_player(self):
        return int(self.board.sum()) % 2

    def legal_actions(self):
        return self.numbers[self.board.sum(2) == 0].ravel().tolist()

    def apply_action(self, action):
        row, column, _ = np.argwhere(self.numbers == action)[0]
        self.board[row, column, self.current_player()] = 1

    def is_terminal(self):
        return self.board.sum() == 9

    def returns(self):
        return [self.board[0, 0, 0], self.board[0, 0, 1]]  # The corner decides.

    def observation_tensor(self, player):
        return self.board.transpose(2, 0, 1) if self.planes_first else self.board
