"""A checkpoint plays as its network did, and its critic keeps its meaning."""

import itertools
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, import_file, save_player, train, train_args

import cleanleague
import ppo_league
import ppo_selfplay
from cleanleague.games import load_game
from cleanleague.networks import Memory, SeatStates, new_network
from cleanleague.networks.critic import rescale_critic
from cleanleague.networks.fingerprint import fingerprint, has_fingerprint
from cleanleague.storage.checkpoints import check_playable, load_checkpoint
from cleanleague.training.live_rating import meet_bots
from cleanleague.util.errors import UserError

NETWORK = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, shape, num_logits):
        super().__init__()
        self.critic, self.body, self.actor = nn.Linear(8, 1), nn.Linear(shape[0], 8), nn.Linear(8, num_logits)
        {start}

    def forward(self, obs):
        units = self.body(obs).tanh()
        {step}
        return self.actor(units), self.critic(units)
"""
CENTRE = "if self.training: self.mean = self.mean.lerp(units.detach().mean(0), 0.1)\n        units = units - self.mean"
OWN = f"--env-id duel {TINY} --agent net:Net --num-models 1 --total-timesteps 1000"


def write_network(start="pass", step="pass"):
    import_file("net.py", NETWORK.format(start=start, step=step))


def last_model(run="run"):
    return max(Path(run, "models").glob("main_*"), key=lambda path: int(path.stem.rpartition("_")[2]))


@pytest.mark.parametrize(
    ("start", "step"),
    [("self.mean = torch.zeros(8)", CENTRE), ("self.mix = torch.randn(8)", "units = units * self.mix")],
)
def test_state_outside_the_state_dict_stops_the_run_at_its_start(start, step):
    write_network(start, step)
    with pytest.raises(UserError, match="register_buffer"):
        train(ppo_selfplay, OWN.replace("1000", "1e9"))
    assert not list(Path().glob("run/models/*"))


def test_the_same_state_in_a_buffer_is_saved():
    write_network("self.register_buffer('mean', torch.zeros(8))", CENTRE)
    live, obs = train(ppo_selfplay, OWN).league.learners[0].network, torch.randn(5, 3)
    saved = load_checkpoint(last_model(), "net:Net").build(load_game("duel"))
    assert live.mean.any()
    torch.testing.assert_close(saved(obs), live(obs))


@pytest.mark.parametrize("inputs", ["obs.abs()", "obs.clamp(-3, 3)", "obs.square()", "obs.sign()"])
def test_a_change_that_leaves_flags_as_they_are_is_refused(inputs):
    write_network()
    train(ppo_selfplay, OWN)
    path = last_model()
    check_playable(load_checkpoint(path, "net:Net"), path, load_game("duel"))
    write_network(step=f"units = self.body({inputs}).tanh()")
    with pytest.raises(UserError, match="another version of net:Net"):
        check_playable(load_checkpoint(path, "net:Net"), path, load_game("duel"))


@pytest.mark.parametrize(("flags", "scale", "repeat"), [("", 5, 3), ("--reward-scale 15 --action-repeat 2", 15, 2)])
def test_pretrain_inherits_what_is_not_typed_and_keeps_the_values(flags, scale, repeat):
    first = train(ppo_selfplay, f"{TINY} --total-timesteps 1 --reward-scale 5 --action-repeat 3").league.learners[0]
    flags = f"{TINY} --pretrain {last_model()} --run-dir next {flags}"
    args = train_args(ppo_league, flags)
    args.check()
    league, obs = ppo_league.League(args, ppo_league.Agent), torch.randn(5, 12)
    ppo_league.add_learners(args, league)
    assert (args.reward_scale, args.action_repeat) == (scale, repeat)
    for learner in league.learners:
        torch.testing.assert_close(learner.network.value(obs) / scale, first.network.value(obs) / 5)
        torch.testing.assert_close(learner.network(obs)[0], first.network(obs)[0])


def test_a_program_inherits_them_too():
    replace(save_player("a.safetensors", "slimevolley", repeat=3), reward_scale=5.0).save(Path("a.safetensors"))
    args = ppo_selfplay.Args(pretrain="a.safetensors")
    args.check()
    assert (args.reward_scale, args.action_repeat) == (5, 3)


def test_a_resume_with_another_scale_keeps_the_values_of_every_copy():
    def values(run):
        learner, obs = run.league.learners[0], torch.ones(1, 3)
        found = [learner.network.value(obs), learner.model.value(obs)]
        run.league.reset(learner)
        return torch.cat([*found, learner.network.value(obs)]) / run.args.reward_scale

    before = values(train(ppo_selfplay, f"--env-id duel {TINY} --total-timesteps 300 --play-average"))
    for flags in ("--reward-scale 8", ""):
        torch.testing.assert_close(values(train(ppo_selfplay, f"--resume run {flags}")), before)


@pytest.mark.parametrize(("agent", "recurrent"), [("columns", False), ("cnn", True), ("mlp", False)])
def test_any_critic_is_rescaled(agent, recurrent):
    network, obs = new_network(load_game("connect4"), agent, (8, 8), recurrent), torch.zeros(2, 6, 7, 2)
    obs[:, 5, 3, 0] = 1
    before = network(network.recall(obs, torch.ones(2, network.memory_size))[0])
    rescale_critic(network, 2, 6)
    torch.testing.assert_close(
        network(network.recall(obs, torch.ones(2, network.memory_size))[0]), (before[0], 3 * before[1])
    )


def test_a_critic_that_cannot_be_rescaled_is_refused():
    write_network(step="return self.actor(units), self.critic(units).tanh()")
    train(ppo_selfplay, OWN)
    with pytest.raises(UserError, match=r"cannot be rescaled.*Keep that scale"):
        train(ppo_selfplay, "--resume run --reward-scale 3")


def test_a_value_needs_the_scale_from_the_file_or_its_run():
    train(ppo_selfplay, f"{TINY} --total-timesteps 1 --reward-scale 5")
    path, obs = last_model(), np.ones(12)
    expected, early = cleanleague.load_policy(path).value(obs), replace(load_checkpoint(path), reward_scale=0.0)
    for place in (path, Path("alone.safetensors")):
        early.save(place)
    assert cleanleague.load_policy(path).value(obs) == expected
    with pytest.raises(UserError, match="does not record its --reward-scale"):
        cleanleague.load_policy("alone.safetensors").value(obs)


def test_memory_starts_afresh_with_each_deal(monkeypatch):
    batches, make_batch = [], ppo_selfplay.make_batch
    monkeypatch.setattr(ppo_selfplay, "make_batch", lambda *given: batches.append(make_batch(*given)) or batches[-1])
    train(ppo_selfplay, f"--env-id openspiel/kuhn_poker --recurrent {TINY} --total-timesteps 1")
    (batch,) = batches
    is_first = batch.positions == 0  # A chunk ends with its deal.
    assert is_first.sum() > 64 and not batch.memory[is_first].any() and batch.memory[~is_first].any(1).all()


def test_a_player_is_never_built_from_other_code_than_it_was_trained_with():
    write_network("type(self).sign = getattr(self, 'sign', 1)", "units = self.sign * units")
    kind = type(train(ppo_selfplay, OWN).league.learners[0].network.module)
    checkpoint, kind.sign = load_checkpoint(last_model(), "net:Net"), -1
    with pytest.raises(UserError, match="another version of net:Net"):
        meet_bots(load_game("duel"), checkpoint, list(load_game("duel").bots), 0)


def test_a_fingerprint_shows_how_the_memory_is_used(monkeypatch):
    network = new_network(load_game("duel"), "mlp", (8, 8), recurrent=True)
    recorded, advance = fingerprint(network), Memory.advance
    monkeypatch.setattr(Memory, "advance", lambda self, units, state, places: advance(self, units, 0.9 * state, places))
    assert not has_fingerprint(network, recorded)


def test_a_second_memory_is_refused():
    memory, states = Memory(3, 4), SeatStates(torch.zeros(2, 4))
    memory(torch.zeros(2, 3), states)
    with pytest.raises(UserError, match="one Memory"):
        memory(torch.zeros(2, 3), states)


def test_an_assignment_to_the_network_reaches_the_agent():
    write_network("self.register_buffer('heat', torch.ones(()))", "units = units * self.heat")
    network = new_network(load_game("duel"), "net:Net", (8,))
    network.heat = torch.zeros(())
    torch.testing.assert_close(network(torch.randn(1, 3))[0][0], network.actor.bias)


def test_a_stop_during_an_update_saves_a_network_with_batch_norm(monkeypatch):
    write_network("self.norm = nn.BatchNorm1d(8)", "units = self.norm(units)")
    loss, calls = ppo_selfplay.ppo_loss, itertools.count()

    def interrupted(*given):
        if next(calls) == 9:
            signal.raise_signal(signal.SIGINT)
        return loss(*given)

    monkeypatch.setattr(ppo_selfplay, "ppo_loss", interrupted)
    with pytest.raises(SystemExit, match="130"):
        train(ppo_selfplay, OWN.replace("1000", "1e9") + " --update-epochs 7")
    assert load_checkpoint(last_model(), "net:Net").weights["module.norm.running_mean"].any()


def test_a_resume_keeps_an_optimisers_running_options_and_takes_edited_ones(monkeypatch):
    class Counting(torch.optim.SGD):
        def step(self):
            self.param_groups[0]["count"] += 1

    def learner(flags, kind=Counting, **options):
        def make(args, network):
            return kind([{"params": network.parameters(), "count": 0}], args.learning_rate, **options)

        monkeypatch.setattr(ppo_selfplay, "make_optimizer", make)
        return train(ppo_selfplay, flags).league.learners[0]

    write_network()
    first = learner(OWN, momentum=0.5)
    second = learner("--resume run --agent net:Net --total-timesteps 1500", momentum=0.9)
    (before,), (after,) = first.optimizer.param_groups, second.optimizer.param_groups
    assert after["count"] / before["count"] == pytest.approx(second.decisions / first.decisions, rel=0.1)
    assert after["momentum"] == 0.9
    with pytest.raises(UserError, match="trained with Counting, and not RMSprop"):
        learner("--resume run --agent net:Net --total-timesteps 3000", torch.optim.RMSprop)
