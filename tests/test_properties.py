"""What must hold for any input. The examples are drawn from a fixed seed."""

import contextlib
import csv
import io
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import make_league, save_player
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from microrts_helpers import write_map

import cleanleague
import ppo_league
import ppo_selfplay
from cleanleague.games.microrts.maps import read_map
from cleanleague.rating.fit import MU, SIGMA, Rating, fit_ratings
from cleanleague.rating.nash import max_entropy_nash
from cleanleague.rating.payoff import Payoff
from cleanleague.rating.results_files import read_all_results, read_anchors
from cleanleague.rating.tally import Tally
from cleanleague.storage.tables import usual_spelling, write_table
from cleanleague.training.pool import Snapshot, least_needed
from cleanleague.training.rollout import ENDED, UNKNOWN
from cleanleague.util.errors import UserError

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=HealthCheck)
outcomes = st.sampled_from([1, 0, -1])
pairs = st.permutations("abcde").map(lambda players: players[:2])
games = st.lists(st.tuples(pairs, outcomes, st.integers(1, 10**6)), min_size=1, max_size=20)
scores = st.lists(st.floats(0, 1), min_size=1, max_size=30).map(np.array)
names = st.text(st.characters(categories=["L", "N", "P", "S"]) | st.sampled_from(" ,;\"'=-#|"), min_size=1, max_size=8)
names = names.map(usual_spelling).filter(bool)


def ratings_of(results, rename=str):
    tally = Tally()
    for (player, opponent), outcome, count in results:
        tally.add(rename(player), rename(opponent), outcome, count)
    return fit_ratings(tally)


@pytest.mark.slow
@seeded
@given(games, st.randoms())
def test_ratings_depend_on_neither_order_nor_names_nor_who_reports(results, dice):
    ratings, other_names = ratings_of(results), dict(zip("abcde", dice.sample("vwxyz", 5), strict=True))
    retold = [(pair[::-1], -outcome, count) for pair, outcome, count in dice.sample(results, len(results))]
    again = ratings_of(retold, other_names.get)
    for name, rating in ratings.items():
        assert again[other_names[name]] == pytest.approx(rating, abs=1e-3)
        assert 0 < rating.sigma < SIGMA
    assert np.mean([rating.mu for rating in ratings.values()]) == pytest.approx(MU, abs=1e-3)


@pytest.mark.slow
@seeded
@given(games)
def test_reversing_every_result_mirrors_the_ratings(results):
    mirrored = ratings_of([(pair, -outcome, count) for pair, outcome, count in results])
    for name, (mu, sigma) in ratings_of(results).items():
        assert mirrored[name] == pytest.approx((2 * MU - mu, sigma), abs=1e-3)


@seeded
@given(st.integers(1, 8).flatmap(lambda n: st.lists(st.integers(-4, 4), min_size=n * n, max_size=n * n)))
def test_no_player_beats_the_nash_mix(cells):
    upper = np.triu(np.reshape(cells, (round(len(cells) ** 0.5), -1)), 1) / 4
    weights = max_entropy_nash(upper - upper.T)
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    assert ((upper - upper.T) @ weights).max() < 1e-6


@seeded
@given(scores, st.sampled_from([ppo_league.squared, ppo_league.capped]))
def test_pfsp_is_a_distribution_that_never_prefers_an_easier_opponent(values, weighting):
    probabilities = ppo_league.pfsp(np.sort(values), weighting)
    assert probabilities.min() >= 0 and probabilities.sum() == pytest.approx(1)
    assert (np.diff(probabilities) <= 1e-12).all()


@seeded
@given(st.lists(outcomes, max_size=300))
def test_a_score_is_the_decayed_mean_of_its_results(results):
    payoff = Payoff()
    for outcome in results:
        payoff.add("main", "other", outcome)
    expected = np.average(results, weights=0.99 ** np.arange(len(results))[::-1]) / 2 + 0.5 if results else 0.5
    assert payoff.record("main", "other")[3:] == (len(results), pytest.approx(expected))


@seeded
@given(st.lists(st.tuples(st.integers(0, 2), st.booleans(), outcomes), max_size=25))
def test_whatever_has_happened_each_role_meets_only_whom_it_may(events):
    args, league = make_league("--max-pool-size 3")
    league.snapshot(league.learners[0])
    for number, ends_phase, outcome in events:
        learner = league.learners[number]
        if number == 1 and not learner.target:
            ppo_league.start_phase(args, league, learner)
        opponent = ppo_league.choose_opponent(args, league, learner)
        allowed = (["main", *league.pool()], ["exploiter1_target"], league.pool())[number]
        assert opponent in allowed and opponent in league.roster.members
        league.payoff.add(learner.name, opponent, outcome)
        league.global_step += 1
        if ends_phase:
            ppo_league.end_phase(args, league, learner)
        assert 1 <= len(league.pool()) <= 3


