"""Programs that were written against a release keep working."""

import importlib
import pickle
from pathlib import Path

import pytest
from helpers import ROOT, TINY, evaluate, import_file, read_csv, same_weights, train, train_args

RELEASE = ROOT / "tests/release"


def test_every_released_module_function_and_class_imports_by_its_released_path():
    missing = []
    for module, *names in map(str.split, (RELEASE / "names.txt").read_text().splitlines()):
        missing += [f"{module}.{name}" for name in names if not hasattr(importlib.import_module(module), name)]
    assert missing == []


def test_a_released_path_gives_the_same_objects_and_passes_patches_on(monkeypatch):
    from cleanleague.errors import UserError

    from cleanleague import limits
    from cleanleague.util import errors
    from cleanleague.util import limits as moved

    assert UserError is errors.UserError is pickle.loads(b"ccleanleague.errors\nUserError\n.")
    monkeypatch.setattr(limits, "MAX_ENVS", 7)
    assert moved.MAX_ENVS == limits.MAX_ENVS == 7
    with pytest.raises(ImportError):
        from cleanleague.errors import nothing  # noqa: F401


def released(name):
    return import_file(f"released_{name}.py", (RELEASE / f"{name}.py").read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    "name", ["ppo_league", *(pytest.param(each, marks=pytest.mark.slow) for each in ("ppo_selfplay", "pretrain"))]
)
def test_a_released_trainer_trains_resumes_and_is_rated(name):
    script = released(name)
    train(script, f"{TINY} --total-timesteps 2000 --num-models 2")
    run = train(script, "--resume run --total-timesteps 3000")
    assert (run.args.reward_scale, getattr(run.args, "optimizer", "soap")) == (20, "soap")
    models = {path.stem for path in Path("run").glob("*/main_*")}
    assert len(models) == 4 and "main_0" in models
    for evaluator in ("trueskill_eval", "league_eval"):
        evaluate(released(evaluator), f"--models-dir run --bots random --num-games 2 --output-dir {evaluator}")
        assert {row["name"] for row in read_csv(f"{evaluator}/slimevolley/leaderboard.csv")} >= models


@pytest.mark.parametrize(
    ("game", "expected"),
    [
        ("slimevolley", (2, 100_000_000, 20, "soap", 2_000_000)),
        ("tictactoe", (1, 20_000_000, 20, "adam", 500_000)),
        ("showdown", (1, 1_000_000, 10, "adam", 50_000)),
        ("microrts", (1, 100_000_000, 20, "soap", 2_000_000)),
        ("zoo_games:Script", (1, 2_000_000, 20, "adam", 50_000)),
    ],
)
def test_a_released_trainer_gets_each_games_defaults(game, expected):
    args = train_args(released("ppo_league"), f"--env-id {game}")
    assert (args.action_repeat, args.total_timesteps, args.num_models, args.optimizer, args.phase_steps) == expected


@pytest.mark.parametrize("name", ["ppo_league", "pretrain"])
def test_a_released_trainer_trains_todays_microrts_network(name):
    flags = "--env-id microrts --train-maps basesWorkers8x8A --num-bot-envs 2 --hidden-sizes 8 --total-timesteps 600"
    run = train(released(name), f"{TINY} {flags}")
    learner = run.league.learners[0]
    assert learner.network.agent == "gridnet-general"
    assert not same_weights(learner.network.state_dict(), learner.start_weights)
