"""The choice of a device, its memory, and files that name one."""

import dataclasses
import gc
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import edited, same_weights, train
from microrts_helpers import fresh_network, microrts

import ppo_league
import ppo_selfplay
from benchmarks.speed.launches import new_league
from cleanleague.cli import trainer
from cleanleague.networks import transfer
from cleanleague.play.architectures import RECENT_CALLS
from cleanleague.storage.checkpoints import copy_weights, load_checkpoint
from cleanleague.training import hardware, ranks
from cleanleague.util.errors import UserError
from tests.simulated_device import NAME, plugged_in

SHORT = "--env-id duel --total-timesteps 1 --max-eval-workers 0 --run-dir run"


@pytest.fixture
def device():
    with plugged_in() as backend:
        yield backend


def league_of(flags, script=ppo_selfplay):
    return script.League(trainer.parse_args(script.Args, None, flags.split()), script.Agent)


@pytest.mark.parametrize(
    ("flags", "is_edited", "takes_gpu"),
    [
        ("", False, False),
        ("--cuda", False, True),
        ("--hidden-sizes 256 256", False, True),
        ("--hidden-sizes 256 256 --no-cuda", False, False),
        ("--agent cnn", False, True),
        ("--recurrent", False, True),
        ("", True, True),
    ],
)
def test_the_network_decides_on_the_simulated_gpu_and_so_on_the_ranks(flags, is_edited, takes_gpu, device, monkeypatch):
    script, started = edited(ppo_selfplay, ("nn.Tanh()", "nn.ReLU()")) if is_edited else ppo_selfplay, []
    league = league_of(f"--env-id tictactoe {flags}", script)
    assert (league.device.type, league.spares_gpu) == (NAME if takes_gpu else "cpu", not (flags or is_edited))

    device.count = 3
    monkeypatch.setattr(hardware, "usable_cores", lambda: 64)
    monkeypatch.setattr(trainer, "launch", started.append)
    monkeypatch.setattr("sys.argv", f"script --env-id tictactoe --num-ranks auto {flags}".split())
    trainer.parse_args(script.Args, None)
    assert started == [3 if takes_gpu else 8]


def test_typed_cuda_is_an_error_where_there_is_no_gpu(monkeypatch):
    monkeypatch.setattr(hardware, "count_gpus", lambda: 0)
    monkeypatch.setattr(hardware, "_fault_of", lambda gpu: "No CUDA GPUs are available")
    with pytest.raises(UserError, match=r"has --cuda, but torch .* cannot use a GPU .* add --no-cuda"):
        train(ppo_selfplay, f"{SHORT} --cuda")
    assert not Path("run").exists()
    copied = dataclasses.replace(ppo_selfplay.Args(env_id="duel"), seed=2)  # It passes every flag by name.
    assert ppo_selfplay.League(copied).device.type == "cpu"


def test_a_resume_remembers_typed_cuda_on_the_simulated_gpu(device):
    train(ppo_selfplay, f"{SHORT} --cuda")
    for _ in range(2):
        assert train(ppo_selfplay, "--resume run").league.device.type == NAME
    assert ppo_selfplay.main(ppo_selfplay.Args(env_id="duel", resume="run")).league.device.type == NAME

    config = json.loads(Path("run/config.json").read_text())
    del config["needs_gpu"]  # As the releases wrote it, with true for a flag that nobody had typed.
    Path("run/config.json").write_text(json.dumps(config))
    assert train(ppo_selfplay, "--resume run").league.spares_gpu


def test_a_simulated_gpu_gets_full_precision_and_repeatable_convolutions(device):
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    wanted = {(cudnn, "allow_tf32"): False, (cudnn, "benchmark"): False, (cudnn, "deterministic"): True}
    wanted[matmul, "allow_tf32"] = False
    for place, value in wanted.items():
        setattr(*place, not value)
    league_of("--env-id duel --cuda")
    assert {place: getattr(*place) for place in wanted} == wanted


def test_only_snapshots_in_play_take_the_simulated_gpus_memory(device):
    def weights_held():
        gc.collect()
        return round((device.used_bytes - before) / size)

    gc.collect()
    before, league = device.used_bytes, new_league("--env-id duel --hidden-sizes 200 200")
    size = sum(each.nbytes for each in league.learners[0].network.parameters())
    assert weights_held() == 1
    for names in (["main", *league.pool()], ["main", "main_3"]):
        players = np.array([*map(league.roster.number, names)])
        for _ in range(RECENT_CALLS):
            league.roster.act(players, np.zeros((len(names), 3), np.float32), np.ones((len(names), 4), np.int8))
        assert weights_held() == len(names)


def test_a_batch_that_the_simulated_gpu_cannot_hold_is_refused_at_the_start(device):
    device.total_bytes = 10**6
    with pytest.raises(UserError, match=r"this GPU has .* fewer --num-steps"):
        train(ppo_selfplay, f"{SHORT} --cuda --num-steps 10000")
    assert not Path("run").exists()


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


def test_more_ranks_than_simulated_gpus_are_refused(device, monkeypatch):
    monkeypatch.setattr(ranks, "count", lambda: 2)
    monkeypatch.setattr(ranks, "gather", lambda value: [value] * 2)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with pytest.raises(UserError, match="2 ranks and 1 GPUs"):
        hardware.choose_device(None)
    assert hardware.choose_device(False).type == "cpu"
