import inspect
import math
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import toy_games
from helpers import (
    TINY,
    answering,
    batch_of,
    evaluate,
    mark,
    open_run,
    read_csv,
    run_command,
    same_weights,
    scalars,
    train,
    train_args,
)

import cleanleague
import ppo_league
import ppo_selfplay
import trueskill_eval
from cleanleague.games.interface import LastStep, Ready, Result
from cleanleague.storage.checkpoints import copy_weights, load_checkpoint
from cleanleague.training.league import MAIN, League
from cleanleague.training.rollout import ENDED, UNKNOWN, Rollout

DUEL = toy_games.Duel()


def feed(rollout, seat, reward, ticks, label, terminal=False):
    columns = (np.int32([0]), np.int32([seat]), np.float32([[label, 0, 0]]), np.ones((1, 4), np.int8))
    ready = Ready(*columns, np.float32([reward]), np.int32([ticks]), np.array([terminal]), [])
    rollout.add(ready, np.int64([0]), np.float32([0]))


def advantages_of(rollout):
    """With gamma and lambda 0.5, and each row's value in its observation."""
    rows = rollout.decisions()
    advantages = ppo_selfplay.compute_advantages(rows.obs[:, 0], rows.rewards, rows.ticks, rows.next_row, 0.5, 0.5)
    return advantages[rollout.batch_rows()].tolist()


@pytest.mark.parametrize(
    ("final_obs", "expected"),
    [
        # Ended: 3 - 4 = -1, and 1 + 0.5**2 * (4 + 0.5 * -1) - 2.
        (None, [-0.125, -1.0]),
        # Cut off: 3 + 0.5**3 * 16 - 4 = 1, and 1 + 0.5**2 * (4 + 0.5 * 1) - 2.
        (np.float32([16, 0, 0]), [0.125, 1.0]),
    ],
)
def test_advantages_for_both_endings_and_uneven_ticks(final_obs, expected):
    rollout = Rollout(DUEL, 1, 2)
    rollout.start_game(0, (True, False))
    feed(rollout, 0, 0, 0, label=2)
    feed(rollout, 1, 50, 1, label=50)  # The opponent's move.
    feed(rollout, 0, 1, 2, label=4)
    assert rollout.end_games([Result(0, 1, 1, 5, (LastStep(3, 3, final_obs), LastStep(-3, 4)))]) == [[4]]
    rollout.start_game(0, (True, False))
    feed(rollout, 0, 0, 0, label=1000)  # The next game, which must not leak back.
    assert advantages_of(rollout) == expected
    assert rollout.drop_batch() == 5


def test_games_that_end_together_each_get_their_own_ending():
    rollout = Rollout(DUEL, 3, 3)
    for game, learning in enumerate([(True, True), (False, True), (True, True)]):
        rollout.start_game(game, learning)
    views, zeros = (np.zeros((5, 3), "f4"), np.ones((5, *DUEL.mask_space.shape), "i1")), np.zeros(5, int)
    games, seats = np.array([[0, 0, 1, 1, 2], [0, 1, 0, 1, 0]])
    rollout.add(Ready(games, seats, *views, np.arange(1.0, 6), zeros, zeros > 0, []), zeros, np.zeros(5, "f4"))
    results = [
        Result(2, 1, 1, 9, (LastStep(50, 5), LastStep(60, 600))),  # Its second seat never moved.
        Result(1, 1, 1, 9, (LastStep(30, 3, np.float32([7, 0, 0])), LastStep(40, 4, np.float32([8, 0, 0])))),
        Result(0, -1, -1, 9, (LastStep(10, 1), LastStep(20, 2))),
    ]
    assert rollout.end_games(results) == [[55, 60], [44], [11, 22]]
    rows = rollout.decisions()
    assert rows.rewards[:4].tolist() == [10, 20, 40, 50] and rows.outcomes[:4].tolist() == [-1, 1, -1, 1]
    assert rows.next_row.tolist() == [ENDED, ENDED, 4, ENDED, UNKNOWN] and rows.obs[4, 0] == 8
    assert rollout.full and rollout.drop_batch() == 1 + 2 + 4 + 600


