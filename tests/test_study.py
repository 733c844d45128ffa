"""The league study's intervals and its verdict."""

import pytest

from benchmarks.experiments.report_study import Agent, gaps, league_wins


def exploitable(game, latest, pool, league):
    """Three seeds a method, a point apart."""
    return [
        Agent(
            game,
            method,
            seed,
            0.5 + seed * len(method) ** 2 / 1000 * (-1) ** (method == "league"),
            0.5 + seed / 100,
            mean + seed / 100,
        )
        for method, mean in {"latest": latest, "pool": pool, "league": league, "untuned": 0.1}.items()
        for seed in (-1, 0, 1)
    ]


def test_a_gap_has_its_interval():
    found = {(gap.measure, gap.against): gap for gap in gaps(exploitable("a", 0.8, 0.6, 0.5), "a")}
    half_width = 2.776 * 0.01 * (2 / 3) ** 0.5  # Student's t, for four degrees of freedom.
    assert found["exploitability", "pool"][3:] == pytest.approx((-0.1, -0.1 - half_width, -0.1 + half_width), abs=1e-4)
    assert (found["exploitability", "latest"].gap, found["bots", "pool"].gap) == (-0.3, 0)
    assert found["head_to_head", "pool"].high == pytest.approx(4.303 * (0.036 + 0.016) / 3**0.5, abs=1e-4)  # Paired.


@pytest.mark.parametrize(
    ("first", "second", "wins"),
    [
        ((0.8, 0.6, 0.5), (0.9, 0.9, 0.91), True),
        ((0.8, 0.51, 0.5), (0.9, 0.9, 0.9), False),  # Ahead of the pool only by chance.
        ((0.8, 0.6, 0.5), (0.9, 0.7, 0.9), False),  # Worse in the other game.
        ((0.8, 0.5, 0.5), (0.9, 0.99, 0.9), False),  # Ahead of each, but in different games.
    ],
)
def test_the_league_must_be_clearly_best_in_one_game_and_no_worse_in_the_other(first, second, wins):
    assert league_wins([*gaps(exploitable("a", *first), "a"), *gaps(exploitable("b", *second), "b")]) == wins
