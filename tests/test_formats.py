"""Files that earlier releases wrote. They are never made again: a new format version adds a folder beside them."""

import importlib
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from helpers import evaluate, query, read_csv, train

import cleanleague
import ppo_league
import trueskill_eval
from cleanleague.cli.trainer import parse_args
from cleanleague.games.microrts.bots import TRAINING_MIX
from cleanleague.storage import checkpoints, ledger, run_files, run_folder
from cleanleague.storage.checkpoints import copy_weights, load_checkpoint

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.fixture(params=sorted(path.name for path in FIXTURES.glob("v*")))
def expected(request):
    """What the release itself made of its files, which are copied into the working folder."""
    shutil.copytree(FIXTURES / request.param, ".", dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_text())


def test_the_present_versions_have_fixtures():
    kept = [json.loads(path.read_text())["versions"] for path in FIXTURES.glob("*/expected.json")]
    assert [
        checkpoints.FORMAT_VERSION,
        ledger.FORMAT_VERSION,
        run_files.CONFIG_VERSION,
        run_folder.STATE_VERSION,
    ] in kept


def test_checkpoints_keep_their_keys_and_their_moves(expected):
    for name, known in expected["checkpoints"].items():
        checkpoint = load_checkpoint(Path(name))
        assert checkpoint.key == known["key"]
        policy = cleanleague.load_policy(name)
        seat = (checkpoint.conditions.get("seats") or [None])[0]  # Where none was named, the releases took the first.
        rows = zip(*np.load(name.replace(".safetensors", ".npz")).values(), strict=True)
        assert [np.asarray(policy.predict(obs, mask, seat)).tolist() for obs, mask in rows] == known["moves"]


def test_a_run_opens_whole_and_trains_on(expected):
    games = query("run/ledger.sqlite", "SELECT * FROM games")
    league = train(ppo_league, "--resume run").league
    state = league.state()
    assert {key: state[key] for key in expected["league"]} == expected["league"]
    for learner in league.learners:
        saved = load_checkpoint(Path(f"run/models/{learner.name}_{league.global_step}.safetensors"))
        np.testing.assert_equal(copy_weights(learner.network), saved.weights)
        assert sorted({int(each["step"]) for each in learner.optimizer.state.values()}) == expected[learner.name]
    assert train(ppo_league, "--resume run --total-timesteps 2000").league.global_step >= 2000
    assert query("run/ledger.sqlite", "SELECT * FROM games")[: len(games)] == games


@pytest.mark.parametrize(
    ("name", "removed"),
    [("columns", ""), ("recurrent", ""), ("gate", "--snapshot-rule gate"), ("teacher", "--upgo-coef 1.0 --teacher")],
)
def test_a_released_run_of_another_kind_gives_the_same_outputs_and_trains_on(name, removed, capsys):
    with tarfile.open(FIXTURES / "v3/other_runs.tar.xz") as archive:
        archive.extractall(filter="data")
    known = json.loads(Path("expected.json").read_text())[name]
    script, model = importlib.import_module(known["script"]), Path(name, f"models/main_{known['step']}.safetensors")
    policy, weights = cleanleague.load_policy(model), load_checkpoint(model).weights

    league = train(script, f"--resume {name}").league
    said, (learner,) = capsys.readouterr().err, league.learners
    assert f"no longer has {removed}" in said if removed else "no longer has" not in said
    np.testing.assert_equal(copy_weights(learner.network), weights)
    (group,) = learner.optimizer.param_groups  # Its stored state goes by the order of the weights.
    assert [weight.sum().item() for weight in group["params"]] == pytest.approx(known["weight_sums"], abs=1e-5)
    assert sorted({int(each["step"]) for each in learner.optimizer.state.values()}) == known["optimizer_steps"]

    board = np.zeros(league.game.observation_space.shape, np.int8)
    for move, outputs in enumerate(known["outputs"]):
        assert [*policy.probabilities(board), policy.value(board)] == pytest.approx(outputs, abs=1e-6)
        policy.predict(board)
        board[-1, move, move % 2] = 1
    assert train(script, f"--resume {name} --total-timesteps 800").league.global_step >= 800


def test_an_evaluators_ledger_gives_its_leaderboard_with_no_new_game(expected, capsys):
    before = read_csv("ratings/tictactoe/leaderboard.csv")
    evaluate(trueskill_eval, "--models-dir run/models --output-dir ratings --highest-sigma 3")
    assert "Played 0 new games" in capsys.readouterr().out
    for old, new in zip(before, read_csv("ratings/tictactoe/leaderboard.csv"), strict=True):
        assert (new["name"], new["games"]) == (old["name"], old["games"])
        assert float(new["mu"]) == pytest.approx(float(old["mu"]), abs=1e-4)


@pytest.mark.parametrize(
    ("fog", "recorded", "bots"),
    [
        (False, None, TRAINING_MIX),
        (True, None, ()),
        (False, ["rojo"], ("rojo",)),
        (
            False,
            ["coacAI", "workerRushAI", "lightRushAI", "mayari"],
            ("coacAI", "workerRushAI", "lightRushAI", "mayari"),
        ),
        (False, ["coacAI", "workerRushAI", "lightRushAI", "mayari", "POHeavyRush", "PORangedRush"], ()),
    ],
)
def test_a_resumed_run_keeps_the_mix_of_bots_that_was_the_games_default(fog, recorded, bots):
    config = {"format_version": 1, "args": {"env_id": "microrts", "num_bot_envs": 24, "partial_obs": fog}}
    Path("old").mkdir()
    Path("old/config.json").write_text(json.dumps(config | ({"training_bots": recorded} if recorded else {})))
    assert parse_args(ppo_league.Args, None, ["--resume", "old"]).bots == bots
