"""Trains the league at its defaults in games with roles, teams or more than two players, and scores the result."""

import contextlib
import functools
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.stats

import cleanleague
from benchmarks.common import final_model, run, state
from cleanleague.cli import parse_args, run_script
from cleanleague.games import load_game
from cleanleague.games.interface import Game, Match
from cleanleague.play.arena import Arena
from cleanleague.play.roster import Roster
from cleanleague.rating.matches import both_seats, play_matches
from cleanleague.storage.checkpoints import load_checkpoint
from cleanleague.util.cpu import tune_process
from cleanleague.util.errors import unknown_name

# What is trained, and the same game with the bots that it is scored against.
GAMES = {
    "tag": ("mpe/simple_tag-v4", "benchmarks.learning.scripted_tag:env"),
    "tag-continuous": (
        "mpe/simple_tag-v4(continuous_actions=True)",
        "benchmarks.learning.scripted_tag:env(continuous_actions=True)",
    ),
    "adversary": ("mpe/simple_adversary-v3", "mpe/simple_adversary-v3"),
    "holdem": ("classic/texas_holdem-v4(num_players=4)", "benchmarks.learning.calling_station:env(num_players=4)"),
    "kuhn": ("openspiel/kuhn_poker(players=3)", "openspiel/kuhn_poker(players=3)"),
}
CLEARLY = 2.0  # Standard errors.
Player = str | Path  # A bot or a checkpoint.


@dataclass
class Args:
    games: tuple[str, ...] = tuple(GAMES)
    """which of the games to run"""
    minutes: float = 10.0
    """the training time of each run"""
    steps: int | None = None
    """end each run after this many steps, if that comes first"""
    seeds: tuple[int, ...] = (1, 2, 3)
    """the training seeds"""
    num_games: int = 100
    """games for each score in mpe2; hold'em gets forty times as many"""
    runs_dir: Path = Path("runs/many-seats")
    """a run that is here already is resumed, or only scored again"""


def train(args: Args, name: str, seed: int) -> Path:
    folder = args.runs_dir / f"{name}_{args.minutes:g}min_{args.steps or 'any'}_seed{seed}"
    if not (finished := folder / "finished").exists():
        flags = (
            f"--max-minutes {args.minutes} --total-timesteps {args.steps} --seed {seed} --max-eval-workers 0 --env-id"
        )
        run("ppo_league.py", flags, GAMES[name][0], "--resume" if folder.exists() else "--run-dir", folder)
        finished.touch()
    return folder


@functools.cache
def team_returns(game: Game, players: tuple[Player, Player], side: int, num_games: int) -> np.ndarray:
    """Of one of two teams, in each game, as the mean over its seats. Everyone gets the same starting positions."""
    roster, team, returns = Roster(game, np.random.default_rng(0)), game.seating.teams[side], np.zeros(num_games)
    for player in {each for each in players if isinstance(each, Path)}:
        roster.add_checkpoint(str(player), load_checkpoint(player))
    arena = Arena(roster, num_games)
    with contextlib.closing(arena.games):
        for number in range(num_games):
            arena.start(number, Match((str(players[0]), str(players[1])), number))
        while arena.matches:
            ready = arena.games.recv()
            np.add.at(returns, ready.game, ready.reward * np.isin(ready.seat, team))
            arena.games.send(arena.act(ready)[0])
            for result in ready.finished:
                returns[result.game] += sum(result.last_steps[seat].reward for seat in team)
                arena.finish(result)
    return returns / len(team)


def score_roles(args: Args, game: Game, folder: Path) -> dict[str, float]:
    """For each yardstick, the final model's lead over it in standard errors, in the role where that is least.

    All meet the same opponents in equal numbers: each bot, and the final model.
    """
    first = min((folder / "models").glob("main_*"), key=lambda path: int(path.stem.partition("_")[2]))
    players: dict[str, Player] = {"final": final_model(folder), "first": first} | {bot: bot for bot in game.bots}
    opponents, leads = [*game.bots, "final"], dict.fromkeys(["first", *game.bots], np.inf)
    for side, role in enumerate(game.seating.team_names):
        found = {}
        for name, own in players.items():
            pairs = [(players[each], own) if side else (own, players[each]) for each in opponents]
            returns = np.array([team_returns(game, pair, side, args.num_games) for pair in pairs])
            found[name] = returns.mean(0)
            listed = ", ".join(f"{row.mean():.1f} against {each}" for each, row in zip(opponents, returns, strict=True))
            print(
                f"  {name} as {role}: {returns.mean():.1f} ± {scipy.stats.sem(found[name]):.1f} ({listed})", flush=True
            )
        for name in leads:
            gaps = found["final"] - found[name]
            leads[name] = min(leads[name], gaps.mean() / scipy.stats.sem(gaps))
    return leads


def score_chips(args: Args, game: Game, folder: Path) -> dict[str, float]:
    """Against each bot, the lead over breaking even in standard errors."""
    players, leads = {"agent": load_checkpoint(final_model(folder))}, {}
    for bot in game.bots:
        rows = play_matches(game, players, both_seats(game, "agent", bot, 20 * args.num_games, seed=0))
        chips = np.array([row.score if row.first == "agent" else -row.score for row in rows])
        print(f"  Against {bot}: {chips.mean():+.2f} ± {scipy.stats.sem(chips):.2f} for each seat and hand", flush=True)
        leads[bot] = chips.mean() / scipy.stats.sem(chips)
    return leads


def nash_conv(model: Path) -> float:
    """By OpenSpiel's own code, of the policy that `load_policy` plays."""
    import pyspiel
    from open_spiel.python import policy as policies
    from open_spiel.python.algorithms import exploitability

    game, ours = pyspiel.load_game("kuhn_poker(players=3)"), cleanleague.load_policy(model)
    table: Any = policies.TabularPolicy(game)
    rows = np.array([ours.probabilities(each) for each in table.states], float)
    table.action_probability_array = rows / rows.sum(1, keepdims=True)
    return float(exploitability.nash_conv(game, table))


def measure(args: Args, name: str) -> None:
    found: list[dict[str, float]] = []
    for seed in args.seeds:
        folder, game = train(args, name, seed), load_game(GAMES[name][1])
        print(f"{name}, seed {seed}: {final_model(folder).stem}", flush=True)
        if name == "kuhn":
            found.append({"nash_conv": nash_conv(final_model(folder))})
            print(f"  NashConv {found[-1]['nash_conv']:.4f}", flush=True)
        else:
            found.append((score_chips if name == "holdem" else score_roles)(args, game, folder))
    if name == "kuhn":
        state("Mean NashConv", statistics.mean(each["nash_conv"] for each in found), "", 0.15, 0.03, at_most=True)
        return
    least = {key: min(each[key] for each in found) for key in found[0]}
    if "scripted" in least:
        state(f"{name}: the least lead over the scripted bots", least.pop("scripted"), " standard errors", aim=0)
    state(f"{name}: the least lead over {' and '.join(least)}", min(least.values()), " standard errors", CLEARLY)


def main(args: Args) -> None:
    for name in set(args.games) - GAMES.keys():
        raise unknown_name("game", name, GAMES)
    tune_process(1)
    for name in args.games:
        measure(args, name)


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
