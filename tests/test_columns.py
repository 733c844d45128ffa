"""Connect Four's own network."""

import numpy as np
import pytest
import torch
from helpers import edited, train, train_args

import ppo_selfplay
import pretrain
from benchmarks.learning.connect4 import board_after
from cleanleague import load_policy
from cleanleague.games import load_game
from cleanleague.networks import column_inputs as columns
from cleanleague.networks import new_network
from cleanleague.util.errors import UserError


def test_threats_are_seen_at_their_level_and_by_their_side():
    # The mover has the bottom of columns 1 to 3, and the other side lies on top of those.
    inputs = columns._describe(board_after("112233")[None], columns._LINES)[0]
    own, other = (np.argwhere(inputs[:, start : start + columns.HEIGHT]).tolist() for start in (0, columns._SIDE))
    assert (own, other) == ([[3, 0]], [[3, 1]])


def test_a_mirrored_board_gets_the_mirrored_policy_and_the_same_value():
    network = new_network(load_game("connect4"), "columns", (16, 16))
    boards = torch.from_numpy(np.stack([board_after(moves) for moves in ("4453", "112233", "76655441212")]))
    (logits, values), (mirrored, mirrored_values) = network(boards), network(boards.flip(2))
    torch.testing.assert_close((logits.flip(1), values), (mirrored, mirrored_values))
    assert not torch.allclose(logits, mirrored, atol=1e-4)


@pytest.mark.parametrize(("moves", "column"), [("112233", 3), ("12121", 0), ("", 3)])
def test_the_shipped_agent_wins_blocks_and_opens_in_the_middle(moves, column):
    assert load_policy("pretrained/connect4.safetensors").predict(board_after(moves)) == column


def test_it_is_the_default_unless_a_flag_needs_another_and_an_edited_agent_gets_its_trunk():
    for flags, agent in (("", "columns"), ("--recurrent", "mlp")):
        args = train_args(ppo_selfplay, f"--env-id connect4 {flags}")
        args.check()
        assert args.agent == agent
    script = edited(ppo_selfplay, ("nn.Tanh()", "nn.ReLU()"))
    run = train(script, "--env-id connect4 --num-selfplay-envs 8 --total-timesteps 1")
    assert (run.args.agent, run.league.learners[0].network.config["trunk"]) == ("mine:Agent", "columns")


def test_named_bots_get_envs_and_a_start_model_keeps_its_network():
    args = train_args(ppo_selfplay, "--env-id connect4 --bots search4")
    args.check()
    assert args.num_bot_envs == 128
    args = train_args(ppo_selfplay, "--env-id connect4 --pretrain pretrained/connect4.safetensors --recurrent")
    with pytest.raises(UserError, match="columns has no place for a memory"):
        args.check()
    cloning = pretrain.Args(env_id="connect4")
    assert (cloning.agent, cloning.num_bot_envs, cloning.ent_coef) == ("mlp", 128, 0.03)
