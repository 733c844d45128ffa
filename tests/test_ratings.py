import itertools
import math
import random

import numpy as np
import pytest
import trueskill

from cleanleague.rating.fit import Rating, fit_ratings, match_quality
from cleanleague.rating.tally import Tally

PACKAGE = trueskill.TrueSkill(tau=0, backend="scipy")


@pytest.fixture(autouse=True)
def every_fit_converges(capsys):
    yield
    assert capsys.readouterr().err == ""


def tally_of(games):
    tally = Tally()
    for game in games:
        tally.add(*game)
    return tally


@pytest.mark.parametrize("outcome", [1, 0, -1])
@pytest.mark.parametrize("anchor", [None, Rating(37, 1.2), Rating(4, 6)])
def test_one_game_equals_the_trueskill_package(outcome, anchor):
    ratings = fit_ratings(tally_of([("a", "b", outcome)]), anchors={"b": anchor} if anchor else None)
    before = [(PACKAGE.create_rating(),), (PACKAGE.create_rating(*(anchor or ())),)]
    (a,), (b,) = PACKAGE.rate(before, ranks=[0, outcome])
    assert ratings["a"] == pytest.approx((a.mu, a.sigma), abs=1e-6)
    assert ratings["b"] == (anchor or pytest.approx((b.mu, b.sigma), abs=1e-6))


def test_many_games_equal_plain_expectation_propagation():
    """The slow way: every game has its own message, and the package updates one game at a time."""
    rng = random.Random(0)
    games = [(*rng.sample("abcde", 2), rng.choice([1, 1, 0, -1])) for _ in range(25)] + [("a", "b", 1)] * 4
    natural = {name: np.array([(25 / 3) ** -2, 25 * (25 / 3) ** -2]) for name in "abcde"}
    messages = np.zeros((len(games), 2, 2))
    for _ in range(120):
        for (*players, outcome), sent in zip(games, messages, strict=True):
            cavities = [natural[name] - message for name, message in zip(players, sent, strict=True)]
            teams = [(PACKAGE.create_rating(tau / pi, pi**-0.5),) for pi, tau in cavities]
            for seat, (rating,) in enumerate(PACKAGE.rate(teams, ranks=[0, outcome])):
                natural[players[seat]] = np.array([rating.pi, rating.tau])
                sent[seat] = natural[players[seat]] - cavities[seat]
    for name, rating in fit_ratings(tally_of(games)).items():
        assert rating == pytest.approx((natural[name][1] / natural[name][0], natural[name][0] ** -0.5), abs=1e-3)


def test_order_does_not_matter_and_one_win_each_is_level():
    rng = random.Random(0)
    games = [(*rng.sample("abcdefg", 2), rng.choice([1, 0, -1])) for _ in range(200)]
    assert fit_ratings(tally_of(games)) == fit_ratings(tally_of(rng.sample(games, 200)))
    level = fit_ratings(tally_of([("a", "b", 1), ("b", "a", 1)]))
    assert level["a"] == pytest.approx(level["b"])
    assert level["a"].mu == pytest.approx(25)


def test_a_first_draw_touches_only_its_own_pair():
    ratings = fit_ratings(tally_of([("a", "b", 0), ("c", "d", 1)]), "abcde")
    assert ratings["a"] == ratings["b"] == pytest.approx((25, 6.457), abs=1e-3)
    assert ratings["c"] == pytest.approx((29.396, 7.171), abs=1e-3)
    assert ratings["e"] == pytest.approx((25, 25 / 3))


@pytest.mark.parametrize("draws", [0, 900, 1000])
def test_any_share_of_draws_fits(draws):
    games = [
        (a, b, outcome, n)
        for a, b in itertools.combinations("abc", 2)
        for outcome, n in ((0, draws), (1, 1000 - draws))
    ]
    a, b, c = fit_ratings(tally_of(games)).values()
    assert b.mu == pytest.approx(25)
    assert a.mu - 25 == pytest.approx(25 - c.mu, abs=1e-6)
    assert (a.mu > 25.1) == (draws < 1000)


@pytest.mark.parametrize("outcome", [1, 0])
def test_an_upset_across_a_wide_gap_stays_finite(outcome):
    rating = fit_ratings(tally_of([("new", "giant", outcome)]), anchors={"giant": Rating(500, 0.1)})["new"]
    assert 330 < rating.mu < 350  # So far out, the win acts like a measurement of 500 with variance 2 beta^2.
    ladder = [(f"p{n}", f"p{n + 1}", 1, 10**7) for n in range(30)] + [("p30", "p0", outcome)]
    ratings = fit_ratings(tally_of(ladder))
    assert all(ratings[f"p{n}"].mu > ratings[f"p{n + 1}"].mu + 10 for n in range(30))
    assert all(0 < rating.sigma < 9 for rating in ratings.values())


def test_true_skills_are_recovered_within_their_sigmas():
    rng = np.random.default_rng(0)
    skills = rng.normal(25, 25 / 3, 200)
    pairs = [rng.choice(200, 2, replace=False) for _ in range(8000)]
    leads = [skills[a] - skills[b] + rng.normal(0, math.sqrt(2) * 25 / 6) for a, b in pairs]
    games = [
        (str(a), str(b), int(np.sign(lead)) * int(abs(lead) > 0.74)) for (a, b), lead in zip(pairs, leads, strict=True)
    ]
    ratings = fit_ratings(tally_of(games))
    mu, sigma = np.array([ratings[str(player)] for player in range(200)]).T
    assert ((mu - mu.mean() - skills + skills.mean()) / sigma).std() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("seed", range(40))
def test_wild_records_converge_with_the_prior_mean_kept(seed):
    rng = random.Random(seed)
    players = [str(number) for number in range(rng.randint(2, 25))]
    games = [
        (*rng.sample(players, 2), rng.choice([1, 1, 0, -1]), int(10 ** rng.uniform(0, rng.choice([1, 3, 7]))))
        for _ in range(rng.randint(1, 60))
    ]
    assert np.mean([rating.mu for rating in fit_ratings(tally_of(games)).values()]) == pytest.approx(25, abs=1e-3)


def test_match_quality_equals_the_packages():
    expected = PACKAGE.quality([(PACKAGE.create_rating(20, 3),), (PACKAGE.create_rating(31, 1),)])
    assert match_quality(np.array([20, 31]), np.array([3, 1]), 0)[1] == pytest.approx(expected)
