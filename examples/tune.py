"""Tune ppo_selfplay.py with Optuna, and stop the trials that fall behind. It needs `pip install optuna`."""

from dataclasses import dataclass
from functools import partial

import optuna

import ppo_selfplay as trainer
from cleanleague.cli import check_range, parse_args, run_script
from cleanleague.training.league import MAIN, League
from cleanleague.training.run import Run

LOOKS = 4  # How often a trial is scored and may be stopped.


@dataclass
class Args:
    env_id: str = "slimevolley"
    """the game"""
    num_trials: int = 20
    """how many settings to try"""
    total_timesteps: int = 8_000_000
    """the steps of each trial"""


def objective(study: Args, trial: optuna.Trial) -> float:
    """Without pruning, all that follows `args` is `return trainer.main(args).summary.score`."""
    args = trainer.Args(
        env_id=study.env_id,
        total_timesteps=study.total_timesteps,
        exp_name=f"trial{trial.number}",
        max_eval_workers=0,
        learning_rate=trial.suggest_float("learning_rate", 3e-4, 3e-2, log=True),
        ent_coef=trial.suggest_float("ent_coef", 1e-3, 1e-1, log=True),
    )
    args.check()
    league, optimizer = League(args, trainer.Agent), partial(trainer.make_optimizer, args)
    batch_size = (args.num_bot_envs + args.num_selfplay_envs) * args.num_steps
    learner = league.add_learner(MAIN, MAIN, optimizer, args.num_bot_envs, args.num_selfplay_envs // 2, batch_size)
    trainer.keep_average(args, learner)
    league.snapshot(learner)
    with Run(league, save_on_exit=[learner]) as run:
        looks = 0
        while run.continues():
            trainer.train_once(args, run, learner)
            if trainer.snapshot_is_due(args, league, learner):
                league.snapshot(learner)
            if looks < int(run.progress * LOOKS) < LOOKS:
                looks = int(run.progress * LOOKS)
                trial.report(run.summary.score, looks)
                if trial.should_prune():
                    raise optuna.TrialPruned
    return run.summary.score


def main(args: Args) -> optuna.Study:
    check_range(args, "num_trials total_timesteps", 1)
    pruner = optuna.pruners.MedianPruner(n_startup_trials=3)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=1), pruner=pruner)
    study.optimize(partial(objective, args), args.num_trials)
    print(f"The best score is {study.best_value:+.2f}, with {study.best_params}.")
    return study


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
