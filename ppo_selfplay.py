"""Train one PPO agent against bots, its latest self and its past selves."""

from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from math import exp, prod, sqrt
from pathlib import Path
from typing import Literal, NamedTuple

from cleanleague.cli import check_range, run_script  # First, so that Ctrl-C can end the slow imports.

# isort: split
import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cleanleague.cli.trainer import parse_args
from cleanleague.networks import Network
from cleanleague.networks.gradients import clip_gradients
from cleanleague.networks.loss_stand_in import compiled_while_unedited
from cleanleague.networks.optimizers import Adam
from cleanleague.networks.soap import Soap
from cleanleague.networks.transfer import download, take_rows
from cleanleague.training import ranks
from cleanleague.training.args import PPOArgs
from cleanleague.training.league import MAIN, League
from cleanleague.training.learner import Learner
from cleanleague.training.payoff import PairRecord
from cleanleague.training.rollout import ENDED, UNKNOWN, Decisions, shuffle_chunks
from cleanleague.training.run import Run
from cleanleague.util.errors import require, warn


@dataclass
class Args(PPOArgs):
    """These defaults are SlimeVolley's. Another game may replace those that you have not edited, and says so."""

    exp_name: str = Path(__file__).stem
    """the name of this experiment"""

    num_steps: int = 128
    """an update uses (bot envs + self-play envs) x this many decisions"""
    num_minibatches: int = 8
    """minibatches in each pass over those decisions"""
    update_epochs: int = 1
    """passes over those decisions"""
    optimizer: Literal["adam", "soap"] = "soap"
    """soap gets much more out of noisy gradients, but is slow for layers that are hundreds wide"""
    learning_rate: float = 4e-3
    """the learning rate at the start"""
    anneal_lr: bool = True
    """lower the learning rate to 0 over the run"""
    gamma: float = 0.99
    """the discount for each game tick"""
    gae_lambda: float = 0.9
    """lambda of generalised advantage estimation, for each decision"""
    clip_coef: float = 0.2
    """how far an action's probability ratio may stray from 1 before it is clipped"""
    ent_coef: float = 0.003
    """the weight of the entropy bonus"""
    anneal_entropy: bool = True
    """lower that weight to 0 over the run"""
    reward_scale: float = 20.0
    """multiplies rewards in training; values far below 1 drown in the noise of the critic's updates"""
    penalty_weight: float = 1.0
    """also multiplies negative rewards; below 1 it favours bold play, but in self-play both seats gain by trading"""
    shaping: float = 1.0
    """the weight of the game's own reward; the rest goes to plain win and loss"""
    shaping_ends: float | None = None
    """fade that weight out by this share of the run"""
    shaping_floor: float = 0.0
    """the share of that weight that never fades; on wins alone, an agent may narrow to one trick"""
    vf_coef: float = 0.5
    """the weight of the value loss"""
    max_grad_norm: float = 0.5
    """gradients are scaled down to this norm"""
    target_kl: float | None = None
    """end an update after the pass in which the policy moves further than this"""

    average_coef: float = 0.0
    """the weight of a KL pull toward a moving average of the weights, which stops self-play from going in circles"""
    average_window: float = 0.02
    """the share of the run over which that average fades"""
    play_average: bool = False
    """save that average as the model, in place of the latest weights"""
    barrier_coef: float = 0.0
    """the weight of a log barrier, which keeps every legal action in play, so that rare states are still learnt"""
    opening_moves: int = 0
    """games against itself start with up to this many random moves"""
    hard_fraction: float = 0.0
    """the share of steps that goes to the bots and maps where the learner loses; with 0, the bots take turns"""

    latest_fraction: float = 0.5
    """the share of self-play games against the latest self; the rest are against the pool"""
    pool_sampling: Literal["uniform", "pfsp", "loss-rate"] = "pfsp"
    """how opponents are drawn from the pool"""
    retest_fraction: float = 0.05
    """the share of draws that ignore the scores; without it, a score that rules an opponent out is never updated"""
    snapshot_rule: Literal["schedule", "gate"] = "schedule"
    """freeze a copy every --snapshot-steps, or once it beats every snapshot in the pool"""
    snapshot_steps: int = 2_000_000
    """steps between scheduled snapshots"""
    gate_win_rate: float = 0.55
    """the gate needs wins / (wins + losses) above this against every snapshot"""
    gate_min_games: int = 20
    """and at least this many games against each"""


