"""ONNX files, torch's own tracing, and checkpoints on the Hugging Face Hub."""

import json
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import team_games
import torch
from helpers import ROOT, TINY, edited, evaluate, read_csv, run_command, save_player, train

import cleanleague
import export
import league_eval
import ppo_selfplay
from cleanleague.games import load_game
from cleanleague.storage.checkpoints import load_checkpoint
from cleanleague.util import shipped
from cleanleague.util.errors import UserError

SLIME, CONNECT4 = (ROOT / f"pretrained/{name}.safetensors" for name in ("slimevolley_league", "connect4"))


def trained(flags, script=ppo_selfplay):
    run = train(script, f"{TINY} --total-timesteps 1000 --num-workers 0 {flags}")
    return f"run/models/main_{run.league.global_step}.safetensors"


def run_file(path, **inputs):
    session = onnxruntime.InferenceSession(str(path))
    outputs = session.run(None, {name: np.asarray(value)[None] for name, value in inputs.items()})
    return {each.name: output[0] for each, output in zip(session.get_outputs(), outputs, strict=True)}


def test_a_file_plays_slimevolley_as_its_checkpoint_does_from_its_metadata_alone():
    evaluate(export, f"{SLIME} --output a/agent.onnx")
    about = onnxruntime.InferenceSession("a/agent.onnx").get_modelmeta().custom_metadata_map
    assert (about["format_version"], about["action_repeat"], about["greedy"]) == ("1", "2", "true")
    policy = cleanleague.load_policy(SLIME)
    for obs in np.random.default_rng(0).uniform(-1, 1, (20, 12)).astype("f4"):
        found = run_file("a/agent.onnx", obs=obs, mask=np.ones(6, bool))
        policy.reset()
        assert json.loads(about["actions"])[found["probabilities"].argmax()] == policy.predict(obs)
        assert found["value"] == pytest.approx(policy.value(obs), abs=1e-3)
    assert str(ROOT).encode() not in Path("a/agent.onnx").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("flags", [None, "--env-id connect4 --agent cnn", "--env-id connect4 --recurrent"])
def test_board_networks_keep_their_masks_and_memory(flags):
    model = trained(flags) if flags else CONNECT4
    evaluate(export, f"{model} --output agent.onnx")
    policy, obs, mask = cleanleague.load_policy(model), np.zeros((6, 7, 2), "f4"), np.arange(7) != 3
    memory = {"memory": np.zeros(64, "f4")} if "recurrent" in str(flags) else {}
    for column in range(4):
        obs[5, column, column % 2] = 1
        found = run_file("agent.onnx", obs=obs, mask=mask, **memory)
        np.testing.assert_allclose(found["probabilities"], policy.probabilities(obs, mask), atol=1e-4)
        assert found["probabilities"][3] == 0 and found["value"] == pytest.approx(policy.value(obs, mask), abs=1e-4)
        policy.predict(obs, mask)
        memory = memory and {"memory": found["next_memory"]}


@pytest.mark.slow
def test_each_role_gets_a_file_with_its_scaling_and_its_seat():
    model = trained("--env-id team_games:Orchestra --greedy")
    evaluate(export, f"{model} --output agent.onnx")
    assert sorted(path.name for path in Path().glob("*.onnx")) == ["agent.drum_0.onnx", "agent.violin_0.onnx"]
    policy, obs, violin = cleanleague.load_policy(model), np.float32([0.5]), team_games.Orchestra.violin
    for seat in range(2):
        unit = run_file("agent.violin_0.onnx", obs=obs, seat=seat)["mode"]
        played = policy.predict(obs, seat=f"violin_{seat}")
        assert violin.low + unit * (violin.high - violin.low) == pytest.approx(played, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("obs.flatten(1).sin()", None),
        ("obs.flatten(1) if obs.sum() > 0 else -obs.flatten(1)", "cannot be exported"),
    ],
)
def test_an_edited_agent_is_exported_or_refused_with_the_reason(change, reason):
    model = trained(
        "--env-id tictactoe",
        edited(ppo_selfplay, ("        features = self.", f"        obs = {change}\n        features = self.")),
    )
    if reason:
        with pytest.raises(UserError, match=reason):
            evaluate(export, f"{model} --agent mine:Agent --output agent.onnx")
        assert not Path("agent.onnx").exists()
        return
    evaluate(export, f"{model} --agent mine:Agent --output agent.onnx")
    obs, policy = np.ones((3, 3, 2), "f4"), cleanleague.load_policy(model, "mine:Agent")
    assert run_file("agent.onnx", obs=obs, mask=np.ones(9, bool))["value"] == pytest.approx(policy.value(obs), abs=1e-4)


