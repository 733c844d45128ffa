"""Equilibria of zero-sum tables: Nash averaging (Balduzzi et al. 2018) and the value of a game."""

import numpy as np
from scipy import linalg, optimize


def game_value(payoffs: np.ndarray) -> float:
    """What the best mix of rows is sure to get against any mix of columns."""
    if (floor := payoffs.min(1).max()) == payoffs.max(0).min():  # No mix is needed, as with a single row or column.
        return float(floor)
    rows, columns = payoffs.shape
    solution = optimize.linprog(
        np.append(np.zeros(rows), -1),
        A_ub=np.column_stack([-payoffs.T, np.ones(columns)]),
        b_ub=np.zeros(columns),
        A_eq=[np.append(np.ones(rows), 0)],
        b_eq=[1],
        bounds=[(0, None)] * rows + [(None, None)],
    )
    return float(-solution.fun)


def max_entropy_nash(margins: np.ndarray) -> np.ndarray:
    """The most evenly spread mix of players that no player beats. `margins` must be antisymmetric."""
    size = len(margins)
    # In such a game each player is either in some equilibrium or loses to one (Tucker's theorem). Asking for
    # one or the other of every player finds an equilibrium that uses everyone who can be used.
    solution = optimize.linprog(
        np.ones(size), A_ub=np.vstack([margins, margins - np.eye(size)]), b_ub=np.repeat([0.0, -1.0], size)
    )
    if not solution.success:
        raise ArithmeticError(f"No equilibrium was found: {solution.message}")
    used = solution.x > -margins @ solution.x
    mix = solution.x[used] / solution.x[used].sum()

    # All other equilibria lie along the directions that keep those players level with each other.
    directions = linalg.null_space(np.vstack([margins[np.ix_(used, used)], np.ones(used.sum())]), rcond=1e-9)
    if directions.size:
        limits = np.vstack([np.eye(len(mix)), -margins[np.ix_(~used, used)]])

        def negative_entropy(shift: np.ndarray) -> tuple[float, np.ndarray]:
            weights = np.maximum(mix + directions @ shift, 1e-15)
            return float(weights @ np.log(weights)), directions.T @ np.log(weights)

        best = optimize.minimize(
            negative_entropy,
            np.zeros(directions.shape[1]),
            jac=True,
            method="SLSQP",
            constraints=optimize.LinearConstraint(limits @ directions, lb=-limits @ mix),
            options={"ftol": 1e-13, "maxiter": 1000},
        )
        mix = np.maximum(mix + directions @ best.x, 0)
    weights = np.zeros(size)
    weights[used] = mix / mix.sum()
    return weights
