"""Tests on a real CUDA GPU. `make gpu` runs them with the benchmark."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY, same_weights, train

import cleanleague
import ppo_league
import ppo_selfplay
from benchmarks.cluster import torchrun
from benchmarks.speed import launches
from cleanleague.networks import transfer
from cleanleague.storage.checkpoints import copy_weights
from tests import simulated_device

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA GPU")
RTS = "microrts --train-maps basesWorkers8x8A --num-bot-envs 2 --num-selfplay-envs 4 --num-steps 4"
NETWORKS = ["masked", "masked --hidden-sizes 256 256", "masked --recurrent", RTS]
NETWORKS += [f"{RTS} --agent {name}" for name in ("gridnet-compact", "gridnet")]
NETWORKS += [f"connect4 {TINY}", f"connect4 {TINY} --agent cnn", f"connect4 {TINY} --agent test_gpu:Rows"]
NETWORKS += ["masked --optimizer soap", "masked --optimizer adam"]


@pytest.fixture(autouse=True)
def no_other_accelerator():
    if hasattr(torch, simulated_device.NAME):
        pytest.skip("the simulated device has been registered in this process; run `make gpu`")


class Rows(torch.nn.Module):
    """A user's LSTM, which reads a board row by row. cuDNN differentiates one only in training mode."""

    def __init__(self, observation_shape, num_logits, hidden_sizes):
        super().__init__()
        self.reader = torch.nn.LSTM(observation_shape[1] * observation_shape[2], 8, batch_first=True)
        self.heads = torch.nn.Linear(8, num_logits + 1)

    def forward(self, obs):
        outputs = self.heads(self.reader(obs.flatten(2))[0][:, -1])
        return outputs[:, :-1], outputs[:, -1]


def test_arrays_come_back_as_they_went():
    arrays = [np.arange(3, dtype=np.uint8), np.float32([[1.5, 2]]).T, np.zeros((2, 0)), np.array([True, False])]
    sent = transfer.upload(arrays, torch.device("cuda"))
    assert all(tensor.is_cuda for tensor in sent)
    for before, after in zip(arrays, transfer.download(sent), strict=True):
        np.testing.assert_array_equal(after, before, strict=True)


@pytest.mark.parametrize("flags", NETWORKS)
@pytest.mark.parametrize(("first", "then"), [("--cuda", "--no-cuda"), ("--no-cuda", "--cuda")])
def test_a_run_resumes_on_the_other_device(flags, first, then):
    before = train(ppo_league, f"--env-id {flags} {first} --total-timesteps 1500 --phase-steps 200").league
    then += f" --agent {before.args.agent}"
    after = train(ppo_league, f"--resume run {then}").league
    assert {before.device.type, after.device.type} == {"cpu", "cuda"}
    assert same_weights(*(copy_weights(league.learners[0].network) for league in (before, after)))
    assert train(ppo_league, f"--resume run {then} --total-timesteps 3000").league.global_step >= 3000


@pytest.mark.parametrize("flags", NETWORKS)
def test_the_minibatch_loop_never_waits_for_the_gpu(flags):
    league = launches.new_league(f"--env-id {flags}")
    launches.train_once(league)
    args, learner = league.args, league.learners[0]
    batch, args.update_epochs = ppo_selfplay.make_batch(args, learner, 24), 1
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns(UserWarning, match="synchronizing") as caught:
            launches.by_turn(league, lambda run: ppo_selfplay.update(args, run, learner, batch, 4))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(caught) == 2  # To log the losses.


def test_it_learns_and_its_checkpoint_plays_on_a_cpu():
    step = train(ppo_selfplay, "--env-id duel --cuda --total-timesteps 12000").league.global_step
    assert cleanleague.load_policy(f"run/models/main_{step}.safetensors").predict([1, 0.1, 1]) == 3


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_ranks_agree_through_nccl(network):
    flags = f"{TINY} --total-timesteps 20000 --phase-steps 1000 --max-eval-workers 0 --run-dir run"
    words = torchrun([*network, "NCCL_SOCKET_IFNAME=lo"], "--nproc-per-node 2", ROOT / "ppo_league.py", flags)
    assert "2 ranks (cuda)" in subprocess.run(words, check=True, capture_output=True, text=True, timeout=240).stdout
    assert json.loads(Path("run/config.json").read_text())["world_size"] == 2
