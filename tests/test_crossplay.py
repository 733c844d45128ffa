import numpy as np
import pytest
from helpers import evaluate, save_player
from scipy import stats

import league_eval
from cleanleague.rating.crossplay import CrossPlay, wilson_score
from cleanleague.rating.entrants import Entrant
from cleanleague.rating.nash import game_value, max_entropy_nash
from cleanleague.rating.tally import Tally

RING = np.array([[0, 1, -1], [-1, 0, 1], [1, -1, 0]], float)


def table_of(wins, entrants=None):
    """`wins` are out of 100 games."""
    tally = Tally()
    for (player, opponent), count in wins.items():
        tally.add(player, opponent, 1, count)
        tally.add(player, opponent, -1, 100 - count)
    return CrossPlay(tally, sorted(tally.totals()), entrants or {})


@pytest.mark.parametrize(("wins", "games"), [(0, 10), (7, 10), (40, 40)])
def test_intervals_equal_scipys(wins, games):
    expected = stats.binomtest(wins, games).proportion_ci(method="wilson")
    assert wilson_score(wins, 0, games - wins) == pytest.approx((wins / games, *expected), abs=1e-6)


@pytest.mark.parametrize(
    ("margins", "expected"),
    [
        (RING, [1 / 3] * 3),
        (RING[np.ix_([0, 1, 2, 2], [0, 1, 2, 2])], [1 / 3, 1 / 3, 1 / 6, 1 / 6]),
        ([[0, 0.1, -0.2], [-0.1, 0, 0.7], [0.2, -0.7, 0]], [0.7, 0.2, 0.1]),
        ([[0, 1, 1], [-1, 0, 1], [-1, -1, 0]], [1, 0, 0]),
        (np.zeros((4, 4)), [0.25] * 4),
        # The first two are level, and the third would beat any mix with more than a quarter of the second.
        ([[0, 0, 0.2], [0, 0, -0.6], [-0.2, 0.6, 0]], [0.75, 0.25, 0]),
    ],
)
def test_nash_by_hand(margins, expected):
    assert max_entropy_nash(np.array(margins, float)) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("seed", range(30))
def test_nobody_beats_the_equilibrium(seed):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.integers(-2, 3, (3 + seed, 3 + seed)) * (rng.random((3 + seed, 3 + seed)) < rng.random()), 1)
    weights = max_entropy_nash((upper - upper.T) / 2)
    assert weights.sum() == pytest.approx(1)
    assert ((upper - upper.T) @ weights).max() < 1e-6


def test_a_copy_changes_no_nash_score():
    wins = {("a", "b"): 90, ("b", "c"): 70, ("c", "a"): 80, ("a", "d"): 60, ("b", "d"): 90, ("c", "d"): 50}
    copied = wins | {("a2", "b"): 90, ("c", "a2"): 80, ("a2", "d"): 60, ("a", "a2"): 50}
    before, after = ({row.name: row.nash_score for row in table_of(table).nash} for table in (wins, copied))
    assert after == pytest.approx(before | {"a2": 0}, abs=1e-6)
    assert before["d"] == pytest.approx(-(0.2 * 2 / 9 + 0.8 * 3 / 9))


def test_cycles_are_found_once_and_ranked_by_their_weakest_link():
    wins = {("a", "c"): 90, ("c", "b"): 80, ("b", "a"): 95, ("a", "d"): 55, ("d", "b"): 99, ("c", "d"): 70}
    assert [(cycle.players, cycle.weakest.value) for cycle in table_of(wins).cycles] == [
        (("a", "c", "b"), 0.8),
        (("a", "d", "b"), 0.55),
    ]
    assert table_of({("a", "b"): 90, ("b", "c"): 90, ("c", "a"): 50}).cycles == []


def entrants(**players):
    return {
        name: Entrant(name, save_player("unused.safetensors", player=player, step=step), run)
        for name, (run, player, step) in players.items()
    }


def test_forgetting_is_a_clear_loss_to_an_earlier_self():
    players = entrants(
        a=("r", "main", 1), b=("r", "main", 2), c=("r", "main", 3), x=("r", "exploiter1", 1), y=("r", "exploiter1", 2)
    ) | entrants(z=("other", "main", 0))
    wins = {("b", "a"): 45, ("c", "b"): 90, ("c", "a"): 20, ("y", "x"): 0, ("b", "z"): 0}
    assert [(f.player, f.opponent, f.score.value) for f in table_of(wins, players).forgetting] == [("c", "a", 0.2)]


def test_populations_are_compared_by_their_best_mixes():
    assert game_value(np.array([[0.6, -0.2], [-0.4, 0.4]])) == pytest.approx(0.1)
    players = entrants(a=("one", "main", 1), b=("one", "main", 2), x=("two", "main", 1), y=("two", "main", 2))
    (found,) = table_of({("x", "a"): 80, ("x", "b"): 40, ("y", "a"): 30, ("y", "b"): 70}, players).populations
    assert (found.player, found.opponent, found.score.value) == ("two", "one", pytest.approx(0.55))
    assert 0.48 < found.score.low < 0.53 < 0.57 < found.score.high < 0.62


@pytest.mark.parametrize(("names", "forgets"), [(("net_1", "net_2"), True), (("specialist", "allrounder"), False)])
def test_files_that_only_share_a_folder_are_no_earlier_selves(names, forgets, capsys):
    save_player(f"{names[0]}.safetensors", action=3, step=1)
    save_player(f"{names[1]}.safetensors", action=0, step=2)
    evaluate(league_eval, f"--evals {names[0]}.safetensors {names[1]}.safetensors")
    assert ("loses to its earlier self" in capsys.readouterr().out) == forgets
