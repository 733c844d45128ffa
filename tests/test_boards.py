import copy
import functools
import importlib
import itertools
from pathlib import Path

import numpy as np
import pytest
from helpers import query, save_player, train

import cleanleague
import ppo_selfplay
from cleanleague.games import load_game
from cleanleague.games.boards import rules
from cleanleague.games.interface import Seat
from cleanleague.rating.matches import both_seats, play_matches

ORIGINALS = {"tictactoe": "tictactoe.tictactoe", "connect4": "connect_four.connect_four"}


def original(name):
    return importlib.import_module(f"pettingzoo.classic.{ORIGINALS[name]}").env()


@pytest.mark.parametrize("name", ORIGINALS)
def test_whole_games_equal_pettingzoos(name):
    env, game, rng, outcomes = original(name), load_game(name), np.random.default_rng(0), set()
    batch = game.make_batch(1)
    for seed in range(150):
        env.reset()
        batch.start(0, (Seat(), Seat()), seed)
        marks = [0, 0]
        for move in itertools.count():
            ready, (obs, _, ended, _, _) = batch.recv(), env.last()
            if ended:
                break
            assert (ready.seat.tolist(), ready.ticks.tolist()) == ([move % 2], [min(move, 2)])
            assert np.array_equal(ready.obs[0], obs["observation"])
            assert np.array_equal(ready.mask[0], obs["action_mask"])
            # Careful moves in every other game, or Connect Four would never come to a draw.
            action = rules.bot_action(game.rules, marks[move % 2], marks[1 - move % 2], seed % 2 * 4, rng.random())
            marks[move % 2] |= rules.move_bit(game.rules, marks[0] | marks[1], action)
            env.step(action)
            batch.send(np.array([action]))
        (result,) = ready.finished
        assert [step.reward for step in result.last_steps] == [env.rewards[agent] for agent in env.possible_agents]
        assert (result.outcome, result.ticks) == (env.rewards[env.possible_agents[0]], move)
        assert [step.ticks for step in result.last_steps] == [2 - move % 2, 1 + move % 2]
        outcomes.add(result.outcome)
    assert outcomes == {-1, 0, 1}


@functools.cache
def plain_minimax(shape, mine, theirs, depth):
    bits = [bit for action in range(shape.num_actions) if (bit := rules.move_bit(shape, mine | theirs, action))]
    if not bits or not depth:
        return 0
    return max(
        1 if rules.has_line(shape, mine | bit) else -plain_minimax(shape, theirs, mine | bit, depth - 1) for bit in bits
    )


@pytest.mark.parametrize(("name", "depth"), [("tictactoe", 9), ("connect4", 3), ("connect4", 4)])
def test_the_search_agrees_with_plain_minimax(name, depth):
    shape, rng, values = load_game(name).rules, np.random.default_rng(0), set()
    for _ in range(15):
        mine = theirs = 0
        while not rules.has_line(shape, theirs) and (mine | theirs).bit_count() < shape.height * shape.width:
            values.add(value := plain_minimax(shape, mine, theirs, depth))
            assert np.sign(rules.value_to_mover(shape, mine, theirs, depth)) == value
            action = rules.bot_action(shape, mine, theirs, rules.RANDOM, rng.random())
            mine, theirs = theirs, mine | rules.move_bit(shape, mine | theirs, action)
    assert values == {-1, 0, 1}


@pytest.mark.parametrize(
    ("mine", "theirs", "moves"), [((0, 1), (3, 4), {2}), ((0, 8), (3, 4), {5}), ((0,), (4,), {1, 2, 3, 5, 6, 7, 8})]
)
def test_block_win_wins_before_it_blocks(mine, theirs, moves):
    shape = load_game("tictactoe").rules
    marks = [sum(rules.move_bit(shape, 0, cell) for cell in cells) for cells in (mine, theirs)]
    assert {rules.bot_action(shape, *marks, rules.BLOCK_WIN, dice) for dice in np.arange(0, 1, 0.02)} == moves


@pytest.mark.parametrize("name", ORIGINALS)
def test_each_bot_beats_the_one_before_it_and_perfect_never_loses(name):
    game = load_game(name)
    for weaker, stronger in itertools.pairwise(game.quick_bots):
        records = play_matches(game, {}, both_seats(game, stronger, weaker, 100, seed=0))
        outcomes = [each.outcome if each.first == stronger else -each.outcome for each in records]
        assert np.mean(outcomes) > 0.1
        assert (min(outcomes) == 0) == (stronger == "perfect")


def test_an_illegal_move_is_an_error():
    batch = load_game("tictactoe").make_batch(1)
    batch.start(0, (Seat(), Seat()), 0)
    batch.recv(), batch.send(np.array([4])), batch.recv()
    with pytest.raises(ValueError, match="outside its mask"):
        batch.send(np.array([4]))


@pytest.mark.parametrize("bare", [False, True])
def test_load_policy_plays_legally_in_pettingzoo(bare):
    save_player("player.safetensors", "connect4", action=3)
    policy, env, moves = cleanleague.load_policy("player.safetensors"), original("connect4"), []
    env.reset()
    for _ in range(7):
        obs = env.last()[0]
        moves.append(policy.predict(obs["observation"] if bare else obs))
        env.step(moves[-1])
    assert moves[:6] == [3] * 6
    assert moves[6] != 3


@pytest.mark.slow
def test_a_snapshots_first_win_rate_is_an_even_one():
    """A copy that was listed before its weights were in place would play at random, and lose nearly every game."""
    flags = "--env-id tictactoe --snapshot-steps 4e5 --latest-fraction 0.5 --ent-coef 0.02"
    league = train(ppo_selfplay, f"{flags} --total-timesteps 6e5 --num-models 1").league
    trained = league.all_snapshots()[1]
    assert Path("run/pool", f"{trained}.safetensors").is_file()
    first, second = (
        f"SELECT outcome * {sign} AS own, training_step FROM games WHERE {seat} = '{trained}'"
        for sign, seat in ((-1, "first"), (1, "second"))
    )
    games = np.array(query("run/ledger.sqlite", f"{first} UNION ALL {second}"))
    earliest = games[games[:, 1] == games[:, 1].min(), 0]
    assert len(earliest) > 100
    assert abs(earliest.mean()) < 0.25


def test_a_copy_of_a_batch_starts_games_of_its_own():
    batch = load_game("connect4").make_batch(2)
    batch.start(0, (Seat(), Seat()), 0)
    other = copy.deepcopy(batch)
    other.start(1, (Seat(), Seat()), 0)
    assert (batch.recv().game.tolist(), other.recv().game.tolist()) == ([0], [0, 1])
