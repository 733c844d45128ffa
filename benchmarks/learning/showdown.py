"""Showdown: what one forward pass for all waiting battles gains, and how strong the defaults get."""

import contextlib
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from benchmarks.common import final_model, run, state
from cleanleague.cli import parse_args, run_script
from cleanleague.games import load_game
from cleanleague.games.interface import Match
from cleanleague.networks import new_network
from cleanleague.play.arena import Arena
from cleanleague.play.roster import Roster
from cleanleague.rating.matches import both_seats, play_matches
from cleanleague.storage.checkpoints import load_checkpoint
from cleanleague.util.cpu import tune_process

LARGE_LAYERS = (4000, 4000, 4000, 4000)
BATTLES_AT_ONCE = 96


@dataclass
class Args:
    parts: tuple[Literal["speed", "strength"], ...] = ("speed", "strength")
    """which to measure"""
    minutes: float = 20
    """how long to train"""
    games_a_seat: int = 150
    """battles against each bot, from each seat"""
    seed: int = 1
    """the training seed"""


def battles_a_second(roster: Roster, player: str, count: int) -> float:
    """Every battle is played out, so the thin batches at the end count against batching."""
    arena = Arena(roster, min(count, BATTLES_AT_ONCE))
    finished, rows, start = 0, 0, time.perf_counter()
    with contextlib.closing(arena.games):
        while finished < count:
            for game in arena.idle_games()[: count - finished - len(arena.matches)]:
                arena.start(game, Match((player, player), seed=0))
            ready = arena.games.recv()
            arena.games.send(arena.act(ready)[0])
            finished += len([arena.finish(result) for result in ready.finished])
            rows += len(ready.game)
    seconds = time.perf_counter() - start
    print(
        f"{count} battles in {seconds:.0f} s: {count / seconds:.2f} a second, {rows / seconds:.0f} decisions a second"
    )
    return count / seconds


def measure_speed() -> None:
    tune_process(1)  # The server has the other core.
    game, rng, rates = load_game("showdown"), np.random.default_rng(0), []
    network = new_network(game, "mlp", LARGE_LAYERS)
    with torch.no_grad():  # It takes its strongest move, so that battles are as long as a trained agent's.
        network.get_parameter(f"module.actor.{2 * len(LARGE_LAYERS)}.bias").copy_(
            -torch.arange(game.action_layout.num_logits)
        )
    print("Warming up the server's compiler: ", end="")
    battles_a_second(Roster(game, rng), "heuristic", 96)
    for title, max_rows, count in (("One forward pass a move", 1, 32), ("Batched", None, 288)):
        roster = Roster(game, rng, "cpu", max_rows=max_rows)
        roster.add("large", network, action_repeat=1, greedy=True)
        print(f"{title}: ", end="", flush=True)
        rates.append(battles_a_second(roster, "large", count))
    state("Battles a second, against one forward pass a move", rates[1] / rates[0], "x", must=3, aim=10)


def measure_strength(args: Args) -> None:
    with tempfile.TemporaryDirectory() as name:
        run("ppo_selfplay.py", f"--env-id showdown --max-minutes {args.minutes} --seed {args.seed} --run-dir", name)
        checkpoint = load_checkpoint(final_model(Path(name)))
    game, wins = load_game("showdown"), {}
    print(f"{checkpoint.global_step:,} steps")
    for bot in game.bots:
        records = play_matches(game, {"agent": checkpoint}, both_seats(game, "agent", bot, args.games_a_seat, seed=0))
        share = np.mean([each.outcome == (1 if each.first == "agent" else -1) for each in records])
        wins[bot], margin = 100 * float(share), 196 * np.sqrt(share * (1 - share) / len(records))
        print(f"  against {bot}: {wins[bot]:.1f}% won, ± {margin:.1f} at 95%", flush=True)
    print(f"Beats heuristic (aim): {wins['heuristic'] > 50}")
    state("Wins against random", wins["random"], "%", must=85)


def main(args: Args) -> None:
    if "speed" in args.parts:
        measure_speed()
    if "strength" in args.parts:
        measure_strength(args)


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