def test_a_point_ends_the_chain_though_the_game_goes_on():
    rollout = Rollout(DUEL, 1, 1)
    rollout.start_game(0, (True, True))
    feed(rollout, 0, 0, 0, label=2)
    feed(rollout, 0, 1, 1, label=1000, terminal=True)
    assert advantages_of(rollout) == [-1]


def test_every_decision_is_trained_on_exactly_once():
    rollout, rng = Rollout(DUEL, 1, 3), np.random.default_rng(0)
    trained, successors, label, total_ticks = [], {}, 0, 0
    for _ in range(200):
        rollout.start_game(0, (True, True))
        last = {}
        for seat in rng.integers(2, size=rng.integers(1, 6)):
            label += 1
            feed(rollout, seat, last.get(seat, 0), 1, label)  # A decision's reward is its own label.
            successors[last.get(seat)], last[seat] = label, label
            total_ticks += 1
        ends = [LastStep(last.get(seat, 0), 1, np.float32([-last.get(seat, 0), 0, 0])) for seat in range(2)]
        successors.update({row: -row for row in last.values()})
        rollout.end_games([Result(0, 0, 0, 1, tuple(ends))])
        total_ticks += 2
        while rollout.full:
            rows, used = rollout.decisions(), rollout.batch_rows()
            assert rows.rewards[used].tolist() == rows.obs[used, 0].tolist()
            assert rows.obs[rows.next_row[used], 0].tolist() == [successors[row] for row in rows.obs[used, 0]]
            trained += rows.obs[used, 0].tolist()
            total_ticks -= rollout.drop_batch()
    assert trained == list(range(1, label // 3 * 3 + 1))
    assert label % 3 <= total_ticks <= label % 3 + 4


def one_learner(flags):
    args = train_args(ppo_selfplay, flags)
    args.check()
    league = League(args, ppo_selfplay.Agent)
    envs = (
        args.num_bot_envs,
        args.num_selfplay_envs // 2,
        (args.num_bot_envs + args.num_selfplay_envs) * args.num_steps,
    )
    return args, league, league.add_learner(MAIN, MAIN, partial(ppo_selfplay.make_optimizer, args), *envs)


@pytest.mark.parametrize(("bot", "reward"), [("low", 1), ("high", -1)])
def test_the_last_decision_gets_the_result_from_either_seat(bot, reward):
    args, league, learner = one_learner(f"--env-id duel --num-bot-envs 8 --num-selfplay-envs 0 --bots {bot}")
    mark(learner.network, 1)
    with open_run(league) as run:
        ppo_selfplay.collect_rollout(args, run, learner)
    rows = learner.rollout.decisions()
    last = rows.next_row == ENDED
    assert set(rows.obs[last, 0]) == {0, 1}
    assert set(rows.rewards[last]) == {reward}
    assert set(rows.rewards[rows.next_row >= 0]) == {0}


@pytest.mark.parametrize("opponent", [MAIN, "random", "rival"])
@pytest.mark.parametrize("earlier", [0, 1])
def test_games_that_start_together_are_seated_as_they_would_be_one_by_one(opponent, earlier):
    games, found = [1, 2, 4, 5, 7], []
    for together in (True, False):
        args, league, learner = one_learner(
            "--env-id tictactoe --agent mlp --num-bot-envs 0 --num-selfplay-envs 16 --recurrent"
        )
        league.add_learner("rival", "exploiter", partial(ppo_selfplay.make_optimizer, args), 0, 1, 8)
        arena, learner.games_started[opponent] = learner.arena, earlier
        arena.memory.states = np.ones((8, 2, learner.network.memory_size), np.float32)
        for part in [games] if together else [[game] for game in games]:
            learner.start_games(part, opponent)
        players = {game: match.players for game, match in arena.matches.items()}
        seeds = {match.seed for match in arena.matches.values()}
        arrays = arena._numbers, arena.memory.states, learner.rollout._seats
        assert arena.games.recv().game.tolist() == games and len(seeds) == len(games)
        found.append((players, seeds, learner.games_started, [each.tolist() for each in arrays]))
    assert found[0] == found[1]


def test_games_that_start_together_each_draw_their_own_opening():
    _, _, learner = one_learner("--env-id tictactoe --num-bot-envs 0 --num-selfplay-envs 128")
    learner.start_games([*range(1, 64)], MAIN, opening_moves=3)
    assert learner.arena.games.moves_left[0] == 0 and set(learner.arena.games.moves_left[1:]) == {0, 1, 2, 3}


def test_self_play_pays_the_winner_and_charges_the_loser():
    args, league, learner = one_learner("--env-id duel --latest-fraction 1 --num-selfplay-envs 2 --num-steps 400")
    with open_run(league) as run:
        ppo_selfplay.collect_rollout(args, run, learner)
    rows = learner.rollout.decisions()
    endings = rows.rewards[rows.next_row == ENDED].reshape(-1, 2).tolist()
    assert endings == [[table.outcome, -table.outcome] for table in toy_games.FINISHED]
    assert [1, -1] in endings
    assert [-1, 1] in endings


@pytest.mark.parametrize("sizes", ["64 64", "256 256"])
def test_the_ratio_is_one_before_the_first_step_of_every_update(sizes):
    args, league, learner = one_learner(f"--env-id masked --latest-fraction 0.5 --hidden-sizes {sizes}")
    with open_run(league) as run:
        for _ in range(3):
            carried = len(learner.rollout.decisions().obs)  # These were chosen by the policy before the update.
            ppo_selfplay.collect_rollout(args, run, learner)
            fresh = learner.rollout.batch_rows() >= carried
            batch = ppo_selfplay.make_batch(args, learner, 32)
            assert len(batch.obs) == 64
            logprobs = learner.network.evaluate(batch.obs, batch.mask, batch.actions)[0]
            torch.testing.assert_close(logprobs[fresh], batch.logprobs[fresh])
            run.finish_update(learner, ppo_selfplay.update(args, run, learner, batch, 32))
            assert (learner.rollout.decisions().next_row == UNKNOWN).any()


def test_the_loss_by_hand():
    network = answering(torch.tensor([1.5, 0.9]).log(), torch.tensor([1.0, 3.0]), torch.tensor([0.0, 1.0]))
    args = ppo_selfplay.Args(clip_coef=0.2, ent_coef=0.1, vf_coef=0.5)
    batch = batch_of(ppo_selfplay, logprobs=torch.zeros(2), values=torch.ones(2), advantages=torch.tensor([3.0, -1.0]))
    loss, stats = ppo_selfplay.ppo_loss(args, network, batch)
    # Advantages become 1 and -1, and the first ratio is clipped to 1.2. The returns are 4 and 0.
    assert loss.item() == pytest.approx(-(1.2 - 0.9) / 2 - 0.1 * 2 + 0.5 * 0.5 * (16 + 1) / 2)
    assert stats["clipfrac"] == 0.5
    assert stats["approx_kl"].item() == pytest.approx((0.4 - math.log(1.5 * 0.9)) / 2)


def test_rewards_are_scaled_and_penalties_weighted():
    args, league, learner = one_learner("--env-id duel --latest-fraction 1 --reward-scale 10 --penalty-weight 0.3")
    with open_run(league) as run:
        ppo_selfplay.collect_rollout(args, run, learner)
    rows, used = learner.rollout.decisions(), learner.rollout.batch_rows()
    batch, last = ppo_selfplay.make_batch(args, learner, 32), rows.next_row[used] == ENDED
    returns = (batch.values + batch.advantages).numpy()[last]
    assert set(zip(rows.rewards[used][last], returns.round(3), strict=True)) == {(1, 10), (0, 0), (-1, -3)}


@pytest.mark.parametrize(("flag", "weights"), [("--anneal-entropy", [0.4, 0.3, 0.2, 0.1]), ("", [0.4] * 4)])
def test_the_entropy_bonus_follows_its_schedule(flag, weights, monkeypatch):
    seen, loss = [], ppo_selfplay.ppo_loss
    monkeypatch.setattr(ppo_selfplay, "ppo_loss", lambda args, *rest: seen.append(args.ent_coef) or loss(args, *rest))
    flags = "--num-bot-envs 4 --num-selfplay-envs 0 --num-steps 8 --num-minibatches 1 --total-timesteps 256"
    run = train(ppo_selfplay, f"{flags} --ent-coef 0.4 --no-anneal-entropy {flag}")
    assert seen == pytest.approx(weights)
    assert run.args.ent_coef == 0.4


def test_an_update_takes_a_step_for_each_minibatch_of_each_epoch():
    (learner,) = train(ppo_selfplay, "--env-id duel --total-timesteps 1 --update-epochs 5").league.learners
    assert {int(state["step"]) for state in learner.optimizer.state.values()} == {10}


def test_it_learns_the_best_legal_move_and_nobody_plays_an_illegal_one():
    # The game itself raises at an illegal move.
    train(
        ppo_selfplay, "--env-id masked --latest-fraction 0.5 --total-timesteps 12000 --snapshot-steps 3000 --no-greedy"
    )
    evaluate(trueskill_eval, "--models-dir run --bots low --max-games 100")
    assert len(read_csv("run/ratings/masked/leaderboard.csv")) > 5
    policy = cleanleague.load_policy(max(Path("run/models").iterdir(), key=lambda p: load_checkpoint(p).global_step))
    moves = [policy.predict([1, 0.1, 1], mask=[1, 0, 1, 0]) for _ in range(200)]
    assert set(moves) <= {0, 2}
    assert moves.count(2) > 150


def test_steps_count_the_ticks_of_learning_seats():
    flags = "--num-bot-envs 4 --num-selfplay-envs 0 --num-steps 8 --action-repeat 3 --total-timesteps 190"
    run = train(ppo_selfplay, flags)
    assert run.league.global_step == 2 * 4 * 8 * 3
    assert scalars("run")["charts/decisions"] == [(96, 32), (192, 64)]


@pytest.mark.slow
def test_one_seed_gives_the_same_weights_in_fresh_processes():
    keys = []
    for folder, seed in (("a", 5), ("b", 5), ("c", 6)):
        flags = f"{TINY} --total-timesteps 20000 --phase-steps 1000 --max-eval-workers 0 --num-models 0 --no-cuda"
        assert run_command("ppo_league.py", f"{flags} --seed {seed} --run-dir {folder}").returncode == 0
        keys.append({path.name: load_checkpoint(path).key for path in Path(folder).glob("*/*.safetensors")})
    assert keys[0] == keys[1]
    assert len(keys[0]) > 6
    assert not set(keys[0].values()) & set(keys[2].values())


def test_both_trainers_give_the_same_weights_when_the_league_is_off():
    flags = f"{TINY} --num-bot-envs 4 --total-timesteps 20000"
    alone = train(ppo_selfplay, f"{flags} --latest-fraction 1 --run-dir a").league.learners[0]
    off = "--num-main-exploiters 0 --num-league-exploiters 0 --pfsp-fraction 0 --verification-fraction 0"
    league = train(ppo_league, f"{flags} {off} --run-dir b").league.learners[0]
    assert same_weights(copy_weights(alone.network), copy_weights(league.network))
    assert not torch.equal(alone.network.actor[0].weight, alone.start_weights["module.actor.0.weight"])


def test_the_ppo_core_is_the_same_text_in_both_trainers():
    first, second = (
        inspect.getsource(script).split("# The PPO core")[1].split("# The run\n")[0]
        for script in (ppo_selfplay, ppo_league)
    )
    assert first == re.sub(r".*  # League only\.\n( {8}.*\n)*", "", second)
