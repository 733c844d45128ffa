"""A trainer's summary, and the two examples that tune with it."""

import gc
import signal
import threading
import weakref
from pathlib import Path

import optuna
import psutil
import pytest
import yaml
from helpers import ROOT, TINY, mark, save_player, train
from test_tracking import end_wandb, history  # noqa: F401

import ppo_league
import ppo_selfplay
from cleanleague.util.errors import UserError
from examples import tune


def test_the_summary_scores_the_model_as_it_stands():
    def summary(action):
        run = train(ppo_selfplay, f"--env-id tictactoe {TINY} --total-timesteps 1 --run-dir run{action}")
        mark(run.league.learners[0].model, action)
        return run.summary

    found = summary(0)
    assert found.scores["perfect"] < -0.7 and found.scores["random"] > found.scores["perfect"]
    assert found.score == pytest.approx(sum(found.scores.values()) / len(found.scores))
    assert found.exploitability > 0.5 and found.steps > 0


@pytest.mark.parametrize("script", [ppo_selfplay, ppo_league])
def test_main_can_be_called_again_and_again_and_leaves_nothing_behind(script):
    def after_a_run(number):
        run = train(script, f"--env-id duel {TINY} --total-timesteps 300 --run-dir run{number}")
        league, score = weakref.ref(run.league), run.summary.score
        del run
        gc.collect()
        process, handlers = psutil.Process(), list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM)))
        return league(), score, process.num_fds(), threading.active_count(), handlers, gc.get_threshold()

    first, *later = map(after_a_run, range(3))
    assert first[0] is None and later == [first] * 2


def test_the_optuna_example_scores_and_prunes():
    study = tune.main(tune.Args("duel", 1, 60_000))
    assert len(study.best_trial.intermediate_values) > 1 and study.best_value > 0
    study = optuna.create_study(direction="maximize", pruner=optuna.pruners.ThresholdPruner(lower=1e9))
    study.optimize(lambda trial: tune.objective(tune.Args("duel", 1, 60_000), trial), 1)
    assert (study.trials[0].state, len(study.trials[0].intermediate_values)) == (optuna.trial.TrialState.PRUNED, 1)


@pytest.mark.slow
def test_a_run_as_a_sweeps_agent_starts_it_logs_the_sweeps_metric():
    sweep = yaml.safe_load((ROOT / "examples/sweep.yaml").read_text())
    values = {
        name: each.get("values", [each.get("value", each.get("max"))])[-1] for name, each in sweep["parameters"].items()
    }
    flags = [word for word in sweep["command"] if word.startswith("--")]
    flags += [f"'--{name}={value}'" for name, value in values.items()]
    assert sweep["program"] == "ppo_selfplay.py"
    run = train(ppo_selfplay, f"{' '.join(flags)} --total-timesteps 1 --max-eval-workers 1")
    assert (run.args.learning_rate, run.args.hidden_sizes) == (0.03, (128, 128))
    scores = [row[sweep["metric"]["name"]] for row in history("run") if sweep["metric"]["name"] in row]
    assert scores == [pytest.approx(run.summary.score)]


def test_a_program_that_resumes_keeps_the_runs_settings_but_those_it_gives():
    save_player("start.safetensors")
    own = {"learning_rate": 1e-6, "seed": 2, "num_selfplay_envs": 4, "max_eval_workers": 0, "total_timesteps": 1}
    ppo_selfplay.main(ppo_selfplay.Args(env_id="duel", run_dir="run", pretrain="start.safetensors", **own))
    args = ppo_selfplay.Args(env_id="duel", resume="run", max_minutes=0.001, gamma=0.5)
    args.clip_coef = 0.1
    ppo_selfplay.main(args)
    assert (args.learning_rate, args.seed, args.hidden_sizes, args.pretrain) == (
        1e-6,
        2,
        (8,),
        Path("start.safetensors"),
    )
    assert (args.gamma, args.clip_coef, args.max_minutes) == (0.5, 0.1, 0.001)


def test_a_program_cannot_give_a_choice_that_does_not_exist():
    with pytest.raises(UserError, match="no --optimizer called 'SOAP'"):
        ppo_selfplay.main(ppo_selfplay.Args(optimizer="SOAP"))
