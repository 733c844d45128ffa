"""`probabilities` and `value` of a loaded policy."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import save_player, train

import ppo_selfplay
from cleanleague import load_policy
from cleanleague.storage.checkpoints import load_checkpoint
from cleanleague.util.errors import UserError

RECURRENT = Path(__file__).with_name("fixtures") / "v1/recurrent.safetensors"


def by_hand(**changes):
    """Its odds are 1 : 2 : 3 : 4, and its critic always says 5."""
    player = save_player("player.safetensors")
    weights = {name: np.zeros_like(each) for name, each in player.weights.items()}
    weights |= {"actor.1.bias": np.log(np.float32([1, 2, 3, 4])), "critic.1.bias": np.float32([5])}
    replace(player, weights=weights, **changes).save(Path("player.safetensors"))
    return load_policy("player.safetensors")


def test_probabilities_follow_the_mask():
    policy = by_hand()
    assert policy.probabilities([0, 0, 1]) == pytest.approx([0.1, 0.2, 0.3, 0.4])
    assert policy.probabilities([0, 0, 1], [1, 0, 1, 0]).tolist() == [pytest.approx(0.25), 0, pytest.approx(0.75), 0]
    assert policy.predict([0, 0, 1], [1, 0, 1, 0]) == 2


def test_a_value_is_in_the_games_units_or_is_refused():
    assert by_hand(reward_scale=20.0).value([0, 0, 1]) == 0.25
    with pytest.raises(UserError, match="--reward-scale"):
        by_hand().value([0, 0, 1])


def test_a_trained_value_is_the_expected_result_whatever_the_reward_scale():
    flags = "--env-id fixed --num-bot-envs 16 --num-selfplay-envs 0 --bots low --gamma 1 --reward-scale 3"
    run = train(ppo_selfplay, f"{flags} --total-timesteps 12000 --num-models 1")
    policy = load_policy(f"run/models/main_{run.league.global_step}.safetensors")
    assert policy.value([0, 0, 1]) == pytest.approx(1, abs=0.1)


def test_neither_call_moves_the_memory_on():
    replace(load_checkpoint(RECURRENT), reward_scale=1.0).save(Path("player.safetensors"))
    policy, board = load_policy("player.safetensors"), np.zeros((3, 3, 2), np.int8)
    first = policy.probabilities(board).tolist(), policy.value(board)
    assert (policy.probabilities(board).tolist(), policy.value(board)) == first
    policy.predict(board)
    assert policy.probabilities(board).tolist() != first[0]
    assert policy.value(board) != first[1]


def test_an_openspiel_value_needs_no_mask_but_never_guesses_the_seat():
    pyspiel = pytest.importorskip("pyspiel")
    player = save_player("player.safetensors", "openspiel/breakthrough")
    replace(player, reward_scale=1.0).save(Path("player.safetensors"))
    policy, state = load_policy("player.safetensors"), pyspiel.load_game("breakthrough").new_initial_state()
    state.apply_action(state.legal_actions()[0])
    tensor = state.observation_tensor()
    assert policy.value(state) == policy.value(tensor, seat=1) != policy.value(tensor, seat=0)
    with pytest.raises(UserError, match="whose it is"):
        policy.value(tensor)
