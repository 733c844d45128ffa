"""Clone a bot into a checkpoint for the trainers' --pretrain. The bot labels whatever states the student reaches."""

import itertools
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cleanleague.cli import check_range, command_for, run_script
from cleanleague.cli.trainer import parse_args
from cleanleague.games.flags import game_flags
from cleanleague.games.interface import Game, Match
from cleanleague.networks import Network, take_rows
from cleanleague.rating.matches import play_matches
from cleanleague.storage.checkpoints import SUFFIX
from cleanleague.training import ranks
from cleanleague.training.args import Count, Positive, RunArgs, Share, Weight, Whole
from cleanleague.training.league import MAIN, League
from cleanleague.training.learner import Learner
from cleanleague.training.rollout import ENDED, UNKNOWN, shuffle_chunks
from cleanleague.training.run import Run
from cleanleague.util.errors import require


@dataclass
class Args(RunArgs):
    """These defaults are SlimeVolley's. A preset below beats a default, and a flag beats a preset."""

    exp_name: str = Path(__file__).stem
    """the name of this experiment"""
    total_timesteps: int | None = None
    max_minutes: Positive | None = 3.0
    """end the run, and its schedules, by the clock"""
    num_workers: int | None = 0
    """must be 0, since the bot labels in the main process; torchrun uses more cores"""
    action_repeat: Count = 1
    """ticks for which each action is held; the bots decide every tick, and play badly when their actions are held"""
    num_models: Whole = 5
    """checkpoints to keep in models/, evenly spaced, the last being the final weights"""

    clone: str | None = None
    """the bot to clone (None: the strongest of the game's fast bots, on each map)"""
    output: Path | None = None
    """also write the final weights to this new .safetensors file"""
    takeover: Share = 0.5
    """the student makes none of the moves at first, and all of them from this share of the run on"""
    num_steps: Count = 128
    """an update uses (bot envs + self-play envs) x this many decisions"""
    num_minibatches: Count = 8
    """minibatches in each pass over those decisions"""
    update_epochs: Count = 1
    """passes over those decisions"""
    learning_rate: Positive = 4e-3
    """the learning rate at the start; it falls to 0"""
    gamma: Share = 0.99
    """the critic's discount for each game tick; keep it for PPO"""
    reward_scale: Positive = 20.0
    """multiplies the critic's rewards"""
    ent_coef: Weight = 0.003
    """the weight of the entropy bonus, which leaves PPO something to explore"""
    vf_coef: Weight = 0.5
    """the weight of the value loss"""
    max_grad_norm: Positive = 0.5
    """gradients are scaled down to this norm"""
    variety: Share = 0.6
    """where it finds the best bots itself, the share of games that any candidate labels, so PPO has more to try"""


# A game takes the rows of all the families that it belongs to, from the top down. A run prints what that changed.
PRESETS = Args.presets = {
    "all but slimevolley": {"reward_scale": 1.0},
    "tictactoe": {"num_selfplay_envs": 512, "num_steps": 16, "num_minibatches": 16, "update_epochs": 2}
    | {"ent_coef": 0.3, "total_timesteps": 20_000_000},
    "connect4": {"hidden_sizes": (128, 128), "num_bot_envs": 128, "num_selfplay_envs": 512, "num_steps": 16}
    | {"learning_rate": 2e-3, "ent_coef": 0.03},
    "mixed play": {"greedy": False, "num_minibatches": 4},
    "large board": {"agent": "cnn"},
    "nothing hidden": {"hidden_sizes": (128, 128), "num_selfplay_envs": 256, "num_steps": 16, "gamma": 1.0}
    | {"total_timesteps": 1_000_000},
    "board": {"agent": "resnet", "hidden_sizes": (64, 64, 64, 64)},
    "openspiel": {"hidden_sizes": (128, 128), "num_selfplay_envs": 256, "num_steps": 16, "update_epochs": 2}
    | {"learning_rate": 1e-3, "gamma": 1.0, "ent_coef": 0.08, "total_timesteps": 5_000_000},
    "poker": {"hidden_sizes": (64, 64), "num_selfplay_envs": 4096, "num_deals": 64, "total_timesteps": 200_000_000}
    | {"learning_rate": 1e-2, "update_epochs": 1},
    "own game": {"num_selfplay_envs": 64, "num_steps": 32, "update_epochs": 3, "learning_rate": 2e-3, "ent_coef": 0.02}
    | {"total_timesteps": 2_000_000},
    "showdown": {"hidden_sizes": (128, 64), "num_bot_envs": 16, "num_selfplay_envs": 32, "num_steps": 24, "gamma": 0.97}
    | {"num_minibatches": 4, "update_epochs": 4, "learning_rate": 1e-3, "ent_coef": 0.01, "total_timesteps": 1_000_000},
    "microrts": {"agent": "gridnet-general", "hidden_sizes": (256, 128), "num_bot_envs": 48, "num_selfplay_envs": 80}
    | {"learning_rate": 2e-3, "update_epochs": 2, "gamma": 0.999, "ent_coef": 0.002, "greedy": False}
    | {"reward_weight": (10.0, 0.0, 0.0, 0.0, 0.1, 0.0, 0.5)},
    "microrts by cells": {"hidden_sizes": (128, 128), "num_bot_envs": 24, "num_selfplay_envs": 24, "num_minibatches": 6}
    | {"learning_rate": 2.5e-3, "gamma": 0.997, "ent_coef": 0.005, "reward_weight": (10.0, 1.0, 1.0, 0.2, 1.0, 4.0)},
}


