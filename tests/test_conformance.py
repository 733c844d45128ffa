"""What the scripts count on, checked for every game that is shipped and for each way of bringing one."""

import contextlib
import shutil

import numpy as np
import pytest
import torch

import ppo_selfplay
from cleanleague.games import GAMES, Seat, load_game
from cleanleague.games.interface import RankedStep, empty_rows
from cleanleague.networks import new_network

SPIEL = ["kuhn_poker(players=3)", "leduc_poker", "matrix_rps", "goofspiel(num_cards=3,players=3)", "tiny_bridge_4p"]
OWN = ["Wages", "wages_in_turns", "Orchestra", "Darts"]
ZOO = ["classic/texas_holdem-v4(num_players=4)", "mpe/simple_tag-v4(continuous_actions=True)"]
SLOW = {"microrts", "showdown", *ZOO}
NAMES = [*GAMES, *(f"openspiel/{name}" for name in SPIEL), *(f"team_games:{name}" for name in OWN), *ZOO]
NAMES += ["examples.hex:Hex", "plain_games:Pennies", "openspiel/othello"]


def play(game, network, seeds):
    """One game of an untrained network against itself and one against a bot, checked at every step.

    Returns the results, and the rewards and rows of each seat.
    """
    count, results, rows = game.seating.count, {}, []
    seats = [(Seat(),) * count, game.seating.deal((Seat(), Seat(next(iter(game.bots)))), seeds[1])]
    paid, templates = np.zeros((2, count)), empty_rows(game, 0)
    torch.manual_seed(0)
    with contextlib.closing(game.make_batch(3)) as batch, torch.no_grad():
        for index, seed in enumerate(seeds):
            batch.start(index, seats[index], seed)
        while len(results) < 2:
            ready = batch.recv()
            assert not batch.take_failures()
            for result in ready.finished:
                assert result.game not in results and len(result.last_steps) == count
                results[result.game] = result
                paid[result.game] += [step.reward for step in result.last_steps]
            for column, template in zip(ready[:-1], templates, strict=True):
                assert (column.shape, column.dtype) == ((len(ready.game), *template.shape[1:]), template.dtype)
            pairs = list(zip(ready.game.tolist(), ready.seat.tolist(), strict=True))
            assert len(set(pairs)) == len(pairs)
            assert all(index in (0, 1) and index not in results and not seats[index][seat].bot for index, seat in pairs)
            assert np.isfinite(ready.obs).all() and np.isfinite(ready.reward).all() and (ready.ticks >= 0).all()
            paid[ready.game, ready.seat] += ready.reward
            actions = np.zeros((0, *game.action_space.shape), game.action_space.dtype)
            if pairs:
                obs = network.game_adapter.with_seats(ready.obs, ready.seat) if network.game_adapter else ready.obs
                actions = network.act(*network.place([obs.copy(), ready.mask.copy()]), greedy=False)[0].numpy()
                rows.append(hash(ready.obs.tobytes()))
            batch.send(actions.astype(game.action_space.dtype))
        assert not len(batch.recv().game)
    return results, paid, rows


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in NAMES])
def test_a_game_keeps_to_the_interface(name):
    if name == "showdown" and not shutil.which("npm"):
        pytest.skip("needs Node.js")
    game, seeds = load_game(name), (11, 2**62 + 5)
    game.prepare()
    preset = ppo_selfplay.Args(env_id=name)
    network = new_network(game, preset.agent, preset.hidden_sizes)
    results, paid, rows = play(game, network, seeds)
    assert game.num_starts % len(game.seating.splits) == 0
    for result in results.values():
        assert result.outcome in (1, 0, -1) and result.ticks > 0 and result.outcome * result.score >= 0
        assert all(isinstance(step, RankedStep) == (game.seating.count > 2) for step in result.last_steps)
    if game.win_reward is None or not game.knows_win_reward:  # The rewards are the score.
        assert results[0].score == pytest.approx(game.seating.lead(paid[0], seeds[0]) / 2, abs=1e-3)
    if game.repeatable:
        again, paid_again, rows_again = play(game, network, seeds)
        assert [again[index][1:4] for index in (0, 1)] == [results[index][1:4] for index in (0, 1)]
        assert rows == rows_again and np.array_equal(paid, paid_again)
