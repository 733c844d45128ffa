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


def test_draws_narrow_an_interval():
    assert wilson_score(260, 2560, 180) == pytest.approx((0.5133, 0.5065, 0.5202), abs=1e-4)
    fewest_draws = stats.binomtest(10, 100).proportion_ci(method="wilson").low
    assert wilson_score(90, 10, 0).high == pytest.approx(1 - fewest_draws / 2)


@pytest.mark.parametrize("games", [10, 60])
@pytest.mark.parametrize(
    "chances", [(0.1, 0.8, 0.1), (0.03, 0.95, 0.02), (0.5, 0.45, 0.05), (0.4, 0.2, 0.4), (0.97, 0.03, 0)]
)
def test_an_interval_with_draws_covers_the_truth(games, chances):
    records = [(wins, draws, games - wins - draws) for wins in range(games + 1) for draws in range(games + 1 - wins)]
    covers = [low <= chances[0] + chances[1] / 2 <= high for _, low, high in (wilson_score(*each) for each in records)]
    assert stats.multinomial.pmf(records, games, chances)[covers].sum() > 0.93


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
    wins = {("a", "c"): 90, ("c", "b"): 80, ("b", "a"): 95, ("a", "d"): 65, ("d", "b"): 99, ("c", "d"): 70}
    assert [(cycle.players, cycle.weakest.value) for cycle in table_of(wins).cycles] == [
        (("a", "c", "b"), 0.8),
        (("a", "d", "b"), 0.65),
    ]
    assert table_of({("a", "b"): 90, ("b", "c"): 90, ("c", "a"): 55}).cycles == []


def transitive_league(size, games, rng, share_met=1.0):
    tally, skills = Tally(), rng.normal(0, 1, size)
    for a, b in zip(*np.nonzero(np.triu(rng.random((size, size)) < share_met, 1)), strict=True):
        wins = int(rng.binomial(games, 1 / (1 + np.exp(skills[b] - skills[a]))))
        tally.add(f"p{a}", f"p{b}", 1, wins, 1.0)
        tally.add(f"p{a}", f"p{b}", -1, games - wins, -1.0)
    return tally, skills


@pytest.mark.parametrize("by_score", [False, True])
@pytest.mark.parametrize(("size", "games"), [(60, 1), (60, 40), pytest.param(501, 20, marks=pytest.mark.slow)])
def test_transitive_skill_gives_no_cycle_and_hides_no_real_one(size, games, by_score):
    tally, _ = transitive_league(size, games, np.random.default_rng(0))
    assert CrossPlay(tally, sorted(tally.totals()), {}, by_score).cycles == []
    for winner, loser in (("rock", "scissors"), ("scissors", "paper"), ("paper", "rock")):
        tally.add(winner, loser, 1, 45, 1.0)
        tally.add(winner, loser, -1, 5, -1.0)
    cycles = CrossPlay(tally, sorted(tally.totals()), {}, by_score).cycles
    assert [cycle.players for cycle in cycles] == [("paper", "rock", "scissors")]


@pytest.mark.parametrize(("games", "is_exact", "found"), [(2, False, 0), (5, False, 0), (6, False, 1), (2, True, 1)])
def test_a_ring_of_three_needs_six_straight_wins_unless_nothing_is_left_to_chance(games, is_exact, found):
    tally = Tally()
    for winner, loser in ("ab", "bc", "ca"):
        tally.add(winner, loser, 1, games)
    tally.exact = {("a", "b"), ("b", "c"), ("a", "c")} if is_exact else set()
    assert len(CrossPlay(tally, "abc", {}).cycles) == found


@pytest.mark.parametrize("by_score", [False, True])
@pytest.mark.parametrize(("victim", "games"), [("d", 1), ("d", 3), ("d", 10), ("b", 1), ("a", 1)])
def test_staying_away_earns_no_nash_weight(victim, games, by_score):
    tally = Tally()
    for (player, opponent), wins in {"ab": 60, "ac": 80, "bc": 70, "ad": 95, "bd": 90, "cd": 80}.items():
        tally.add(player, opponent, 1, wins, 1.0)
        tally.add(player, opponent, -1, 100 - wins, -1.0)
    tally.add("new", victim, 1, games, 1.0)
    nash = {row.name: row for row in CrossPlay(tally, sorted(tally.totals()), {}, by_score).nash}
    assert nash["a"].nash_weight == 1
    assert nash["b"].nash_score == pytest.approx(-0.2)
    assert nash["new"].nash_score < 0


@pytest.mark.parametrize("games", [3, 5, 20])
def test_nobody_gains_by_a_predicted_win_over_one_who_beat_the_best(games):
    tally = Tally()
    for (player, opponent), wins in {"ab": 60, "ac": 80, "bc": 70}.items():
        tally.add(player, opponent, 1, wins)
        tally.add(player, opponent, -1, 100 - wins)
    tally.add("new", "a", 1, games)
    assert {row.name for row in CrossPlay(tally, sorted(tally.totals()), {}).nash if row.nash_weight} == {"new"}


def test_a_real_ring_keeps_its_nash_weight_in_a_table_with_gaps():
    wins = {("a", "b"): 90, ("b", "c"): 90, ("c", "a"): 90, ("a", "weak"): 95}
    weights = {row.name: row.nash_weight for row in table_of(wins).nash}
    assert weights == pytest.approx({"a": 1 / 3, "b": 1 / 3, "c": 1 / 3, "weak": 0})


def test_where_most_pairs_never_met_the_weight_goes_to_the_strong():
    tally, skills = transitive_league(80, 10, np.random.default_rng(1), share_met=0.15)
    nash = CrossPlay(tally, sorted(tally.totals()), {}).nash
    assert sum(row.nash_weight * skills[int(row.name[1:])] for row in nash) > np.quantile(skills, 0.9)


def test_a_chain_of_short_matches_gives_no_weight_against_a_player_never_met():
    tally, field = Tally(), {("ace", "bee"): 60, ("ace", "cub"): 80, ("bee", "cub"): 70, ("cub", "dud"): 80}
    records = [(*pair, wins, 100 - wins) for pair, wins in (field | {("ace", "dud"): 95, ("bee", "dud"): 90}).items()]
    for first, second, wins, losses in [*records, ("x", "dud", 9, 1), ("y", "x", 9, 1), ("z", "y", 9, 1)]:
        tally.add(first, second, 1, wins)
        tally.add(first, second, -1, losses)
    assert CrossPlay(tally, sorted(tally.totals()), {}).nash[0][:2] == ("ace", pytest.approx(1, abs=1e-3))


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
