"""Cloning a bot."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
import toy_games
from helpers import answering, mark, open_run, same_weights, save_player, scalars, train, train_args

import cleanleague
import ppo_league
import pretrain
from cleanleague.games import load_game
from cleanleague.storage.checkpoints import load_checkpoint
from cleanleague.training.league import MAIN, League
from cleanleague.training.rollout import ENDED, UNKNOWN
from cleanleague.util.errors import UserError


@pytest.fixture(autouse=True)
def duels_give_advice(monkeypatch):
    def advice(batch):
        return np.int64([toy_games.BOT_ACTIONS.get(table.seats[seat].adviser, -1) for _, seat, table in batch.waiting])

    monkeypatch.setattr(toy_games.DuelBatch, "advice", advice)


@pytest.mark.parametrize(("takeover", "played"), [(0, 1), (1, 3)])
def test_the_bot_labels_every_state_whoever_moves_and_the_opponent_is_left_alone(takeover, played):
    save_player("rival.safetensors", action=2)
    args = train_args(
        pretrain, f"--env-id duel --takeover {takeover} --opponents rival.safetensors --total-timesteps 9"
    )
    league = League(args)
    student = league.add_learner(MAIN, MAIN, lambda network: torch.optim.Adam(network.parameters()), 4, 0, 200)
    league.roster.set_adviser(MAIN, "high")
    mark(student.network, 1)
    with open_run(league) as run:
        pretrain.collect_labels(args, run, student)
    assert set(student.rollout.decisions().actions) == {3}
    assert {frozenset(moves) for table in toy_games.FINISHED for moves in table.moves} == {
        frozenset([played]),
        frozenset([2]),
    }


def test_returns_by_hand():
    # Two seats' chains, interleaved: 0 -> 2 ends, and 1 -> 3 breaks off at a value of 16.
    values, rewards = np.float32([9, 9, 9, 16]), np.float32([1, 2, 4, 99])
    returns = pretrain.compute_returns(values, rewards, np.int32([2, 3, 1, 1]), np.int64([2, 3, ENDED, UNKNOWN]), 0.5)
    assert returns.tolist() == [1 + 4 / 4, 2 + 16 / 8, 4, 16]


def test_the_loss_by_hand():
    network = answering(torch.tensor([0.5, 0.25]).log(), torch.tensor([1.0, 3.0]), torch.tensor([0.0, 1.0]))
    batch = [None, None, None, torch.tensor([4.0, 0.0]), None, None]
    loss, stats = pretrain.cloning_loss(pretrain.Args(ent_coef=0.1, vf_coef=0.5), network, batch)
    assert loss.item() == pytest.approx(1.5 * math.log(2) - 0.1 * 2 + 0.5 * 0.5 * (16 + 1) / 2)
    assert stats["agreement"].item() == pytest.approx(0.375)


@pytest.mark.parametrize("memory", ["", "--recurrent"])
def test_a_clone_plays_as_its_bot_values_its_wins_and_starts_a_league(memory, capsys):
    flags = "--num-bot-envs 8 --num-selfplay-envs 0 --gamma 1 --reward-scale 2 --learning-rate 0.02 --hidden-sizes 8"
    train(pretrain, f"--env-id duel {flags} {memory} --total-timesteps 6000 --output high.safetensors")
    assert cleanleague.load_policy("high.safetensors").predict([1, 0.3, 1]) == 3
    assert scalars("run")["losses/agreement"][-1][1] > 0.9
    clone = load_checkpoint(Path("high.safetensors"))
    network = clone.build(load_game("duel"))
    inputs = network.recall(torch.tensor([[0, 0, 1.0]]), torch.zeros(1, network.memory_size))[0]
    assert network.value(inputs).item() == pytest.approx(2, abs=0.2)  # `high` always beats `low`.

    advised = capsys.readouterr().out.partition("clone of high: ")[2].partition("ppo_league")[2].partition(" ")[2]
    train(ppo_league, f"{advised} --run-dir league --total-timesteps 1")
    assert same_weights(load_checkpoint(Path("league/pool/main_0.safetensors")).weights, clone.weights)


def test_it_resumes_with_the_same_bot_and_never_overwrites_its_output():
    train(pretrain, "--env-id duel --clone low --total-timesteps 100 --output a.safetensors")
    before = Path("a.safetensors").read_bytes()
    with pytest.raises(UserError, match=r"a\.safetensors exists"):
        train(pretrain, "--resume run --total-timesteps 400")
    with pytest.raises(UserError, match="--clone cannot change"):
        train(pretrain, "--resume run --clone high")
    run = train(pretrain, "--resume run --total-timesteps 400 --output b.safetensors")
    assert (run.args.clone, Path("a.safetensors").read_bytes()) == ("low", before)
    assert load_checkpoint(Path("b.safetensors")).global_step == run.league.global_step >= 400


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--clone hihg", "Did you mean 'high'"),
        ("--num-workers 2", "use torchrun"),
        ("--takeover 2", "--takeover"),
        ("--output clone.pt", "must end in .safetensors"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(flags, message):
    with pytest.raises(UserError, match=message):
        train(pretrain, f"--env-id duel {flags}")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("flags", "advised", "repeat"),
    [("", "", 1), ("--action-repeat 2 --reward-weight 1 2 --gamma 0.9", " --gamma 0.9 --reward-weight 1.0 2.0", 2)],
)
def test_the_printed_command_keeps_the_settings_that_the_clone_needs(flags, advised, repeat, capsys):
    train(pretrain, f"--env-id slimevolley {flags} --num-steps 8 --total-timesteps 1 --output clone.safetensors")
    assert capsys.readouterr().out.endswith(f"--pretrain clone.safetensors{advised}\n")
    assert train_args(ppo_league, f"--pretrain clone.safetensors{advised}").action_repeat == repeat


def test_an_output_that_cannot_be_written_is_refused_before_training():
    Path("file").touch()
    with pytest.raises(UserError, match="file is not a folder"):
        train(pretrain, "--env-id duel --output file/deeper/clone.safetensors")
    assert not Path("run").exists()
