"""What a GPU needs of the loop, checked without one on torch's `meta` device, which holds shapes and no numbers."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import same_weights, train, train_args
from microrts_helpers import fresh_network, microrts
from torch.utils._python_dispatch import TorchDispatchMode

import ppo_league
import ppo_selfplay
from cleanleague.networks import transfer
from cleanleague.play.roster import Roster
from cleanleague.storage.checkpoints import copy_weights, load_checkpoint
from cleanleague.training import ranks
from cleanleague.training.league import MAIN, League
from cleanleague.util.errors import UserError

aten = torch.ops.aten
RTS = "microrts --train-maps basesWorkers8x8A --num-bot-envs 2 --num-selfplay-envs 4 --num-steps 4"


class Traffic(TorchDispatchMode):
    """Counts copies to and from the meta device, and answers a read from it with zeros."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function.overloadpacket is aten.to:  # Inference mode shows it whole, and not as the copy that it may be.
            with self:
                return function.decompose(*args, **kwargs)
        if function is aten._local_scalar_dense.default and args[0].is_meta:
            self.counts["down"] += 1
            return 0
        if function is aten.copy_.default and args[0].is_cpu and args[1].is_meta:
            self.counts["down"] += 1
            return args[0].zero_()
        if function is aten._to_copy.default and kwargs.get("device", args[0].device) != args[0].device:
            if args[0].is_meta:
                self.counts["down"] += 1
                return torch.zeros(args[0].shape, dtype=args[0].dtype)
            self.counts["up" if kwargs.get("non_blocking") else "up, waiting"] += 1
        elif len({each.device for each in args if isinstance(each, torch.Tensor) and each.ndim}) > 1:
            raise AssertionError(f"{function} was given tensors of both devices.")
        return function(*args, **kwargs)

    def take(self):
        counts, self.counts = dict(self.counts), Counter()
        return counts


class Carefree:
    def stop_if_asked(self):
        pass


def learner_with_a_rollout(flags):
    args = train_args(ppo_selfplay, f"--env-id {flags} --latest-fraction 1")
    run = Carefree()
    league = run.league = League(args, ppo_selfplay.Agent)
    envs = (args.num_bot_envs, args.num_selfplay_envs // 2, 24)
    learner = league.add_learner(MAIN, MAIN, lambda network: torch.optim.SGD(network.parameters()), *envs)
    ppo_selfplay.collect_rollout(args, run, learner)
    return args, run, learner


@pytest.mark.parametrize(
    ("flags", "uploads_a_minibatch"),
    [
        ("masked --hidden-sizes 256 256", 1),
        ("connect4 --agent cnn --num-bot-envs 0 --num-selfplay-envs 4", 1),
        ("masked --recurrent", 2),
        (RTS, 3),  # The orders go up by themselves, when the distribution is asked about them.
        (f"{RTS} --agent gridnet-compact", 4),
        (f"{RTS} --agent gridnet", 4),
    ],
)
def test_one_transfer_each_way_in_play_and_no_waiting_in_the_minibatch_loop(flags, uploads_a_minibatch, monkeypatch):
    args, run, learner = learner_with_a_rollout(flags)
    roster, rows = Roster(run.league.game, np.random.default_rng(0), "meta"), learner.rollout.decisions()
    roster.add_checkpoint("main_0", run.league.checkpoint(learner))
    roster.add("main", learner.network, 1, greedy=False)
    learner.optimizer = torch.optim.SGD(learner.network.parameters())
    players = np.resize([roster.number("main"), roster.number("main_0")], len(rows.obs))
    args.update_epochs, clip = 1, torch.nn.utils.clip_grad_norm_
    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", lambda *given, foreach: clip(*given))  # Meta has no foreach.
    with Traffic() as traffic:
        roster.act(players, rows.obs, rows.mask, rows.memory.copy())
        times = 2 if learner.network.reads_on_host else 1  # microRTS's networks each pick out their own inputs.
        assert traffic.take() == {"up": times, "down": times}
        batch = ppo_selfplay.make_batch(args, learner, 24)
        assert traffic.take()["down"] == 1
        for minibatches in (2, 6):
            ppo_selfplay.update(args, run, learner, batch, 24 // minibatches)
            assert traffic.take() == {"up": minibatches * uploads_a_minibatch, "down": 2}  # To log the losses.


def test_packing_keeps_every_type_and_shape():
    tensors = [torch.rand(3) > 0.5, torch.arange(6).view(2, 3).T, torch.zeros(4, 0), torch.rand(5), torch.tensor(2.5)]
    tensors += [torch.arange(3, dtype=kind) for kind in (torch.uint8, torch.int8, torch.int32, torch.float64)]
    for before, after in zip(tensors, transfer.unpack(transfer.pack(tensors), tensors), strict=True):
        torch.testing.assert_close(after, before, rtol=0, atol=0)


def test_a_state_that_names_a_gpu_resumes_on_a_cpu(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
        first = train(ppo_league, "--env-id duel --total-timesteps 500").league
    assert b"cuda:3" in Path("run/resume.state").read_bytes()
    again = train(ppo_league, "--resume run").league
    assert same_weights(copy_weights(first.learners[0].network), copy_weights(again.learners[0].network))
    assert train(ppo_league, "--resume run --total-timesteps 900").league.global_step >= 900


def test_a_pt_file_that_names_a_gpu_loads_on_a_cpu(monkeypatch):
    network = fresh_network(microrts(), "gridnet")
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
        torch.save(network.state_dict(), "agent.pt")
    assert b"cuda:0" in Path("agent.pt").read_bytes()
    assert same_weights(load_checkpoint(Path("agent.pt")).weights, copy_weights(network))


def test_more_ranks_than_gpus_are_refused(monkeypatch):
    monkeypatch.setattr(ranks, "count", lambda: 2)
    monkeypatch.setattr(ranks, "gather", lambda value: [value] * 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with pytest.raises(UserError, match="2 ranks and 1 GPUs"):
        ranks.choose_device(True)
    assert ranks.choose_device(False).type == "cpu"
