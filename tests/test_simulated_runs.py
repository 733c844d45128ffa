"""The scripts give on the simulated device what they give on the CPU. A new network needs a row in `NETWORKS`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import comparable, edited, evaluate, read_csv, same_weights, train

import cleanleague
import league_eval
import ppo_league
import ppo_selfplay
import pretrain
import trueskill_eval
from benchmarks.speed.launches import RTS
from cleanleague.networks.kernels import layer
from cleanleague.storage.checkpoints import copy_weights
from tests.simulated_device import NAME, counting, plugged_in

slow = pytest.mark.slow
SIZES = "--num-bot-envs 2 --num-selfplay-envs 6 --num-steps 4 --num-minibatches 4 --update-epochs 1 --num-workers 0"
SIZES += " --hidden-sizes 8 8 --num-models 1"
LEAGUE = "--total-timesteps 200 --phase-steps 20 --exploiter-start 0"
RELU = ("nn.Tanh()", "nn.ReLU()")

# The flags, and the edits to the script.
NETWORKS = [
    pytest.param("--env-id masked --optimizer soap --average-coef 0.1 --barrier-coef 0.1", (), id="mlp"),
    pytest.param("--env-id masked", (RELU,), id="edited"),
    pytest.param("--env-id masked --recurrent", (), id="recurrent"),
    pytest.param("--env-id connect4 --agent cnn --optimizer adam", (), id="cnn", marks=slow),
    pytest.param("--env-id connect4 --agent columns --optimizer adam", (), id="columns", marks=slow),
    pytest.param("--env-id examples.hex:Hex --optimizer adam", (), id="resnet", marks=slow),
    pytest.param("--env-id team_games:Orchestra --recurrent", (), id="roles", marks=slow),
    pytest.param(f"{RTS} --optimizer adam", (), id="gridnet-general", marks=slow),
    pytest.param(f"{RTS} --agent gridnet-compact --recurrent", (), id="gridnet-compact", marks=slow),
    pytest.param(f"{RTS} --agent gridnet", (), id="gridnet", marks=slow),
]


@pytest.fixture(autouse=True)
def device(monkeypatch):
    """The CPU's compiled layers round otherwise than torch's, and SOAP's axes would magnify that."""
    monkeypatch.setattr(layer, "LEAST_ROWS", float("inf"))
    with plugged_in():
        yield


def weights_of(league):
    return [copy_weights(learner.network) for learner in league.learners]


def train_on_both(script, flags):
    """The leagues, the CPU's first. Their runs are in `cpu` and `device`."""
    on_cpu = train(script, f"{SIZES} {flags} --run-dir cpu").league
    with counting() as counts:
        on_device = train(script, f"{SIZES} {flags} --run-dir device --cuda").league
    assert {each.network.device.type for each in on_device.learners} == {NAME} and counts.launches
    assert on_cpu.global_step == on_device.global_step and on_cpu.pool() == on_device.pool()
    torch.testing.assert_close(weights_of(on_device), weights_of(on_cpu), rtol=0, atol=1e-4)
    assert not same_weights(weights_of(on_cpu)[0], on_cpu.learners[0].start_weights)
    return on_cpu, on_device


@pytest.mark.parametrize(("flags", "edits"), NETWORKS)
@pytest.mark.parametrize(
    ("script", "length"),
    [
        pytest.param(ppo_selfplay, "--total-timesteps 120 --snapshot-steps 30", id="selfplay"),
        pytest.param(ppo_league, LEAGUE, id="league", marks=slow),
    ],
)
def test_a_simulated_trainer_learns_the_weights_of_the_cpu(script, length, flags, edits):
    train_on_both(edited(script, *edits) if edits else script, f"{flags} {length}")


def test_a_simulated_league_learns_the_weights_of_the_cpu():
    league, _ = train_on_both(ppo_league, f"--env-id masked {LEAGUE}")
    assert all(learner.resets for learner in league.learners if learner.role == ppo_league.MAIN_EXPLOITER)


@pytest.mark.parametrize("flags", ["--env-id tictactoe", pytest.param(f"{RTS} --clone workerRushAI", marks=slow)])
def test_simulated_pretraining_learns_the_weights_of_the_cpu(flags):
    train_on_both(pretrain, f"{flags} --total-timesteps 100")


@pytest.mark.parametrize(
    "flags", ["--optimizer soap --average-coef 0.1", pytest.param("--optimizer adam --recurrent", marks=slow)]
)
def test_a_run_resumes_on_the_simulated_device_from_the_cpu_and_the_reverse(flags):
    saved = train_on_both(ppo_selfplay, f"--env-id masked {flags} --total-timesteps 90 --snapshot-steps 30")
    further = []
    for before, folder, flag in zip(saved, ("cpu", "device"), ("--cuda", "--no-cuda"), strict=True):
        after = train(ppo_selfplay, f"--resume {folder} {flag}").league
        assert {before.device.type, after.device.type} == {"cpu", NAME}
        assert same_weights(weights_of(before)[0], weights_of(after)[0])
        states = [comparable(each.learners[0].optimizer.state_dict()["state"]) for each in (before, after)]
        assert states[0] == states[1]
        further.append(weights_of(train(ppo_selfplay, f"--resume {folder} {flag} --total-timesteps 150").league))
    torch.testing.assert_close(*further, rtol=0, atol=1e-4)
    assert not same_weights(further[0][0], weights_of(saved[0])[0])


def ratings_by(script, flags):
    def read(model):
        evaluate(script, f"--env-id tictactoe --evals {model} --bots random --output-dir out {flags}")
        rows = read_csv(next(Path("out").rglob("leaderboard.csv")))
        shutil.rmtree("out")
        return rows

    return read


def moves_by(**options):
    def read(model):
        torch.manual_seed(0)
        policy, boards = cleanleague.load_policy(model, **options), np.eye(18, dtype=np.int8).reshape(-1, 3, 3, 2)
        return [int(policy.predict(board, 1 - board.sum(2).ravel())) for board in boards]

    return read


def exported(model):
    import onnxruntime

    import export

    evaluate(export, f"{model} --output agent.onnx")
    inputs = {"obs": np.eye(18, dtype=np.float32).reshape(-1, 3, 3, 2), "mask": np.ones((18, 9), bool)}
    return onnxruntime.InferenceSession("agent.onnx").run(["probabilities"], inputs)[0].tolist()


# What is done with a model of tic-tac-toe. Each row gives a value that can be compared.
USES = [
    pytest.param(ratings_by(trueskill_eval, "--max-games 40"), id="trueskill_eval"),
    pytest.param(ratings_by(league_eval, "--num-games 10"), id="league_eval"),
    pytest.param(moves_by(), id="load_policy"),
    pytest.param(moves_by(search=8), id="search"),
    pytest.param(exported, id="export", marks=slow),
]


@pytest.mark.parametrize("use", USES)
def test_a_model_from_the_simulated_device_serves_as_the_cpus_does_and_needs_no_device(use):
    step = train_on_both(ppo_selfplay, "--env-id tictactoe --total-timesteps 60")[0].global_step
    found = []
    for run in ("cpu", "device"):
        shutil.copytree(f"{run}/models", "models", dirs_exist_ok=True)
        with counting() as counts:
            found.append(use(Path(f"models/main_{step}.safetensors")))
        assert not counts.launches
    assert found[0] and found[0] == found[1]
