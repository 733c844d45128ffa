from collections import Counter

import numpy as np
import pytest
from helpers import make_league, same_weights, train_args

import ppo_league
import ppo_selfplay
from cleanleague.rating.payoff import PairRecord, Payoff
from cleanleague.storage.checkpoints import copy_weights
from cleanleague.training.pool import Snapshot, least_needed


def test_payoffs_decay_and_count_draws_as_half():
    payoff = Payoff()
    assert payoff.scores("a", ["b"]).tolist() == [0.5]
    for outcome in (1, 0, -1):
        payoff.add("a", "b", outcome)
    assert payoff.record("a", "b") == pytest.approx((0.9801, 0.99, 1, 3, (0.9801 + 0.495) / 2.9701))
    assert payoff.record("b", "a").games == 0


def test_one_win_does_not_rule_an_opponent_out():
    payoff = Payoff(prior_games=2)
    payoff.add("a", "b", 1)
    assert payoff.record("a", "b").score == pytest.approx(2 / 3)


def test_by_score_one_large_loss_outweighs_many_small_wins():
    by_wins, by_score = Payoff(), Payoff(by_score=True)
    for payoff in (by_wins, by_score):
        for points in (1, 1, 1, -9):
            payoff.add("a", "b", np.sign(points), points)
    assert [each.record("a", "b").score for each in (by_wins, by_score)] == pytest.approx([0.75, 0.25], abs=0.01)


@pytest.mark.parametrize(
    ("weighting", "scores", "expected"),
    [
        (ppo_league.squared, [0, 0.5, 1], [0.8, 0.2, 0]),
        (ppo_league.capped, [0, 0.5, 0.75], [0.4, 0.4, 0.2]),
        *(
            (weighting, [score, score], [0.5, 0.5])
            for weighting in (ppo_league.squared, ppo_league.capped)
            for score in (0, 0.5, 1)
        ),
    ],
)
def test_pfsp_by_hand(weighting, scores, expected):
    assert ppo_league.pfsp(np.array(scores, float), weighting) == pytest.approx(expected)


@pytest.mark.parametrize(("scores", "weights"), [([1, 0, 0.5], [0, 4, 1]), ([1, 1], [1, 1]), ([0, 0], [1, 1])])
def test_self_play_pool_probabilities_by_hand(scores, weights):
    _, league, learner = league_with({f"main_{number}": score for number, score in enumerate(scores)}, "main")
    args = train_args(ppo_selfplay, "--latest-fraction 0 --retest-fraction 0")
    met = Counter(ppo_selfplay.choose_opponent(args, league, learner) for _ in range(4000))
    assert [met[name] / 4000 for name in league.pool()] == pytest.approx(np.divide(weights, sum(weights)), abs=0.02)


def league_with(scores, learner, flags=""):
    args, league = make_league(f"--retest-fraction 0 {flags}")
    league.snapshots = [Snapshot(name, name.split("_")[0], 0) for name in scores if "_" in name]
    league.payoff.rows[learner] = {name: PairRecord(games=1, score=score) for name, score in scores.items()}
    return args, league, next(other for other in league.learners if other.name == learner)


@pytest.mark.parametrize(
    ("learner", "scores", "expected"),
    [
        # Everyone is beaten, so verification falls back on self-play.
        ("main", {"main_0": 0.8, "league1_0": 0.9}, {"main": 0.5, "main_0": 0.4, "league1_0": 0.1}),
        ("main", {"main_0": 0.6, "exploiter1_0": 0.2}, {"main": 0.35, "main_0": 0.1, "exploiter1_0": 0.55}),
        # Recent selves are hard without having been forgotten. One that is harder than a later self has been.
        ("main", {"main_0": 0.6, "exploiter1_0": 0.6}, {"main": 0.5, "main_0": 0.25, "exploiter1_0": 0.25}),
        ("main", {"main_0": 0.6, "main_1": 1.0, "main_2": 0.6}, {"main": 0.35, "main_0": 0.4, "main_2": 0.25}),
        # A league exploiter's snapshot calls for no verification.
        ("main", {"main_0": 1.0, "league1_0": 0.0}, {"main": 0.5, "league1_0": 0.5}),
        (
            "league1",
            {"main_0": 0.75, "main_1": 0, "exploiter1_0": 0.5},
            {"main_0": 0.2, "main_1": 0.4, "exploiter1_0": 0.4},
        ),
    ],
)
def test_each_role_meets_whom_it_should(learner, scores, expected):
    setting = league_with(scores, learner)
    met = Counter(ppo_league.choose_opponent(*setting) for _ in range(6000))
    assert {name: count / 6000 for name, count in met.items()} == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize(
    ("learner", "scores", "ruled_out", "share"),
    [("league1", {"main_0": 1, "main_1": 0}, "main_0", 0.1)],
)
def test_an_opponent_that_its_score_rules_out_is_still_retested(learner, scores, ruled_out, share):
    setting = league_with(scores, learner, "--retest-fraction 0.2")
    met = Counter(ppo_league.choose_opponent(*setting) for _ in range(4000))
    assert met[ruled_out] / 4000 == pytest.approx(share, abs=0.02)


