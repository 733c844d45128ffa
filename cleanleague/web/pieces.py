"""Works out from sample games which kind of thing stands on each cell of an observation, and whose it is."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from cleanleague.games.interface import Game
from cleanleague.web.samples import Samples

NOTHING, UNKNOWN = 0, 1  # The first two kinds. Each of the others is one value in one plane.
MOST_VALUES = 32  # A plane with more holds measurements, and not pieces.


class Pieces:
    def __init__(self, game: Game, seat: int, samples: Samples) -> None:
        self._seat, self._planes_first, self._used = seat, game.planes_first, list[int]()
        planes, moved, movers = (
            np.array([*map(self._planes, samples.obs)]).swapaxes(0, 1),
            samples.moved,
            samples.movers,
        )
        self.marks: list[tuple[int, float]] = []
        # A flag fills its plane. A plane that overlaps the pieces holds their history, or a remark on them.
        is_flag = planes.any((1, 2, 3)) & (planes == planes[:, :, :1, :1]).all((1, 2, 3))
        is_still = (planes == planes[:, :1]).all((1, 2, 3))
        for index in np.argsort(is_still, kind="stable").tolist():
            values = np.setdiff1d(planes[index], [0])
            if not (is_flag[index] or len(values) > MOST_VALUES or planes[self._used][:, planes[index] != 0].any()):
                self._used.append(index)
                self.marks += [(index, value) for value in values.tolist()]
        seen, count = self._kinds(planes), len(self.marks) + 2
        marked = seen[planes[~is_flag & ~is_still].any(0)]
        self.is_grid = np.count_nonzero(marked) > len(marked) / 2  # If not, the pieces are in the planes left out.
        self.height, self.width = seen.shape[1:]
        self._other_side = self._find_other_side(seen, samples, count)
        self.sampled = kinds = np.zeros((len(seen), self.height * self.width), int)
        for number, obs in enumerate(samples.obs):
            kinds[number] = self.read(obs, movers[number], kinds[number - 1])
        came, went = np.zeros((2, count, game.seating.count))
        steps, cells = np.nonzero(kinds[moved] != kinds[moved + 1])
        for tally, when in ((came, moved + 1), (went, moved)):
            np.add.at(tally, (kinds[when[steps], cells], movers[moved[steps]]), 1)
        # A seat's pieces appear through its own moves alone, and those moves do not use them up.
        owns = (came > 0.9 * came.sum(1, keepdims=True)) & (2 * came > went)
        self.owners = np.where(owns.any(1) & owns.any(0).all(), owns.argmax(1), -1)
        changes = (came + went).sum(1) * (self.owners < 0)
        self.empty = NOTHING if changes[NOTHING] else int(changes.argmax())

    def _planes(self, obs: np.ndarray) -> np.ndarray:
        return obs if self._planes_first else np.moveaxis(np.atleast_3d(obs), 2, 0)

    def _kinds(self, planes: np.ndarray) -> np.ndarray:
        kinds: np.ndarray = np.where(planes[self._used].any(0), UNKNOWN, NOTHING)
        for kind, (index, value) in enumerate(self.marks, 2):
            kinds[planes[index] == value] = kind
        return kinds

    def _find_other_side(self, seen: np.ndarray, samples: Samples, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Some games show any seat the mover's view. This order of the cells and of the kinds turns it back."""
        moved, movers, cells = samples.moved, samples.movers, np.arange(seen[0].size).reshape(seen[0].shape)
        handed_over = moved[(movers[moved] == self._seat) & ~np.isin(movers[moved + 1], (self._seat, -1))]
        ours, theirs = (seen.reshape(len(seen), -1)[each] for each in (handed_over, handed_over + 1))
        best, fewest = (cells.ravel(), np.arange(count)), (ours != theirs).sum() * 0.75
        for order in (np.rot90(side, turns).ravel() for side in (cells, cells.T) for turns in range(4)):
            pairs = np.bincount((theirs[:, order] * count + ours).ravel(), minlength=count**2).reshape(count, count)
            renamed = linear_sum_assignment(2 * pairs + np.eye(count), maximize=True)[1]
            if (misses := (renamed[theirs[:, order]] != ours).sum()) < fewest:
                best, fewest = (order, renamed), misses
        return best

    def read(self, obs: np.ndarray, mover: int, before: np.ndarray | None) -> np.ndarray:
        """Each cell's kind. With no mover, the view is taken from the side that changes the position less."""
        (order, renamed), ours = self._other_side, self._kinds(self._planes(obs)).ravel()
        turned: np.ndarray = renamed[ours[order]]
        is_turned = (turned != before).sum() < (ours != before).sum() if mover < 0 else mover != self._seat
        return turned if is_turned else ours
