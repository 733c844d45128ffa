import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from helpers import evaluate, run_command, save_player, train, train_args

import cleanleague
import league_eval
import ppo_league
import ppo_selfplay
import trueskill_eval
from cleanleague.util.errors import UserError


@pytest.mark.parametrize(
    ("flags", "name", "value"),
    [
        *(
            (flags, "track", True)
            for flags in ("--track", "--track True", "--track=1", "--prod-mode", "--prod_mode=true")
        ),
        *(
            (flags, "track", False)
            for flags in ("", "--track=false", "--no-track", "--track False", "--track --no-track")
        ),
        ("--cuda True", "cuda", True),
        ("'--hidden_sizes=[32, 16]'", "hidden_sizes", (32, 16)),
        ("--total-timesteps 1e8", "total_timesteps", 10**8),
        ("--total_timesteps=100_000_000", "total_timesteps", 10**8),
        ("--total-timesteps 2.5e6 --max-minutes 1", "total_timesteps", 2_500_000),
        ("--shaping-ends=None", "shaping_ends", None),
        ("--run-dir ~/a", "run_dir", Path.home() / "a"),
        ("--env-id duel", "num_steps", 8),
        ("--env-id duel --num-steps 5", "num_steps", 5),
    ],
)
def test_spellings(flags, name, value):
    assert getattr(train_args(ppo_league, flags), name) == value


def test_help_shows_the_games_own_defaults(capsys):
    with pytest.raises(SystemExit):
        train_args(ppo_selfplay, "--env-id duel --help")
    words = " ".join(capsys.readouterr().out.replace("│", " ").split())
    assert words.split("--num-steps X")[-1].split("(default: ")[1].startswith("8)")


@pytest.mark.parametrize(
    ("script", "flags", "message"),
    [
        (ppo_selfplay, "--env-id slimevoley", "Did you mean 'slimevolley'"),
        (ppo_selfplay, "--bots Baselin", "Did you mean 'baseline'"),
        (ppo_selfplay, "--agent mpl", "Choose from: mlp"),
        (ppo_selfplay, "--num-selfplay-envs 0 --num-bot-envs 0", "no games"),
        (ppo_selfplay, "--num-selfplay-envs 3", "even"),
        (ppo_selfplay, "--gamma 1.5", "--gamma is 1.5, and must be at least 0 and at most 1"),
        (ppo_selfplay, "--learning-rate nan", "finite"),
        (ppo_selfplay, "--num-minibatches 1e9", "--num-minibatches"),
        (ppo_selfplay, "--hidden-sizes 100000 100000", "--hidden-sizes"),
        (ppo_selfplay, "--track maybe", "true, false or nothing"),
        (ppo_selfplay, "--pretrain missing.safetensors", "no checkpoint file"),
        (ppo_selfplay, "--anchors missing.csv", "no file"),
        (ppo_league, "--bots random --bots planner", "given twice"),
        (trueskill_eval, "--results a.csv ./a.csv", "count twice"),
        (ppo_league, "--num-main-agents 0", "at least 1"),
        (ppo_league, "--main-exploiter-share 1 2", "2 shares were given for 1"),
        (ppo_league, "--pfsp-fraction 0.9", "more than 1"),
        (trueskill_eval, "", "no folder at runs"),
        (trueskill_eval, "--models-dir .", "no checkpoints"),
        (trueskill_eval, "--evals baseline", "two different players"),
        (trueskill_eval, "--evals baseline randm", "Did you mean 'random'"),
        (trueskill_eval, "--evals baseline random --highest-sigma 0", "above 0"),
        (league_eval, "--evals baseline gone.safetensors", "no checkpoint file"),
        (league_eval, "--bots baseline plannr", "Did you mean 'planner'"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(script, flags, message):
    with pytest.raises(UserError, match=message):
        (train if script in (ppo_selfplay, ppo_league) else evaluate)(script, flags)
    assert list(Path().iterdir()) == []


@pytest.mark.slow
def test_bad_input_is_one_line_and_a_failing_exit():
    result = run_command("ppo_league.py", "--bots baselin")
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (1, "", 1)


def rewrite(path, **changes):
    with safetensors.safe_open(path, "numpy") as file:
        described = json.loads(file.metadata()["cleanleague"]) | changes
    safetensors.numpy.save_file(safetensors.numpy.load_file(path), path, {"cleanleague": json.dumps(described)})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "damaged"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: safetensors.numpy.save_file({"w": np.ones(2)}, path), "not written by cleanleague"),
        (lambda path: rewrite(path, format_version=99), "Upgrade cleanleague"),
        (lambda path: rewrite(path, action_repeat=0), "action_repeat is 0"),
        (lambda path: rewrite(path, network={"hidden_sizes": [9]}), "cannot be built"),
        (lambda path: rewrite(path, agent="os:system"), "os:system"),
    ],
)
def test_a_bad_checkpoint_is_refused_by_name_or_skipped(damage, message, capsys):
    save_player("models/good.safetensors")
    save_player("models/bad.safetensors", seed=1)
    damage(Path("models/bad.safetensors"))
    with pytest.raises(UserError, match=message):
        cleanleague.load_policy("models/bad.safetensors")
    with pytest.raises(UserError, match=message):
        train(ppo_league, "--env-id duel --pretrain models/bad.safetensors")
    evaluate(trueskill_eval, "--models-dir models --max-games 10")
    output = capsys.readouterr()
    assert "Skipped: models/bad.safetensors" in output.err
    assert "Rating 3 players" in output.out