def test_a_graph_that_differs_from_its_checkpoint_is_not_written(monkeypatch):
    forward = export.Graph.forward
    monkeypatch.setattr(export.Graph, "forward", lambda *tensors: tuple(each / 2 for each in forward(*tensors)))
    with pytest.raises(UserError, match="differs from the checkpoint's"):
        evaluate(export, str(SLIME))
    with pytest.raises(UserError, match=r"ends in \.onnx"):
        evaluate(export, f"{SLIME} --output {SLIME}")
    assert not list(Path().glob("*.onnx"))


def test_microrts_is_refused_with_the_reason():
    with pytest.raises(UserError, match="compiled code outside torch"):
        evaluate(export, str(next(ROOT.glob("pretrained/microrts*.safetensors"))))


@pytest.mark.parametrize("path", [SLIME, CONNECT4])
def test_a_traced_network_computes_what_the_network_does(path):
    checkpoint = load_checkpoint(path)
    game = load_game(checkpoint.game)
    network = checkpoint.build(game)
    example, other = torch.rand(2, 64, *game.observation_space.shape, generator=torch.manual_seed(0))
    if path == CONNECT4:
        other = torch.zeros_like(example)
        example, other[:, 5, :3, 0], other[:, 5, 4:6, 1] = torch.zeros_like(other), 1, 1
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.testing.assert_close(torch.jit.trace(network, example)(other), network(other), atol=2e-3, rtol=1e-3)


@pytest.mark.slow
def test_onnxruntime_is_imported_only_with_its_telemetry_off(monkeypatch):
    Path("onnxruntime.py").write_text("import os; print(os.getenv('ORT_DISABLE_TELEMETRY'), flush=True); os._exit(0)")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    assert run_command("export.py", str(SLIME)).stdout == "1\n"


def test_a_path_on_the_hub_is_read_from_the_local_cache(monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("hub").absolute()))
    shipped._from_hub.cache_clear()
    repo, commit = Path("hub/models--owner--repo"), "a" * 40
    saved = save_player(repo / "snapshots" / commit / "in/agent.safetensors", action=3)
    (repo / "refs").mkdir()
    (repo / "refs/main").write_text(commit)
    address = "hf://owner/repo/in/agent.safetensors"

    assert cleanleague.load_policy(address).predict([1, 0, 0]) == 3
    assert load_checkpoint(Path(f"hf://owner/repo@{commit}/in/agent.safetensors")).key == saved.key
    data = Path("hub/datasets--owner--repo")
    other = save_player(data / "snapshots" / commit / "agent@2.safetensors", action=1)
    (data / "refs/refs/pr").mkdir(parents=True)
    (data / "refs/refs/pr/3").write_text(commit)
    for revision in ("refs/pr/3", "refs%2Fpr%2F3"):
        assert load_checkpoint(Path(f"hf://datasets/owner/repo@{revision}/agent@2.safetensors")).key == other.key
    evaluate(league_eval, f"--evals {address} --bots all --num-games 2")
    assert "agent" in {row["name"] for row in read_csv("ratings/duel/leaderboard.csv")}
    flags = f"--pretrain {address} --opponents {address} --total-timesteps 1"
    assert train(ppo_selfplay, f"--env-id duel {TINY} {flags}").league.fixed_opponents == ["fixed1_agent"]
    assert train(ppo_selfplay, "--resume run --total-timesteps 600").league.global_step >= 600
    for wrong, message in (("hf://owner/repo/other.safetensors", "could not be fetched"), ("hf://a/b", "names no")):
        with pytest.raises(UserError, match=message):
            cleanleague.load_policy(wrong)