@seeded
@given(scores.filter(lambda values: len(values) > 2))
def test_pruning_spares_the_oldest_and_the_newest(values):
    pool = [Snapshot(str(number), "main", number**2) for number in range(len(values))]
    assert least_needed(pool, values) in pool[1:-1]


decisions = st.tuples(st.integers(0, 2), st.floats(-9, 9), st.floats(-9, 9), st.integers(0, 5), st.booleans())


@seeded
@given(st.lists(decisions, min_size=1, max_size=30), st.floats(0, 1), st.floats(0, 1))
def test_advantages_equal_the_sum_of_discounted_errors_along_each_seat(rows, gamma, gae_lambda):
    seats, values, rewards, ticks, ends = map(np.array, zip(*rows, strict=True))
    next_row = np.array(
        [
            ENDED if ends[row] else next((n for n in range(row + 1, len(rows)) if seats[n] == seats[row]), UNKNOWN)
            for row in range(len(rows))
        ]
    )
    advantages = ppo_selfplay.compute_advantages(values, rewards, ticks, next_row, gamma, gae_lambda)
    for first in range(len(rows)):
        row, weight, total = first, 1.0, 0.0
        while row >= 0 and next_row[row] != UNKNOWN:
            future = gamma ** ticks[row] * values[next_row[row]] if next_row[row] >= 0 else 0
            total += weight * (rewards[row] + future - values[row])
            row, weight = next_row[row], weight * gamma ** ticks[row] * gae_lambda
        assert advantages[first] == pytest.approx(total, abs=1e-9)


@seeded
@given(
    st.lists(st.tuples(st.lists(names, min_size=2, max_size=2, unique=True), outcomes), min_size=1, max_size=8),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from(["", "Our results\n\n"]),
    st.sampled_from([str.lower, str.upper, " {} ".format]),
)
def test_results_read_back_however_they_were_saved(rows, separator, encoding, ending, title, spell):
    rows = [((f"x{a}", f"x{b}"), outcome) for (a, b), outcome in rows]
    text, words = io.StringIO(), {1: "win", 0: "draw", -1: "loss"}
    table = [map(spell, ("player", "opponent", "result")), *((*pair, spell(words[outcome])) for pair, outcome in rows)]
    csv.writer(text, delimiter=separator, lineterminator=ending).writerows(table)
    Path("results.csv").write_bytes((title + text.getvalue()).encode(encoding))
    results = read_all_results([Path("results.csv")], columns=["mirrored=separate"])
    read = {(games[:2], games.outcome): games.times for games in results}
    assert read == Counter(((usual_spelling(a), usual_spelling(b)), outcome) for (a, b), outcome in rows)


@seeded
@given(st.dictionaries(names, st.builds(Rating, st.floats(-500, 500), st.floats(0, 100)), min_size=1))
def test_a_leaderboard_reads_back_as_anchors_and_holds_no_formula(ratings):
    write_table(Path("board.csv"), ("name", "mu", "sigma"), [(name, *rating) for name, rating in ratings.items()])
    assert read_anchors("board.csv") == {name: pytest.approx(rating, abs=1e-6) for name, rating in ratings.items()}
    assert not any(cells[0][0] in "=+-@" for cells in csv.reader(Path("board.csv").read_text().splitlines()))


@pytest.mark.parametrize("kind", ["results.csv", "map.xml", "model.safetensors"])
@seeded
@given(edits=st.lists(st.tuples(st.integers(0, 700), st.integers(0, 3), st.binary(max_size=3)), min_size=1, max_size=3))
def test_a_damaged_file_is_read_or_refused_and_never_crashes(kind, edits):
    path = Path(kind)
    if kind == "results.csv":
        path.write_text("player,opponent,wins,draws,losses\na,b,1,2,3\n")
    else:
        write_map(path, "$B..", "..b$") if kind == "map.xml" else save_player(path)
    read = {"results.csv": lambda path: read_all_results([path]), "map.xml": read_map}.get(
        kind, cleanleague.load_policy
    )
    assert read(path)
    content = bytearray(path.read_bytes())
    for place, length, new in edits:
        content[place % len(content) : place % len(content) + length] = new
    path.write_bytes(content)
    with contextlib.suppress(UserError):
        assert read(path)