def best_bots(game: Game) -> list[str]:
    """The winner of a round-robin on each map. A rush wins on a small one, and an economy on a large one."""
    bots, maps = game.cloning_bots, game.map_names
    matches = [Match(pair, number) for pair in itertools.permutations(bots, 2) for number in range(len(maps))]
    print(f"Playing {len(matches)} games to find the best bot for each map.", flush=True)
    points = [dict.fromkeys(reversed(bots), 0) for _ in maps]
    for row in play_matches(game, {}, matches):
        points[row.seed % len(maps)][row.first] += row.outcome
        points[row.seed % len(maps)][row.second] -= row.outcome
    best = [max(own, key=own.__getitem__) for own in points]
    winners = ", ".join(f"{bot} on {name}" for bot, name in zip(best, maps, strict=True))
    print(f"Cloning {winners}. In a share --variety of the games, any of the {len(bots)} gives the labels.", flush=True)
    return best


def collect_labels(args: Args, run: Run, student: Learner, advisers: Sequence[str] = ()) -> None:
    """DAgger (Ross et al. 2011): whoever moves, the rollout keeps the action of the map's bot in `advisers`."""
    league, arena, rollout = run.league, student.arena, student.rollout
    student_share = min(1, run.progress / args.takeover) if args.takeover else 1
    league.publish_weights()
    while not rollout.full:
        run.stop_if_asked()
        for game in arena.idle_games():
            on_map = 0
            if len(advisers) > 1:  # Each map gets the same share of the steps.
                on_map = league.pick_bot_and_map(1 / league.map_scores.ticks()[None])[1]
            if advisers:
                is_varied = not args.clone and league.rng.random() < args.variety
                bot = league.pick(league.game.cloning_bots) if is_varied else advisers[on_map]
                league.roster.set_adviser(MAIN, bot)
            opponent = league.bot_env_opponent(student, game) if game < student.num_bot_envs else MAIN
            student.start_game(game, opponent, on_map=on_map)

        ready = arena.games.recv()
        labels = arena.games.advice()
        actions, logprobs = arena.act(ready)
        rollout.add(ready, labels, logprobs)
        overruled = rollout.is_learning(ready) & (student.rng.random(len(actions)) >= student_share)
        actions[overruled] = labels[overruled]
        arena.games.send(actions)

        for episode in student.finish_games(ready.finished):
            league.map_scores.add(MAIN, episode)


@numba.njit
def compute_returns(
    values: np.ndarray, rewards: np.ndarray, ticks: np.ndarray, next_row: np.ndarray, gamma: float
) -> np.ndarray:
    """Discounted rewards along each seat's chain of decisions. Where a chain breaks off, the critic's value stands."""
    returns = values.copy()
    for row in range(len(values) - 1, -1, -1):
        if next_row[row] != UNKNOWN:
            returns[row] = rewards[row] + (
                0 if next_row[row] == ENDED else gamma ** ticks[row] * returns[next_row[row]]
            )
    return returns


