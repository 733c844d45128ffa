"""microRTS training speed on one core against bots, at the start of training and in the middle of it."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import ROOT, final_model, keep_to_one_core, run, state, steps_per_second
from benchmarks.learning.microrts_strength import BOTS_ONLY
from benchmarks.speed import microrts_dense
from cleanleague.cli import parse_args, run_script
from cleanleague.games import load_game
from cleanleague.games.microrts import MicroRTS
from cleanleague.networks.microrts.gridnet import GridNet
from cleanleague.storage.checkpoints import load_checkpoint
from cleanleague.util.cpu import tune_process

DEFAULTS = f"{BOTS_ONLY} --no-classic"
# All against bots, since a self-play tick can count as a step for each seat.
DEFAULT_ENVS = MicroRTS.defaults["num_bot_envs"] + MicroRTS.defaults["num_selfplay_envs"]
FULL_BATCH = DEFAULTS.replace("--num-bot-envs 24", f"--num-bot-envs {DEFAULT_ENVS}")
SAME = (
    f"{DEFAULTS} --agent gridnet --num-steps 256 --update-epochs 4 --num-minibatches 4 --learning-rate 2.5e-4 "
    "--gamma 0.99 --gae-lambda 0.95 --clip-coef 0.1 --ent-coef 0.01"
)


@dataclass
class Args:
    gridnet: Path | None = None
    """a trained --agent gridnet, such as MicroRTS-Py's of 2023, to stand for the middle of training"""
    general: Path = ROOT / "pretrained/microrts_general.safetensors"
    """the same for the default agent"""
    training_minutes: float = 15
    """how long to train that gridnet if none is given"""
    minutes: float = 1
    """how long to time each of our runs"""


def ours(flags: str, minutes: float, folder: Path, start: Path | None = None) -> float:
    pretrain: tuple[str | Path, ...] = ("--pretrain", start) if start else ()
    run("ppo_selfplay.py", f"{flags} --max-minutes {minutes} --run-dir", folder, *pretrain)
    return steps_per_second(folder)


def main(args: Args) -> None:
    keep_to_one_core()
    tune_process(1)
    game, ratios = load_game("microrts"), []
    with tempfile.TemporaryDirectory() as name:
        if not (gridnet := args.gridnet):
            print(f"No gridnet was given, so one is trained for {args.training_minutes:g} minutes.", flush=True)
            ours(SAME, args.training_minutes, Path(name, "gridnet"))
            gridnet = final_model(Path(name, "gridnet"))
        fresh = GridNet.for_training(game, ())
        fresh.initialise()
        stages = {"start": (fresh, None, None), "middle": (load_checkpoint(gridnet).build(game), gridnet, args.general)}
        for stage, (network, same_start, default_start) in stages.items():
            assert isinstance(network, GridNet)
            dense = microrts_dense.ticks_per_second(network, warm_up_ticks=300)
            same = ours(SAME, args.minutes, Path(name, stage, "same"), same_start)
            few = ours(DEFAULTS, args.minutes, Path(name, stage, "few"), default_start)
            full = ours(FULL_BATCH, args.minutes, Path(name, stage, "full"), default_start)
            print(f"{stage}: dense {dense:,.0f} ticks/s, same network {same:,.0f}", end=", ")
            print(f"defaults {full:,.0f}, defaults with 24 envs {few:,.0f}", flush=True)
            ratios.append((same / dense, full / dense, few / dense))
    state("The same network and settings, at the slower stage", min(r[0] for r in ratios), "x", must=15, aim=30)
    state("Our defaults, at the slower stage", min(r[1] for r in ratios), "x", must=100)
    state("Our defaults with only 24 envs, at the slower stage", min(r[2] for r in ratios), "x", must=100)


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