def test_one_lucky_win_does_not_hide_a_snapshot():
    _, league, learner = league_with({"main_0": 1, "main_1": 1}, "main")
    league.payoff.rows["main"] = {"main_0": PairRecord(90, 0, 10, 500, 0.9), "main_1": PairRecord(1, 0, 0, 1, 1.0)}
    args = train_args(ppo_selfplay, "--latest-fraction 0 --retest-fraction 0.2")
    met = Counter(ppo_selfplay.choose_opponent(args, league, learner) for _ in range(4000))
    assert met["main_1"] / 4000 == pytest.approx(0.1, abs=0.02)


def test_an_exploiter_hunts_every_main_agent():
    args, league, exploiter = league_with({}, "exploiter1", "--num-main-agents 3")
    hunted = set()
    for _ in range(20):
        ppo_league.start_phase(args, league, exploiter)
        target = copy_weights(league.roster.members[ppo_league.choose_opponent(args, league, exploiter)].network)
        hunted |= {each.name for each in league.learners[:3] if same_weights(copy_weights(each.network), target)}
    assert hunted == {"main", "main2", "main3"}


def test_self_play_splits_between_the_latest_self_and_the_pool():
    _, league, learner = league_with({"main_0": 0.5, "main_1": 1.0}, "main")
    args = train_args(ppo_selfplay, "--latest-fraction 0.8 --retest-fraction 0")
    met = Counter(ppo_selfplay.choose_opponent(args, league, learner) for _ in range(6000))
    assert met == pytest.approx({"main": 4800, "main_0": 1200}, abs=120)


@pytest.mark.parametrize(
    ("learner", "scores", "steps", "due"),
    [
        ("main", {"main_0": 0.9}, 99, False),
        ("main", {"main_0": 0.9, "league1_0": 0.71}, 100, True),
        ("main", {"main_0": 0.9, "league1_0": 0.7}, 199, False),
        ("main", {"main_0": 0.0}, 200, True),
        ("exploiter1", {"main": 0.8, "main_0": 0.0}, 100, True),
        ("exploiter1", {"main": 0.6, "main_0": 1.0}, 100, False),
        ("exploiter1", {"main": 0.0}, 200, True),
        ("league1", {"main": 0.0, "main_0": 0.8}, 100, True),
        ("league1", {"main": 1.0, "main_0": 0.6}, 100, False),
    ],
)
def test_when_a_phase_ends(learner, scores, steps, due):
    args, league, learner = league_with(scores, learner, "--phase-steps 100")
    learner.steps_since_snapshot, learner.target = steps, "main" * (learner.role == ppo_league.MAIN_EXPLOITER)
    assert ppo_league.snapshot_is_due(args, league, learner) == due


def test_who_starts_a_phase_from_new_weights():
    args, league = make_league()
    for exploiter in league.learners[1:]:
        for _ in range(400):
            ppo_league.start_phase(args, league, exploiter)
            assert exploiter.resets
            exploiter.steps += 1
    assert [learner.resets for learner in league.learners] == [0, 400, pytest.approx(100, abs=30)]


@pytest.mark.parametrize("size", [1, 2, 3, 12])
def test_pruning_keeps_the_newest_the_oldest_the_hardest_and_a_spread(size):
    pool = []
    for step in range(500):
        pool.append(Snapshot(str(step), "main", step))
        if len(pool) > size:
            pool.remove(
                least_needed(pool, np.array([0 if s.global_step == 37 else 1 - s.global_step / 1e3 for s in pool]))
            )
    steps = [snapshot.global_step for snapshot in pool]
    assert set(steps) >= set([499, 0, 37][:size])
    assert len(steps) == size
    assert size < 12 or np.diff(steps).max() < 125
