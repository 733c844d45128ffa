"""A recurrent league in repeated rock-paper-scissors, scored as by Lanctot et al. (2023) against OpenSpiel's bots."""

import statistics
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import final_model, run, state
from benchmarks.learning.roshambo_game import BOTS
from cleanleague.cli import parse_args, run_script
from cleanleague.games import load_game
from cleanleague.rating.matches import both_seats, play_matches
from cleanleague.storage.checkpoints import load_checkpoint
from cleanleague.util.cpu import tune_process

GAME = "benchmarks.learning.roshambo_game:Roshambo"
HELD_OUT = sorted(BOTS)[2::3]  # Among them are Greenberg and Iocaine, the two best.
# A throw's effect is over within a few more, and the agent has to adapt quickly and not to mix evenly.
FLAGS = (
    "--recurrent --num-bot-envs 116 --num-selfplay-envs 12 --gamma 0.8 --gae-lambda 0.5 --ent-coef 0.02 "
    "--average-coef 0 --no-play-average --barrier-coef 0 --update-epochs 1 --num-models 1 --max-eval-workers 0"
)


@dataclass
class Args:
    steps: int = 1_500_000
    """the training steps"""
    seed: int = 1
    """the training seed"""
    num_games: int = 10
    """matches of 1,000 throws against each bot"""
    run_dir: Path = Path("runs/roshambo")
    """a run that is here already is carried on, and then scored"""


def main(args: Args) -> None:
    tune_process(1)
    flags = f"--env-id {GAME} {FLAGS} --total-timesteps {args.steps} --seed {args.seed} --bots"
    seen = [name for name in BOTS if name not in HELD_OUT]
    run("ppo_league.py", flags, *seen, "--resume" if args.run_dir.exists() else "--run-dir", args.run_dir)
    game, agent = load_game(GAME), {"agent": load_checkpoint(final_model(args.run_dir))}
    matches = [match for bot in BOTS for match in both_seats(game, "agent", bot, args.num_games // 2, seed=0)]
    rows = play_matches(game, agent, matches)
    returns = {
        bot: statistics.mean(row.score if row.second == bot else -row.score for row in rows if bot in row[:2])
        for bot in BOTS
    }
    for title, names in (("trained on", seen), ("held out", HELD_OUT)):
        mean = statistics.mean(returns[name] for name in names)
        print(f"The mean return against the {len(names)} bots {title}: {mean:.0f}")
    worst = min(returns, key=returns.__getitem__)
    print(
        f"The mean over all: {statistics.mean(returns.values()):.0f}. The worst: {returns[worst]:.0f}, against {worst}."
    )
    state("The aggregate", statistics.mean(returns.values()) + returns[worst], "", aim=250)


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
