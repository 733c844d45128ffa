"""TrueSkill fitted to all games at once, so that their order cannot matter.

A checkpoint's skill never changes, so this is the TrueSkill model with tau 0, solved by expectation
propagation. Games of one pair with one outcome are identical factors and share a message, which makes the cost
independent of the number of games. Passing the messages round one at a time crawls when there are many games.
Instead the means take Newton steps toward the same fixed point, where each player's prior balances the pull of
all of its games.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import trueskill
from scipy import sparse, special
from scipy.sparse.linalg import cg

from cleanleague.rating.tally import Tally
from cleanleague.util.errors import require

MU, SIGMA, BETA = trueskill.MU, trueskill.SIGMA, trueskill.BETA
DRAW_MARGIN = float(special.ndtri((trueskill.DRAW_PROBABILITY + 1) / 2)) * math.sqrt(2) * BETA
TOLERANCE = 1e-7
MAX_ITERATIONS = 500


class Rating(NamedTuple):
    mu: float = MU
    sigma: float = SIGMA

    @property
    def trueskill(self) -> float:
        """The cautious estimate that leaderboards rank by."""
        return self.mu - 3 * self.sigma


def match_quality(mu: np.ndarray, sigma: np.ndarray, player: int) -> np.ndarray:
    """TrueSkill's measure of how even, and so how informative, the player's game against each other would be."""
    variance = 2 * BETA**2 + sigma**2 + sigma[player] ** 2
    return np.sqrt(2 * BETA**2 / variance) * np.exp(-((mu - mu[player]) ** 2) / (2 * variance))


def _pull(lead: np.ndarray, variance: np.ndarray, drawn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Slope and curvature of one game's log-likelihood in the winner's lead. Logs keep wide upsets finite."""
    scale = np.sqrt(variance + 2 * BETA**2)
    # Either outcome bounds a standard normal: a win from above, and a draw from both sides.
    distance = np.where(drawn, -np.abs(lead), lead)
    upper = np.where(drawn, distance + DRAW_MARGIN, distance - DRAW_MARGIN) / scale
    lower = (distance - DRAW_MARGIN) / scale
    log_mass = special.log_ndtr(upper)
    log_mass[drawn] += np.log1p(-np.exp(special.log_ndtr(lower[drawn]) - log_mass[drawn]))
    at_upper, at_lower = (np.exp(-(edge**2) / 2 - log_mass) / math.sqrt(2 * math.pi) for edge in (upper, lower))
    at_lower[~drawn] = 0
    slope = at_upper - at_lower
    curvature = np.clip(slope**2 + upper * at_upper - lower * at_lower, 0, 1)
    return np.where(drawn & (lead > 0), -slope, slope) / scale, curvature / scale**2


def fit_ratings(
    tally: Tally, players: Iterable[str] = (), anchors: Mapping[str, Rating] | None = None
) -> dict[str, Rating]:
    """Rate everyone in `tally` and `players`. Anchors keep the ratings that they are given."""
    anchors = anchors or {}
    pairs = list(tally.pairs())
    names = sorted({*players, *(name for pair in pairs for name in pair[:2])})
    index = {name: number for number, name in enumerate(names)}
    factors = [
        (index[winner], index[loser], is_draw, count)
        for a, b, wins, draws, losses in pairs
        for winner, loser, is_draw, count in ((a, b, 0, wins), (a, b, 1, draws), (b, a, 0, losses))
        if count and not (a in anchors and b in anchors)
    ]
    if not factors:
        return {name: anchors.get(name, Rating()) for name in names}
    table = np.array(factors)
    ends, drawn, counts = table[:, :2].T, table[:, 2].astype(bool), table[:, 3].astype(float)
    free = np.array([name not in anchors for name in names])
    mu, prior_sigma = np.array([anchors.get(name, Rating()) for name in names], float).T.copy()
    prior_mu, prior_precision = mu.copy(), np.maximum(prior_sigma, 1e-6) ** -2

    moves = free[ends].astype(float)  # An anchor takes no message.
    factor_rows = np.tile(np.arange(len(table)), 2)
    signs = sparse.csr_array(((moves * [[1], [-1]]).ravel(), (factor_rows, ends.ravel())), (len(table), len(names)))
    messages = np.zeros(ends.shape)  # The precision that one game lends to its winner and to its loser.
    precision = prior_precision
    slope = np.zeros(len(table))
    for iteration in range(MAX_ITERATIONS):
        # Each game is judged by its players' ratings without that game. Their lead then solves
        # cavity_lead + give * slope(cavity_lead) = lead, which is smooth and monotonic.
        cavity_variance = 1 / (precision[ends] - messages)
        variance, give = cavity_variance.sum(0), (cavity_variance * moves).sum(0)
        lead = mu[ends[0]] - mu[ends[1]]
        cavity_lead = lead - give * slope
        for _ in range(3):
            slope, curvature = _pull(cavity_lead, variance, drawn)
            correction = (lead - cavity_lead - give * slope) / (1 - give * curvature)
            cavity_lead, slope = cavity_lead + correction, slope - curvature * correction

        imbalance = signs.T @ (counts * slope) - prior_precision * (mu - prior_mu)
        stiffness = sparse.diags_array(counts * curvature / (1 - give * curvature))
        hessian = signs.T @ stiffness @ signs + sparse.diags_array(prior_precision)
        step, _ = cg(hessian, imbalance, rtol=1e-8, M=sparse.diags_array(1 / hessian.diagonal()))
        # Curvature far away says little, so long steps are cut short.
        mu += step * min(1.0, 2 * BETA / max(np.abs(step).max(), TOLERANCE))

        # The spread feeds back into the means. Damping, stronger when it is slow to settle, stops any see-saw.
        rate = 0.8 if iteration < 50 else 0.3
        messages += (moves * curvature / (1 - cavity_variance * curvature) - messages) * rate
        old_sigma = precision**-0.5
        precision = prior_precision + np.bincount(ends.ravel(), (messages * counts).ravel(), len(names))
        if max(np.abs(step).max(), np.abs(precision**-0.5 - old_sigma).max()) < TOLERANCE:
            break
    else:
        require(np.abs(step).max() <= 1e-3, "These results give no settled ratings. Add games between more pairs.")
    return {name: anchors.get(name, Rating(float(mu[i]), float(precision[i] ** -0.5))) for name, i in index.items()}