# Matchmaking and snapshots

LOSS_RATE_FLOOR = 0.05  # Beaten opponents still come up, so that forgetting how to beat them shows.


def pool_probabilities(sampling: str, records: list[PairRecord]) -> np.ndarray:
    """How often to meet each pool member, from the learner's record against it."""
    if sampling == "pfsp":
        weights = np.array([(1 - record.score) ** 2 for record in records])
    elif sampling == "loss-rate":
        rates = [losses / (wins + draws + losses) if games else 0.5 for wins, draws, losses, games, _ in records]
        weights = np.array(rates) + LOSS_RATE_FLOOR
    else:
        weights = np.ones(len(records))
    if weights.sum() < 1e-10:  # Everyone is beaten, so nothing tells them apart.
        weights = np.ones(len(records))
    return weights / weights.sum()


def choose_opponent(args: Args, league: League, learner: Learner) -> str:
    """Who the learner meets in its next self-play game."""
    if league.rng.random() < args.latest_fraction:
        return learner.name
    pool = league.pool()
    if args.snapshot_rule == "gate":  # The gate stays shut until everyone has been met often enough.
        pool = [name for name in pool if league.payoff.record(learner.name, name).games < args.gate_min_games] or pool
    sampling = "uniform" if league.rng.random() < args.retest_fraction else args.pool_sampling
    probabilities = pool_probabilities(sampling, [league.payoff.record(learner.name, name) for name in pool])
    return league.pick(pool, probabilities)


def choose_bot_and_map(args: Args, league: League, learner: Learner) -> tuple[str, int]:
    """Mostly where the learner loses. A self-play game takes only the map."""
    losses = 1.001 - league.map_scores.scores(learner.name)  # As [bot, map], and never all 0.
    steps = args.hard_fraction * losses / losses.sum() + (1 - args.hard_fraction) / losses.size
    return league.pick_bot_and_map(steps / league.map_scores.ticks())  # Or the largest map would take most steps.


def snapshot_is_due(args: Args, league: League, learner: Learner) -> bool:
    if args.snapshot_rule == "schedule":
        return learner.steps_since_snapshot >= args.snapshot_steps
    records = (league.payoff.record(learner.name, name) for name in league.snapshots_of(learner.name))
    return all(
        record.games >= args.gate_min_games and record.wins > args.gate_win_rate * (record.wins + record.losses)
        for record in records
    )


# The PPO core, from here to `train_once`, is the same in both trainers, but for what is marked "League only".


