import numpy as np

SIZE = 7
STEPS = [(0, 1), (0, -1), (1, 0), (-1, 0), (1, -1), (-1, 1)]


class Hex:
    """X joins the top to the bottom, and O joins the left to the right."""

    num_actions = SIZE * SIZE

    def __init__(self) -> None:
        self.owners: dict[tuple[int, int], int] = {}
        self.free, self.winner = list(range(self.num_actions)), -1

    def current_player(self) -> int:
        return len(self.owners) % 2

    def legal_actions(self) -> list[int]:
        return self.free

    def apply_action(self, action: int) -> None:
        player, group = self.current_player(), [divmod(action, SIZE)]
        self.owners[group[0]] = player
        self.free.remove(action)
        for row, column in group:  # It grows until it holds every stone that touches the new one.
            for down, right in STEPS:
                cell = row + down, column + right
                if self.owners.get(cell) == player and cell not in group:
                    group.append(cell)
        if len({cell[player] for cell in group}) == SIZE:
            self.winner = player

    def is_terminal(self) -> bool:
        return self.winner >= 0

    def returns(self) -> list[int]:
        return [1, -1] if self.winner == 0 else [-1, 1]

    def observation_tensor(self, player: int) -> np.ndarray:
        planes = np.zeros((SIZE, SIZE, 2), np.float32)
        for (row, column), owner in self.owners.items():
            planes[row, column, owner] = 1
        return planes

    def clone(self) -> "Hex":
        twin = Hex()
        twin.owners, twin.free, twin.winner = dict(self.owners), list(self.free), self.winner
        return twin

    def __str__(self) -> str:
        rows = [["XO."[self.owners.get((row, column), 2)] for column in range(SIZE)] for row in range(SIZE)]
        return "\n".join(" " * number + " ".join(row) for number, row in enumerate(rows))
