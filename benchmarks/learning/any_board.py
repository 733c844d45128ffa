"""Trains OpenSpiel's board games at the defaults, and plays the final weights against OpenSpiel's own MCTS."""

import random
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyspiel

import cleanleague
from benchmarks.common import final_model, run, state
from cleanleague.cli import parse_args, run_script
from cleanleague.games import folder_name, load_game
from cleanleague.games.positions.mcts import mcts_move
from cleanleague.util.cpu import tune_process

# In percent, without a search and with one.
MUSTS = {"hex(board_size=7)": (85, None), "breakthrough": (85, None), "othello": (50, 75)}


@dataclass
class Args:
    games: tuple[str, ...] = (*MUSTS, "oware", "clobber", "pentago", "havannah(board_size=5)", "go(board_size=7)")
    """OpenSpiel's game strings"""
    seeds: tuple[int, ...] = (1, 2, 3)
    """the training seeds"""
    minutes: float = 10.0
    """the training time of each"""
    num_games: int = 100
    """for each seed, over both seats"""
    simulations: int = 1000
    """of OpenSpiel's MCTS"""
    searches: tuple[int, ...] = (0, 100)
    """the agent's own simulations"""
    our_mcts: bool = False
    """train nothing, and play our own MCTS with as many simulations, which should be level"""
    runs_dir: Path = Path("runs/any-board")
    """a run that is already here is used again"""


def score(name: str, choose: Any, args: Args, seed: int) -> float:
    """In percent, with a draw as half. Each pair of games starts with the same two random moves."""
    game, points = pyspiel.load_game(name), []
    rollouts = pyspiel.RandomRolloutEvaluator(1, seed)
    rival = pyspiel.MCTSBot(game, rollouts, 1.4, args.simulations, 1000, True, seed, False)
    for number in range(args.num_games):
        position, seat, dice = game.new_initial_state(), number % 2, random.Random(f"{seed} {number // 2}")
        while not position.is_terminal():
            if position.is_chance_node():
                position.apply_action(dice.choices(*zip(*position.chance_outcomes(), strict=True))[0])
            elif position.move_number() < 2:
                position.apply_action(dice.choice(position.legal_actions()))
            else:
                position.apply_action((choose if position.current_player() == seat else rival.step)(position))
        own = position.returns()[seat]
        points.append(100 * (own > 0) + 50 * (own == 0))
    return statistics.mean(points)


def trained(name: str, args: Args, seed: int) -> Path:
    folder = args.runs_dir / f"{folder_name(name)}-{args.minutes:g}-{seed}"
    flags = ["--resume"] if folder.exists() else ["--env-id", f"openspiel/{name}", "--run-dir"]
    if not list(folder.glob("models/exploiter*")):  # Those are saved last.
        run("ppo_league.py", f"--max-minutes {args.minutes} --seed {seed}", *flags, folder)
    return final_model(folder)


def check_our_mcts(name: str, args: Args) -> None:
    game, dice = load_game(f"openspiel/{name}"), random.Random(0)
    found = score(name, lambda position: mcts_move(game, position, args.simulations, dice), args, args.seeds[0])
    state(f"{name}, our mcts{args.simulations} against OpenSpiel's", found, "%")


def main(args: Args) -> None:
    tune_process(1)
    means = {}
    for name in args.games:
        if args.our_mcts:
            check_our_mcts(name, args)
            continue
        models = {seed: trained(name, args, seed) for seed in args.seeds}
        for search in args.searches:
            policies = {seed: cleanleague.load_policy(model, search=search) for seed, model in models.items()}
            scores = [score(name, policy.predict, args, seed) for seed, policy in policies.items()]
            print(f"{name} with a search of {search}, by seed: {', '.join(f'{s:.0f}%' for s in scores)}", flush=True)
            means[name, search] = statistics.mean(scores)
    for (name, search), mean in means.items():
        state(f"{name} with a search of {search}", mean, "%", must=MUSTS.get(name, (None, None))[search > 0])


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