@torch.no_grad()
def make_batch(args: Args, student: Learner) -> list[Tensor]:
    """The columns that `cloning_loss` takes."""
    network, rows = student.network, student.rollout.decisions(packed=True)
    obs, mask, labels, _, memory = student.tensors()
    values = network.values_in_parts(obs, memory, len(obs) // args.num_minibatches + 1).cpu().numpy()
    returns = compute_returns(values, args.reward_scale * rows.rewards, rows.ticks, rows.next_row, args.gamma)
    columns = (obs, mask, labels, network.tensor(returns), memory, student.rollout.positions)
    return take_rows(columns, student.rollout.batch_rows())


def cloning_loss(args: Args, network: Network, batch: list[Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
    obs, mask, labels, returns, memory, positions = batch
    inputs, _ = network.recall(obs, memory, positions)
    logprobs, entropies, values = network.evaluate(inputs, mask, labels)
    policy_loss, value_loss, entropy = -logprobs.mean(), 0.5 * F.mse_loss(values, returns), entropies.mean()
    return policy_loss - args.ent_coef * entropy + args.vf_coef * value_loss, {
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": entropy,
        "agreement": logprobs.exp().mean(),  # The chance that the student's whole action is the bot's.
        "explained_variance": 1 - (returns - values).var(correction=0) / (returns.var(correction=0) + 1e-8),
    }


def update(args: Args, run: Run, student: Learner, batch: list[Tensor]) -> dict[str, float]:
    """Returns the losses of the first pass, on rows that the student had not yet seen."""
    parameters, seen = list(student.network.parameters()), []
    for group in student.optimizer.param_groups:
        group["lr"] = group.setdefault("initial_lr", group["lr"]) * (1 - run.progress)
    student.network.train()
    for _ in range(args.update_epochs):
        for rows in shuffle_chunks(batch[-1], args.num_minibatches, student.rng):
            run.stop_if_asked()
            loss, stats = cloning_loss(args, student.network, take_rows(batch, rows))
            student.optimizer.zero_grad()
            loss.backward()
            ranks.average_gradients(parameters)
            torch.nn.utils.clip_grad_norm_(parameters, args.max_grad_norm, foreach=True)
            student.optimizer.step()
            seen.append(torch.stack(list(stats.values())).detach())
    student.network.eval()
    means = ranks.average(torch.stack(seen[: args.num_minibatches]).mean(0)).tolist()
    return {f"losses/{name}": value for name, value in zip(stats, means, strict=True)}


def check_args(args: Args) -> None:
    args.check()
    check_range(args, "num_minibatches", 1, (args.num_bot_envs + args.num_selfplay_envs) * args.num_steps)
    require(args.num_workers == 0, "The bot labels in the main process. Leave out --num-workers, or use torchrun.")
    if args.output:
        require(args.output.suffix == SUFFIX, f"--output must end in {SUFFIX}, or no script would find it.")
        require(not args.output.exists(), f"{args.output} exists. Move it, or give --output another name.")
        folder = next(parent for parent in args.output.absolute().parents if parent.exists())
        require(
            folder.is_dir() and os.access(folder, os.W_OK),
            f"{folder} is not a folder that can be written to. Give --output another path.",
        )


def main(args: Args) -> Run:
    check_args(args)
    league = League(args)
    game = league.game
    if not args.clone and len(game.cloning_bots) == 1:
        args.clone = game.cloning_bots[0]
    game.check_bots([args.clone] if args.clone else game.cloning_bots)
    batch_size = (args.num_bot_envs + args.num_selfplay_envs) * args.num_steps
    envs = (args.num_bot_envs, args.num_selfplay_envs // 2)
    student = league.add_learner(
        MAIN, MAIN, lambda net: torch.optim.Adam(net.parameters(), args.learning_rate, fused=True), *envs, batch_size
    )
    if args.clone:
        advisers = [game.bot_key(args.clone)] * max(1, len(game.map_names))
    else:  # A resumed run fills the list as it was.
        advisers = student.extras["advisers"] = [] if args.resume else ranks.from_first(lambda: best_bots(game))
    league.roster.set_adviser(MAIN, game.bot_key(args.clone or game.cloning_bots[0]))  # Each game may pick another.
    if not args.resume:
        league.snapshot(student)  # A resumed run reads the network's shape from it.

    with Run(league, save_on_exit=[student]) as run:
        require(
            len(advisers) == max(1, len(game.map_names)),
            "This run chose a bot for each map. Resume it on the same maps, or start a new one with --pretrain.",
        )
        while run.continues():
            collect_labels(args, run, student, advisers)
            run.finish_update(student, update(args, run, student, make_batch(args, student)))
            if int(run.progress * args.num_models) > int(run.progress_at_last_model * args.num_models):
                run.save_models([student])

    if ranks.rank() == 0:
        final = args.output or run.path / "models" / f"{MAIN}_{league.global_step}{SUFFIX}"
        if args.output:
            league.checkpoint(student).save(args.output)
        # The critic holds only under these. The checkpoint itself records its network, reward scale and action repeat.
        kept = args.changed_flags(["gamma", *game_flags(args, "training")])
        flags = shlex.join(["--env-id", args.env_id, "--pretrain", str(final), *kept])
        cloned = ", ".join(dict.fromkeys(map(game.bot_name, advisers)))
        print(f"To train on from this clone of {cloned}: {command_for('ppo_league')} {flags}")
    return run


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
