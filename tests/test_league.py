from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import toy_games
from helpers import make_league, mark, open_run, query, same_weights, save_player, train

import ppo_league
from cleanleague.rating.payoff import Payoff
from cleanleague.storage.checkpoints import copy_weights, load_checkpoint


def first_move_logprobs(league, name):
    """Of each action in turn, through the same code that plays games."""
    mask = 1 - np.eye(4, dtype=np.int8)[::-1]
    state = league._streams.actions.bit_generator.state
    played = league.roster.act(np.full(4, league.roster.number(name)), np.ones((4, 3), np.float32), mask)
    league._streams.actions.bit_generator.state = state
    return np.concatenate(played).tolist()


def test_a_snapshot_is_the_learner_at_that_moment_and_stays_so():
    args, league = make_league("--learning-rate 0.01")
    main = league.learners[0]
    with open_run(league) as run:
        ppo_league.train_once(args, run, main)
        league.snapshot(main)
        name, weights = league.snapshots[-1].name, copy_weights(main.network)
        league.publish_weights()
        moves = first_move_logprobs(league, "main")
        assert first_move_logprobs(league, name) == moves
        assert first_move_logprobs(league, "main_0") != moves
        for _ in range(3):
            ppo_league.train_once(args, run, main)
    assert not same_weights(copy_weights(main.network), weights)
    assert same_weights(copy_weights(league.roster.members[name].network), weights)
    assert same_weights(load_checkpoint(Path(f"run/pool/{name}.safetensors")).weights, weights)


def test_an_exploiter_is_frozen_first_and_reset_second():
    start = save_player("start.safetensors", seed=9)
    args, league = make_league("--pretrain start.safetensors")
    assert all(same_weights(copy_weights(learner.network), start.weights) for learner in league.learners)
    exploiter = league.learners[1]
    ppo_league.start_phase(args, league, exploiter)
    with open_run(league) as run:
        for _ in range(5):
            ppo_league.train_once(args, run, exploiter)
        trained = copy_weights(exploiter.network)
        assert league.payoff.rows["exploiter1"]
        assert exploiter.optimizer.state
        ppo_league.end_phase(args, league, exploiter)
        ppo_league.start_phase(args, league, exploiter)
        assert not same_weights(trained, start.weights)
        assert same_weights(copy_weights(league.roster.members[league.snapshots[-1].name].network), trained)
        assert same_weights(copy_weights(exploiter.network), start.weights)
        assert not (league.payoff.rows["exploiter1"] or exploiter.optimizer.state)
        assert not (exploiter.arena.matches or len(exploiter.rollout.decisions().obs))
        ppo_league.train_once(args, run, exploiter)
        assert not same_weights(copy_weights(exploiter.network), start.weights)


def test_marked_opponents_keep_their_seat_get_their_results_and_are_never_trained_on():
    for action in (0, 2, 3):
        save_player(f"plays{action}.safetensors", action=action)
    opponents = "--opponents plays0.safetensors plays2.safetensors plays3.safetensors"
    args, league = make_league(
        f"{opponents} --prior-games 0 --num-bot-envs 3 --num-steps 2 --pfsp-fraction 1 --verification-fraction 0"
    )
    main = league.learners[0]
    mark(main.network, 1)
    with open_run(league) as run:
        for _ in range(150):  # A rollout is far shorter than a game.
            ppo_league.collect_rollout(args, run, main)
            assert set(main.rollout.decisions().actions) == {1}
            run.finish_update(main, {})

    names = {0: "fixed1_plays0", 1: "main_0", 2: "fixed2_plays2", 3: "fixed3_plays3"}
    expected, seats = Payoff(), Counter()
    ledger = query("run/ledger.sqlite", "SELECT first, second, outcome, seed FROM games")
    for table, (first, second, outcome, seed) in zip(toy_games.FINISHED, ledger, strict=True):
        seat = (first, second).index("main")
        (own,), (other,) = set(table.moves[seat]), set(table.moves[1 - seat])
        assert (own, (first, second)[1 - seat], outcome, seed) == (1, names[other], table.outcome, table.seed)
        expected.add("main", names[other], int(np.sign(1 - other)))
        seats[names[other]] += 1 - 2 * seat
    assert league.payoff.rows["main"] == expected.rows["main"]
    assert league.payoff.scores("main", list(names.values())).tolist() == [1, 0.5, 0, 0]
    assert max(map(abs, seats.values())) <= 4  # Only games still under way can be unpaired.


