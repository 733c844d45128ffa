"""What would make a GPU slow: the waits for it and the operations launched, counted on the tests' simulated device."""

import copy
import runpy
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch

import ppo_selfplay
from benchmarks.common import ROOT
from cleanleague.cli import parse_args, run_script, trainer
from cleanleague.networks import Network, Soap
from cleanleague.networks.adapter import without_seats
from cleanleague.play import architectures
from cleanleague.training.league import MAIN, League
from tests.simulated_device import Counts, counting, plugged_in

RELEASE = "3155e9f"
SMALL = "--num-bot-envs 0 --num-selfplay-envs 24 --num-steps 4 --num-minibatches 4 --num-workers 0"
RTS = "--env-id microrts --train-maps basesWorkers8x8A"
NETWORKS = {
    "SlimeVolley": "",
    "SlimeVolley, 256 x 256": "--hidden-sizes 256 256",
    "SlimeVolley, recurrent": "--recurrent",
    "Connect Four, columns": "--env-id connect4",
    "Connect Four, cnn": "--env-id connect4 --agent cnn",
    "Hex, resnet": "--env-id examples.hex:Hex",
    "microRTS": RTS,
    "microRTS, gridnet": f"{RTS} --agent gridnet",
    "microRTS, recurrent": f"{RTS} --agent gridnet-compact --recurrent",
}


@dataclass
class Args:
    against_release: bool = True
    """also count a SOAP step of the release 3155e9f, which needs git's history"""


def new_league(flags: str, script: ModuleType = ppo_selfplay) -> League:
    """On the GPU, with one learner and ten snapshots."""
    args = trainer.parse_args(script.Args, None, shlex.split(f"--cuda {flags}"))
    league = League(args, script.Agent)
    batch_size = (args.num_bot_envs + args.num_selfplay_envs) * args.num_steps
    envs = (args.num_bot_envs, args.num_selfplay_envs // 2)
    learner = league.add_learner(MAIN, MAIN, partial(script.make_optimizer, args), *envs, batch_size)
    for league.global_step in range(10):
        league.snapshot(learner)
    return league


def by_turn(league: League, loop: Callable[[Any], object]) -> list[Counts]:
    """For each turn of a trainer's loop, which begins with `run.stop_if_asked()`. The last has what follows it too."""
    marks = []
    with counting() as total:
        loop(SimpleNamespace(league=league, progress=0, stop_if_asked=lambda: marks.append(copy.deepcopy(total))))
    pairs = zip(marks, [*marks[1:], total], strict=True)
    return [Counts(end.launches - start.launches, end.waits - start.waits) for start, end in pairs]


def train_once(league: League, script: ModuleType = ppo_selfplay) -> tuple[list[Counts], list[Counts]]:
    """For each rollout step, and for each minibatch but the last, after which the losses are read."""
    args: Any = league.args
    learner = league.learners[0]
    steps = by_turn(league, lambda run: script.collect_rollout(args, run, learner))
    size = learner.rollout.batch_size // args.num_minibatches
    batch = script.make_batch(args, learner, size)
    return steps, by_turn(league, lambda run: script.update(args, run, learner, batch, size))[:-1]


def traced_steps(league: League, num_opponents: int) -> tuple[Counts, Counts]:
    """A rollout's first two steps, once its graphs are traced. The learner has 60 rows, and the opponents share 20."""
    roster, rows = league.roster, league.learners[0].rollout.decisions()
    names = [MAIN] * 60 + [*np.resize(league.pool()[:num_opponents], 20)]
    picked = np.resize(league.learners[0].rollout.batch_rows(), len(names))
    adapter, obs, seats = league.learners[0].network.game_adapter, rows.obs[picked], np.zeros(len(names), np.int64)
    obs = without_seats(obs, adapter.shape) if adapter else obs
    step = np.array([*map(roster.number, names)]), obs, rows.mask[picked], rows.memory[picked], seats
    for _ in range(architectures.RECENT_CALLS + 1):  # Earlier opponents leave the stack.
        roster.act(*step)
    with mock.patch.multiple(architectures, PASSES_A_TRACE=1, PASSES_THE_FIRST_TRACE=1):
        roster.act(*step)
    roster.act(*step)  # TorchScript compares a new graph's constants in its next call, and never again.
    league.publish_weights()
    with counting() as first:  # It also checks the graphs against the new weights.
        roster.act(*step)
    with counting() as second:
        roster.act(*step)
    return first, second


def soap_launches(kind: Any, network: Network) -> int:
    """In a step that finds no axes."""
    weights = [torch.zeros_like(each, requires_grad=True) for each in network.parameters()]
    for weight in weights:
        weight.grad = torch.ones_like(weight)
    optimizer = kind(weights)
    optimizer.step()
    with counting() as counts:
        optimizer.step()
    return counts.launches.total()


def released_soap(folder: Path) -> Any:
    """Its base class, which has gone since, only saved time in Python."""
    source = subprocess.check_output(["git", "show", f"{RELEASE}:cleanleague/networks/soap.py"], cwd=ROOT)
    (path := folder / "soap.py").write_bytes(source)
    base = SimpleNamespace(QuickOptimizer=torch.optim.Optimizer)
    with mock.patch.dict(sys.modules, {"cleanleague.networks.optimizers": base}):
        return runpy.run_path(str(path))["Soap"]


def main(args: Args) -> None:
    with plugged_in(), tempfile.TemporaryDirectory() as folder:
        before = released_soap(Path(folder)) if args.against_release else None
        for title, flags in NETWORKS.items():
            league = new_league(f"{SMALL} {flags}")
            steps, minibatches = train_once(league)
            one, ten = (traced_steps(league, count) for count in (1, 10))
            network = league.learners[0].network
            print(title)
            print(f"  Rollout step: at most {max(each.waits.total() for each in (*steps, *one, *ten))} waits")
            print(f"    Launches: {one[1].launches.total()} with one opponent, and {ten[1].launches.total()} with ten")
            print(f"  Minibatch: at most {max(each.waits.total() for each in minibatches)} waits")
            print(f"    Launches: {minibatches[-1].launches.total()}")
            earlier = f", and {soap_launches(before, network)} at {RELEASE}" if before else ""
            print(f"  SOAP step: {soap_launches(Soap, network)} launches{earlier}", flush=True)
            league.learners[0].arena.games.close()


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
