import csv
import importlib.util
import shlex
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ppo_league
from cleanleague import cli
from cleanleague.cli.trainer import parse_args
from cleanleague.games import load_game
from cleanleague.networks import build_network
from cleanleague.storage.checkpoints import Checkpoint, copy_weights
from cleanleague.training.league import MAIN, League
from cleanleague.training.run import Run

ROOT = Path(__file__).parent.parent
TINY = "--num-selfplay-envs 8 --num-steps 16 --num-minibatches 2"


def train_args(script, flags):
    quiet = "" if "--resume" in flags else "--max-eval-workers 0 --no-cuda --run-dir run"
    return parse_args(script.Args, None, shlex.split(f"{quiet} {flags}"))


def train(script, flags):
    return script.main(train_args(script, flags))


def evaluate(script, flags):
    script.main(cli.parse_args(script.Args, None, shlex.split(flags)))


def make_league(flags=""):
    args = train_args(ppo_league, f"--env-id duel {flags}")
    league = League(args, ppo_league.Agent)
    ppo_league.add_learners(args, league)
    return args, league


def open_run(league):
    """As a trainer does it, with a first snapshot of each main agent."""
    for learner in league.learners:
        if learner.role == MAIN and not league.args.resume:
            league.snapshot(learner)
    return Run(league, save_on_exit=league.learners)


def command(script, flags):
    return [sys.executable, str(ROOT / script), *shlex.split(flags)]


def run_command(script, flags):
    return subprocess.run(command(script, flags), capture_output=True, text=True, timeout=240)


def plain_mlp(game, hidden_sizes, **config):
    """It reads the raw observation, with no input map or adapter unless `config` names one."""
    return build_network(game, "mlp", {"hidden_sizes": list(hidden_sizes), **config})


def answering(logprobs, entropies=None, values=None, logits=None):
    """Stands in for a network in a loss that is worked out by hand."""
    zeros = torch.zeros(len(logprobs))
    entropies, values = (zeros if each is None else each for each in (entropies, values))
    policy = SimpleNamespace(log_prob=lambda _: logprobs, entropy=lambda: entropies, logits=logits)
    return SimpleNamespace(
        recall=lambda obs, memory, _: (obs, memory),
        policy_and_value=lambda *_: (policy, values),
        evaluate=lambda *_: (logprobs, entropies, values),
    )


def batch_of(script, **columns):
    return script.Batch(**dict.fromkeys(script.Batch._fields) | columns)


def mark(network, action):
    """Make a network that always plays one action."""
    with torch.no_grad():
        network.actor[-1].weight.zero_()
        network.actor[-1].bias.copy_(100.0 * (torch.arange(len(network.actor[-1].bias)) == action))


def save_player(path, game="duel", action=None, seed=0, greedy=True, player="main", step=0, repeat=1):
    torch.manual_seed(seed)
    network = plain_mlp(load_game(game), [8])
    if action is not None:
        mark(network, action)
    checkpoint = Checkpoint(copy_weights(network), game, "mlp", network.config, repeat, greedy, player, step)
    checkpoint.save(Path(path))
    return checkpoint


def same_weights(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


def comparable(value):
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [comparable(item) for item in value]
    return value.tolist() if isinstance(value, torch.Tensor) else value


def without_rates(state):
    """A league's state but for its learning rates, which a resumed run takes from its flags at each update."""
    state = comparable(state)
    for learner in state["learners"].values():
        for group in learner["optimizer"]["param_groups"]:
            group.update(lr=None, initial_lr=None)
    return state


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def read_csv(path):
    with Path(path).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def query(path, sql):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(sql).fetchall()


def scalars(folder):
    events = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
    return {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def import_file(path, source):
    """A module whose file lies in the test's folder, as a user's would."""
    path = Path(path)
    path.write_text(source, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path.resolve())
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    exec(compile(source, spec.origin, "exec"), vars(module))
    return module


def edited(script, *changes, name="mine"):
    """A copy of a script, with each old text replaced by the new one."""
    source = Path(script.__file__).read_text(encoding="utf-8")
    for old, new in changes:
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    return import_file(f"{name}.py", source)