def test_a_game_won_with_a_negative_shaped_return_is_a_win():
    args, league = make_league("--env-id costly --prior-games 0 --num-bot-envs 8 --num-selfplay-envs 0")
    main = league.learners[0]
    mark(main.network, 3)
    with open_run(league) as run:
        ppo_league.collect_rollout(args, run, main)
        assert max(episode.returns[0] for episode in main.episodes) < 0
    assert league.payoff.record("main", "low").score == 1


def test_only_the_learner_who_started_a_game_trains_on_it():
    args, league = make_league()
    main, exploiter, _ = league.learners
    mark(main.network, 0)
    ppo_league.start_phase(args, league, exploiter)
    mark(exploiter.network, 2)
    with open_run(league) as run:
        ppo_league.collect_rollout(args, run, exploiter)
    assert set(exploiter.rollout.decisions().actions) == {2}
    assert {episode.opponent for episode in exploiter.episodes} == {"exploiter1_target"}
    assert len(main.rollout.decisions().obs) == 0


def test_shares_set_each_learners_decisions():
    counts = "--num-main-agents 2 --num-main-exploiters 2 --num-league-exploiters 1"
    shares = "--main-share 1 0.5 --main-exploiter-share 0.25 --league-exploiter-share 2"
    league = train(
        ppo_league, f"--env-id duel --total-timesteps 1 --exploiter-start 0 --num-bot-envs 8 {counts} {shares}"
    ).league
    assert {learner.name: (learner.decisions, learner.num_bot_envs) for learner in league.learners} == {
        "main": (128, 8),
        "main2": (64, 4),
        "exploiter1": (32, 0),
        "exploiter2": (32, 0),
        "league1": (256, 0),
    }
    assert league.global_step == sum(learner.steps for learner in league.learners)


@pytest.mark.parametrize(
    ("envs", "expected"), [(3, [["low"] * 2, ["low"] * 2, ["high"] * 2]), (2, [["low", "high"], ["low"] * 2])]
)
def test_bots_are_dealt_round_the_bot_envs(envs, expected):
    _, league = make_league(f"--num-bot-envs {envs} --bots low low high")
    assert [[league.bot_env_opponent(league.learners[0], game) for _ in range(2)] for game in range(envs)] == expected


@pytest.mark.slow
def test_500_snapshots_level_off_and_none_in_play_is_deleted():
    args, league = make_league("--max-pool-size 3 --num-steps 1 --pfsp-fraction 1 --verification-fraction 0")
    main, pruned_in_play = league.learners[0], 0
    with open_run(league) as run:
        for _ in range(500):
            ppo_league.collect_rollout(args, run, main)
            run.finish_update(main, {})
            league.snapshot(main)
            run.continues()
            in_play = {name for match in main.arena.matches.values() for name in match.players} - {"main"}
            on_disk = {path.stem for path in Path("run/pool").iterdir()}
            assert len(league.snapshots) <= 3
            assert on_disk == {*league.pool(), *in_play}
            assert set(league.roster.members) == {*on_disk, "main", "exploiter1", "league1"}
            assert set(league.payoff.rows["main"]) | set(main.games_started) <= on_disk
            pruned_in_play += len(on_disk) > 3
    assert pruned_in_play
    assert [len(each._packed) <= 16 for each in league.roster._architectures.values()] == [True]
    assert len(list(Path("run/pool").iterdir())) == 3


def test_learners_start_from_different_weights():
    _, league = make_league()
    assert not torch.equal(*(learner.network.actor[0].weight for learner in league.learners[:2]))
