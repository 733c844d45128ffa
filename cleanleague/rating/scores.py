"""Mean scores with their errors: of each pair, and of each player against the whole field."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import cg

from cleanleague.rating.tally import Tally

Z_95 = 1.959964
DOUBT_GAMES = 4  # As in Wilson's interval, so that a few like results do not look certain.
HALF_WEIGHT_GAMES = 20  # A pair's weight levels off, since its games say nothing of how either does against others.


class Estimate(NamedTuple):
    mean: float
    games: int
    deviation: float  # The sum of the scores' squared distances from their mean.
    doubt: float  # What one more game might add to that. Both are 0 if every possible game has been played.

    @property
    def error(self) -> float:
        """The standard error."""
        return math.sqrt(self.deviation + DOUBT_GAMES * self.doubt) / self.games


class FieldScore(NamedTuple):
    """A player's mean score if it met all the others equally often."""

    mean: float
    error: float
    group: int  # Only players whom a chain of games joins can be compared.

    @property
    def interval(self) -> tuple[float, float, float]:
        """The mean, and the ends of its 95% interval."""
        return self.mean, self.mean - Z_95 * self.error, self.mean + Z_95 * self.error

    def __str__(self) -> str:
        return f"{signed(self.mean)} +/- {signed(Z_95 * self.error)[1:]}"


def signed(score: float) -> str:
    """Three or four digits, whatever the game's scale."""
    size = abs(score)
    style = "+,.0f" if size >= 1000 else "+.1f" if size >= 10 else "+.1e" if 1e-9 < size < 1e-3 else "+.3f"
    return format(score if size > 1e-9 else 0.0, style)


def _estimates(sums: Mapping[tuple[str, str], list[float]], tally: Tally) -> dict[tuple[str, str], Estimate]:
    if not sums:
        return {}
    pairs = sorted(sums)
    games, total, squares = np.array([sums[pair] for pair in pairs]).T
    is_luck = np.array([pair not in tally.exact for pair in pairs])
    deviations = is_luck * np.maximum(squares - total**2 / games, 0)
    doubts = is_luck * np.maximum(squares / games, squares.sum() / games.sum())
    found = map(Estimate, (total / games).tolist(), map(int, games), deviations.tolist(), doubts.tolist())
    return dict(zip(pairs, found, strict=True))


def pair_scores(tally: Tally) -> dict[tuple[str, str], Estimate]:
    """For each pair with scored games, the mean score of the name that sorts first."""
    return _estimates(tally.score_sums, tally)


def _fit(estimates: Mapping[tuple[str, str], Estimate]) -> dict[str, FieldScore]:
    """Least squares, taking a pair's mean for the difference of two strengths (Massey's method)."""
    if not estimates:
        return {}
    names = sorted({name for pair in estimates for name in pair})
    index = {name: number for number, name in enumerate(names)}
    ends = np.array([[index[name] for name in pair] for pair in estimates])
    means, games, deviations, doubts = np.array(list(estimates.values())).T
    errors = np.sqrt(deviations + doubts) / games  # A player gets the rest of the doubt once, and not for each pair.
    weights = np.where(errors > 0, games / (games + HALF_WEIGHT_GAMES), 1)
    signs = sparse.csr_array((np.tile([1.0, -1.0], len(ends)), (np.arange(len(ends)).repeat(2), ends.ravel())))
    laplacian = signs.T @ sparse.diags_array(weights) @ signs
    total_weight = laplacian.diagonal()
    strength, _ = cg(laplacian, signs.T @ (weights * means), rtol=1e-10, M=sparse.diags_array(1 / total_weight))
    num_groups, groups = connected_components(laplacian, directed=False)
    sizes = np.bincount(groups)[groups]
    against_field = (strength - np.bincount(groups, strength)[groups] / sizes) * sizes / (sizes - 1)

    # Beside the luck of the games there is that of the draw: the opponents that it has not met may suit it or not.
    spare = len(ends) - len(names) + num_groups
    misfit = np.average((means - signs @ strength) ** 2, weights=weights) * len(ends) / max(spare, 1)
    matchups = max(0.0, misfit - np.average(errors**2, weights=weights))
    unmet = 1 - np.bincount(ends.ravel()) / (sizes - 1)
    variance = abs(signs).T @ (weights * errors) ** 2 + matchups * unmet * (abs(signs).T @ weights**2)
    doubt = (DOUBT_GAMES - 1) * (abs(signs).T @ (weights * doubts)) / total_weight / (abs(signs).T @ games) ** 2
    field_errors = np.sqrt(variance / total_weight**2 + doubt).tolist()
    return dict(zip(names, map(FieldScore, against_field.tolist(), field_errors, groups.tolist()), strict=True))


def fit_scores(tally: Tally) -> dict[str, FieldScore]:
    """For every player with a scored game. After an even round-robin, it is the plain mean."""
    return _fit(pair_scores(tally))


def find_disagreement(tally: Tally) -> tuple[str, str] | None:
    """A player who clearly wins more than another and clearly scores less, and that other.

    Wins get the same fit as scores here, so that only the results can differ, and never the method.
    """
    records = {pair: tally.record(*pair) for pair in tally.score_sums}
    outcomes = {pair: [float(w + d + lost), w - lost, w + lost] for pair, (w, d, lost) in records.items()}
    by_wins, by_score = _fit(_estimates(outcomes, tally)), fit_scores(tally)
    groups = defaultdict(list)
    for name, score in by_score.items():
        groups[score.group].append(name)
    found = []
    for names in groups.values():
        z = max(Z_95, -special.ndtri(0.025 / len(names) ** 2) / 2**0.5)  # More players, more chances of a fluke.
        (wins, wins_error, _), (score, score_error, _) = (
            np.array([fit[name] for name in names]).T for fit in (by_wins, by_score)
        )
        # Rounding must not part two exact results that are equal.
        wins_reach, score_reach = z * wins_error + 1e-6, z * score_error + 1e-6 * np.abs(score).max()
        order = np.argsort(wins + wins_reach, kind="stable")
        best_low = np.maximum.accumulate(np.append(-np.inf, (score - score_reach)[order]))
        num_below = np.searchsorted((wins + wins_reach)[order], wins - wins_reach)
        gaps = best_low[num_below] - (score + score_reach)
        if gaps[winner := int(gaps.argmax())] > 0:
            below = order[: num_below[winner]]
            found.append((gaps[winner], names[winner], names[below[(score - score_reach)[below].argmax()]]))
    return max(found)[1:] if found else None