class Agent(nn.Module):
    """CleanRL's MLP. Edit it freely: compiled code stands in for it only while the two compute the same."""

    def __init__(self, observation_shape: tuple[int, ...], num_logits: int, hidden_sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.actor, self.critic = nn.Sequential(), nn.Sequential()
        widths = [prod(observation_shape), *hidden_sizes]
        for stack, num_outputs in ((self.actor, num_logits), (self.critic, 1)):
            for inputs, outputs in pairwise(widths):
                stack.extend([nn.Linear(inputs, outputs), nn.Tanh()])
            stack.append(nn.Linear(widths[-1], num_outputs))
        for stack, last_gain in ((self.actor, 0.01), (self.critic, 1.0)):  # The policy starts out nearly uniform.
            for layer in stack:
                if isinstance(layer, nn.Linear):
                    nn.init.orthogonal_(layer.weight, last_gain if layer is stack[-1] else sqrt(2))
                    nn.init.zeros_(layer.bias)

    def forward(self, obs: Tensor) -> tuple[Tensor, ...]:
        """Logits as [sample, action], and values. The game's input scaling comes before this, and its mask after."""
        obs = obs.flatten(1)
        return self.actor(obs), self.critic(obs).squeeze(1)


class Batch(NamedTuple):
    obs: Tensor
    mask: Tensor
    actions: Tensor
    logprobs: Tensor
    values: Tensor
    advantages: Tensor
    # For --recurrent. Rows lie in chunks of one seat's decisions; without it, every chunk is one row.
    memory: Tensor = torch.empty(0)  # The state before each decision.
    positions: Tensor = torch.empty(0)  # Each row's place in its chunk.
    average_logprobs: Tensor = torch.empty(0)  # Of the same actions, under the averaged weights.


def check_ppo_args(args: Args) -> None:
    check_range(args, "num_steps update_epochs", 1)
    check_range(args, "num_minibatches", 1, (args.num_bot_envs + args.num_selfplay_envs) * args.num_steps)
    require(args.shaping_ends != 0, "--shaping-ends cannot be 0. None keeps the shaping, and --shaping 0 removes it.")
    check_range(args, "learning_rate clip_coef max_grad_norm target_kl reward_scale shaping_ends", 0, exclusive=True)
    check_range(args, "ent_coef vf_coef penalty_weight average_coef barrier_coef opening_moves", 0)
    require(
        not args.barrier_coef or args.training_game().lists_actions,
        f"{args.env_id} has too many actions to list. Leave out --barrier-coef.",
    )
    check_range(args, "average_window", 0, 1, exclusive=True)
    check_range(args, "gamma gae_lambda shaping shaping_ends shaping_floor hard_fraction", 0, 1)
    require(
        (args.shaping, args.shaping_ends) == (1, None) or args.training_game().win_reward is not None,
        f"The reward in {args.env_id} is its score, with no shaping to fade. Leave out --shaping and --shaping-ends.",
    )
    if args.shaping_ends and args.training_game().win_reward == 0:
        warn("A win pays 0, so fading the shaped reward would leave none. It is kept, as with --shaping-ends None.")
        args.shaping_ends = None


def make_optimizer(network: Network, kind: str = "adam") -> torch.optim.Optimizer:
    weights = network.parameters()  # `train_once` sets the learning rate.
    return Soap(weights) if kind == "soap" else Adam(weights, eps=1e-5, fused=True)


def collect_rollout(args: Args, run: Run, learner: Learner) -> None:
    """Play the learner's games on until it has a batch of decisions whose outcomes are known."""
    league, arena, rollout = run.league, learner.arena, learner.rollout
    league.publish_weights()
    while not rollout.full:
        run.stop_if_asked()
        matched = defaultdict(list)  # All opponents are chosen first, since like games start faster together.
        for game in arena.idle_games():  # The last game here has finished, or has failed and been dropped.
            bot, on_map = choose_bot_and_map(args, league, learner) if args.hard_fraction else (None, None)
            if game < learner.num_bot_envs:
                matched[bot or league.bot_env_opponent(learner, game), on_map].append(game)
            else:
                matched[choose_opponent(args, league, learner), on_map].append(game)
        for (opponent, on_map), games in matched.items():
            learner.start_games(games, opponent, args.opening_moves if opponent == learner.name else 0, on_map)

        ready = arena.games.recv()  # The seats that must act now, whoever sits in them.
        actions, logprobs = arena.act(ready)
        rollout.add(ready, actions, logprobs)
        arena.games.send(actions)

        for episode in learner.finish_games(ready.finished):
            if args.hard_fraction:
                league.map_scores.add(learner.name, episode)
            if episode.opponent != learner.name:
                league.payoff.add(learner.name, episode.opponent, episode.outcome, episode.points, episode.match)


def training_rewards(args: Args, rows: Decisions, win_reward: float) -> np.ndarray:
    rewards = args.shaping * rows.rewards + (1 - args.shaping) * win_reward * rows.outcomes
    return args.reward_scale * np.where(rewards < 0, args.penalty_weight * rewards, rewards)


@numba.njit
def compute_advantages(
    values: np.ndarray, rewards: np.ndarray, ticks: np.ndarray, next_row: np.ndarray, gamma: float, gae_lambda: float
) -> np.ndarray:
    """GAE along each seat's chain of decisions. A row with no outcome yet only lends its value to the one before."""
    advantages = np.zeros_like(values)
    for row in range(len(values) - 1, -1, -1):
        following = next_row[row]
        if following == ENDED:
            advantages[row] = rewards[row] - values[row]
        elif following != UNKNOWN:
            future = values[following] + gae_lambda * advantages[following]
            advantages[row] = rewards[row] + gamma ** ticks[row] * future - values[row]
    return advantages


@torch.no_grad()
def logprobs_under(other: Network, batch: Batch, minibatch_size: int) -> Tensor:
    """Another network's log-probabilities of the learner's actions."""
    parts = (column.split(minibatch_size) for column in (batch.obs, batch.memory, batch.mask, batch.actions))
    return torch.cat(
        [other.evaluate(other.recall(obs, memory)[0], *rest)[0] for obs, memory, *rest in zip(*parts, strict=True)]
    )


def sampled_kl(logprobs: Tensor, other_logprobs: Tensor, ratio: Tensor) -> Tensor:
    """KL(learner || other), estimated from the actions taken, so that it works for any network."""
    return (ratio * (logprobs - other_logprobs) - (ratio - 1)).mean()  # The last term averages 0, and cancels noise.


@torch.no_grad()
def make_batch(args: Args, learner: Learner, minibatch_size: int) -> Batch:
    network, rows = learner.network, learner.rollout.decisions(packed=True)
    obs, mask, actions, logprobs, memory = network.place(  # On the device where the network reads them.
        (rows.obs, rows.mask, rows.actions), (rows.logprobs, rows.memory)
    )
    # The critic runs here, in large batches, rather than at every step of the rollout.
    values = network.values_in_parts(obs, memory, minibatch_size)
    rewards = training_rewards(args, rows, learner.arena.game.win_reward or 0)
    chains = (download([values])[0], rewards, rows.ticks, rows.next_row)
    advantages = compute_advantages(*chains, args.gamma, args.gae_lambda)
    batch = Batch(
        obs=obs,
        mask=mask,
        actions=actions,
        logprobs=logprobs,
        values=values,
        advantages=network.tensor(advantages),
        memory=memory,
    )
    if args.average_coef:
        batch = batch._replace(average_logprobs=logprobs_under(learner.extras["averaged"], batch, minibatch_size))
    # Only the rows whose outcome is known are trained on.
    used, positions = learner.rollout.chunks(args.chunk_length if args.recurrent else 1)
    batch = Batch(*take_rows(batch, used))._replace(positions=torch.from_numpy(positions))
    return batch


def ppo_loss(
    args: Args, network: Network, batch: Batch, moments: Tensor | None = None
) -> tuple[Tensor, dict[str, Tensor]]:
    """Under torchrun a minibatch is spread over the ranks, and `moments` describe all of its advantages."""
    inputs = network.recall(batch.obs, batch.memory, batch.positions)[0] if args.recurrent else batch.obs
    logprobs, entropies, values = network.evaluate(inputs, batch.mask, batch.actions)
    log_ratio = logprobs - batch.logprobs
    ratio = log_ratio.exp()
    mean, std = (batch.advantages.mean(), batch.advantages.std(correction=0)) if moments is None else moments
    advantages = (batch.advantages - mean) / (std + 1e-8)
    clipped_ratio = ratio.clamp(1 - args.clip_coef, 1 + args.clip_coef)

    policy_loss = -torch.min(ratio * advantages, clipped_ratio * advantages).mean()
    value_loss = 0.5 * F.mse_loss(values, batch.values + batch.advantages)
    entropy = entropies.mean()
    loss = policy_loss - args.ent_coef * entropy + args.vf_coef * value_loss
    terms = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
    if args.average_coef:
        terms["average_kl"] = sampled_kl(logprobs, batch.average_logprobs, ratio)
        loss = loss + args.average_coef * terms["average_kl"]
    if args.barrier_coef:  # Unlike the entropy's, its gradient does not vanish along with an action's probability.
        legal_logprobs = network.action_log_probs(inputs, batch.mask) * batch.mask
        terms["barrier"] = -(legal_logprobs.sum(1) / batch.mask.sum(1).clamp(min=1)).mean()
        loss = loss + args.barrier_coef * terms["barrier"]

    with torch.no_grad():
        return loss, {name: term.detach() for name, term in terms.items()} | {
            "old_approx_kl": -log_ratio.mean(),
            "approx_kl": (ratio - 1 - log_ratio).mean(),
            "clipfrac": (ratio != clipped_ratio).float().mean(),
        }


@compiled_while_unedited  # Edit this and `ppo_loss` freely: compiled code stands in only for this very text.
def find_gradients(
    args: Args, learner: Learner, batch: Batch, rows: np.ndarray, moments: Tensor | None
) -> tuple[list[str], Tensor]:
    """Of one minibatch. Returns the names of its losses, and their values."""
    minibatch = Batch(*take_rows(batch, rows))
    loss, stats = ppo_loss(args, learner.network, minibatch, moments)
    learner.optimizer.zero_grad()
    loss.backward()
    return list(stats), torch.stack(list(stats.values()))  # Reading them here would make a GPU wait.


def update(args: Args, run: Run, learner: Learner, batch: Batch, minibatch_size: int) -> dict[str, float]:
    """Returns the losses, averaged over the last pass."""
    parameters = list(learner.network.parameters())
    learner.network.train()
    for _ in range(args.update_epochs):
        if isinstance(learner.optimizer, Soap):
            learner.optimizer.find_axes(min_steps=32)
        seen = []
        minibatches = shuffle_chunks(batch.positions.numpy(), max(1, len(batch.obs) // minibatch_size), learner.rng)
        for rows, moments in zip(minibatches, ranks.joined_moments(batch.advantages, minibatches), strict=True):
            run.stop_if_asked()
            names, values = find_gradients(args, learner, batch, rows, moments)
            ranks.average_gradients(parameters)
            clip_gradients(parameters, args.max_grad_norm)
            learner.optimizer.step()
            seen.append(values)
        losses = dict(zip(names, ranks.average(torch.stack(seen).mean(0)).tolist(), strict=True))
        if args.target_kl is not None and losses["approx_kl"] > args.target_kl:
            break
    learner.network.eval()
    returns = batch.values + batch.advantages
    losses["explained_variance"] = 1 - float(batch.advantages.var(correction=0) / (returns.var(correction=0) + 1e-8))
    return {f"losses/{name}": value for name, value in losses.items()}


def keep_average(args: Args, learner: Learner) -> None:
    if args.average_coef or args.play_average:
        learner.extras.update(averaged=deepcopy(learner.network).requires_grad_(False), averaged_at=0)
        learner.model = learner.extras["averaged"] if args.play_average else learner.network


@torch.no_grad()
def move_average(average: Network, network: Network, windows_passed: float) -> None:
    for mean, weight in zip(average.parameters(), network.parameters(), strict=True):
        mean.lerp_(weight, 1 - exp(-windows_passed))
    for own, statistic in zip(average.buffers(), network.buffers(), strict=True):
        own.copy_(statistic)


def scheduled(args: Args, progress: float) -> Args:
    """The settings at this share of the run."""
    now = replace(args)
    if args.anneal_lr:
        now.learning_rate *= 1 - progress
    if args.anneal_entropy:
        now.ent_coef *= 1 - progress
    if args.shaping_ends:
        now.shaping *= 1 - (1 - args.shaping_floor) * min(1, progress / args.shaping_ends)
    return now


def train_once(args: Args, run: Run, learner: Learner) -> None:
    args = scheduled(args, run.progress)
    learner.optimizer.param_groups[0]["lr"] = args.learning_rate
    minibatch_size = (args.num_bot_envs + args.num_selfplay_envs) * args.num_steps // args.num_minibatches
    collect_rollout(args, run, learner)
    batch = make_batch(args, learner, minibatch_size)
    run.finish_update(learner, update(args, run, learner, batch, minibatch_size))
    if args.average_coef or args.play_average:
        since, learner.extras["averaged_at"] = learner.extras["averaged_at"], run.league.global_step
        passed = (run.league.global_step - since) / run.league.expected_steps
        move_average(learner.extras["averaged"], learner.network, passed / args.average_window)


# The run


def check_args(args: Args) -> None:
    args.check()
    check_ppo_args(args)
    check_range(args, "latest_fraction retest_fraction gate_win_rate", 0, 1)
    check_range(args, "snapshot_steps gate_min_games", 1)
    require(
        args.snapshot_rule != "gate" or (args.num_selfplay_envs and args.latest_fraction < 1),
        "The gate opens on games against the pool. Set --num-selfplay-envs above 0 and --latest-fraction below 1.",
    )


def model_is_due(args: Args, run: Run) -> bool:
    """Models are evenly spaced over the run."""
    return int(run.progress * args.num_models) > int(run.progress_at_last_model * args.num_models)


def main(args: Args) -> Run:
    check_args(args)
    league = League(args, Agent)
    batch_size = (args.num_bot_envs + args.num_selfplay_envs) * args.num_steps
    optimizer = partial(make_optimizer, kind=args.optimizer)
    learner = league.add_learner(MAIN, MAIN, optimizer, args.num_bot_envs, args.num_selfplay_envs // 2, batch_size)
    keep_average(args, learner)
    if not args.resume:
        league.snapshot(learner)  # Matchmaking needs someone in the pool from the first game.

    with Run(league, save_on_exit=[learner]) as run:
        while run.continues():
            train_once(args, run, learner)
            if snapshot_is_due(args, league, learner):
                league.snapshot(learner)
            if model_is_due(args, run):
                run.save_models([learner])
    return run


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
