"""microRTS from scratch against MicroRTS-Py's bots, on one core: whom it beats, and whether memory stays level."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.common import command, curve, final_model, keep_to_one_core, state, watch_memory
from cleanleague.cli import parse_args, run_script
from cleanleague.games import load_game
from cleanleague.games.microrts.bots import TRAINING_MIX
from cleanleague.rating.matches import both_seats, play_matches
from cleanleague.storage.checkpoints import load_checkpoint

BOTS_ONLY = (
    f"--env-id microrts --num-bot-envs 24 --bots {' '.join(TRAINING_MIX)} --num-selfplay-envs 0 --shaping-ends None "
    "--hard-fraction 0 --max-ticks 2000 --max-eval-workers 0 --no-cuda"
)


@dataclass
class Args:
    minutes: float = 30
    """training time"""
    seed: int = 1
    """the training seed"""
    run_dir: Path | None = None
    """keep the run here"""


def win_rates(model: Path, bots: tuple[str, ...], games_a_seat: int) -> dict[str, float]:
    game, checkpoint, rates = load_game("microrts"), load_checkpoint(model), {}
    for bot in bots:
        records = play_matches(game, {"agent": checkpoint}, both_seats(game, "agent", bot, games_a_seat, seed=0))
        wins = [sum(r.outcome == 1 - 2 * seat and r[seat] == "agent" for r in records) for seat in range(2)]
        draws = sum(record.outcome == 0 for record in records)
        print(f"{bot}: {wins[0]} wins in seat 0, {wins[1]} in seat 1, {draws} draws, of {len(records)}", flush=True)
        rates[bot] = 100 * sum(wins) / len(records)
    return rates


def main(args: Args) -> None:
    keep_to_one_core()
    with tempfile.TemporaryDirectory() as name:
        folder = (args.run_dir or Path(name)).absolute()
        flags = f"{BOTS_ONLY} --max-minutes {args.minutes} --seed {args.seed}"
        gigabytes = watch_memory(command("ppo_selfplay.py", f"{flags} --run-dir", folder), name)
        ticks = curve(folder, "charts/SPS")[-1][0]
        rates = win_rates(final_model(folder), ("workerRushAI", "lightRushAI", "mayari", "coacAI"), games_a_seat=50)
    settled = gigabytes[len(gigabytes) // 3 : -len(gigabytes) // 50]  # Without the warm-up and the exit.
    slope = np.polyfit(np.arange(len(settled)) * ticks / len(gigabytes), settled, 1)[0]
    print(f"{ticks:,} ticks. Memory was {settled[0]:.3f} GB after the warm-up, and {settled[-1]:.3f} GB at the end.")
    print(f"Wins against coacAI: {rates['coacAI']:.0f}%  (aim 50%: {'met' if rates['coacAI'] >= 50 else 'MISSED'})")
    state("Wins against workerRushAI", rates["workerRushAI"], "%", must=80)
    state("Memory growth, projected to 100M ticks", slope * 1e8, " GB", must=1, aim=0, at_most=True)


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
