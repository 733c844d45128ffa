"""Train a league with PPO: main agents, and exploiters that hunt for their weaknesses (AlphaStar's roles)."""

from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from math import ceil, exp, prod, sqrt
from pathlib import Path
from typing import Literal, NamedTuple

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cleanleague.cli import run_script
from cleanleague.cli.trainer import parse_args
from cleanleague.networks import TRUNKS, CellLogits, FusedSequential, Memory, Network, SeatStates, Soap, take_rows
from cleanleague.training import ranks
from cleanleague.training.args import Count, Part, Positive, PPOArgs, Share, Weight, Whole
from cleanleague.training.health import warn_of_long_phases
from cleanleague.training.league import MAIN, League, Learner
from cleanleague.training.rollout import ENDED, UNKNOWN, Decisions, shuffle_chunks
from cleanleague.training.run import Run
from cleanleague.util.errors import require
from cleanleague.util.limits import MAX_LEARNERS

MAIN_EXPLOITER, LEAGUE_EXPLOITER = "exploiter", "league"  # With MAIN, the roles. Learners are named after them.


@dataclass
class Args(PPOArgs):
    """These defaults are SlimeVolley's. A preset below beats a default, and a flag beats a preset."""

    exp_name: str = Path(__file__).stem
    """the name of this experiment"""
    env_id: str = "slimevolley"
    seed: int = 1
    total_timesteps: int | None = 100_000_000
    num_bot_envs: int = 0
    num_selfplay_envs: int = 96

    num_steps: Count = 128
    """an update uses (bot envs + self-play envs) x this many decisions"""
    num_minibatches: Count = 4
    """minibatches in each pass over those decisions"""
    update_epochs: Count = 1
    """passes over those decisions"""
    optimizer: Literal["adam", "soap"] = "soap"
    """soap gets much more out of noisy gradients, but is slow for layers that are hundreds wide"""
    learning_rate: Positive = 0.012
    """the learning rate at the start; soap moves the policy less than adam does at one rate"""
    anneal_lr: bool = True
    """lower the learning rate to 0 over the run"""
    weight_decay: Weight = 0.0
    """each step shrinks the weights by this times the learning rate, as in AdamW"""
    gamma: Share = 0.99
    """the discount for each game tick"""
    gae_lambda: Share = 0.9
    """lambda of generalised advantage estimation, for each decision"""
    clip_coef: Positive = 0.2
    """how far an action's probability ratio may stray from 1 before it is clipped"""
    ent_coef: Weight = 0.003
    """the weight of the entropy bonus"""
    anneal_entropy: bool = True
    """lower that weight to 0 over the run"""
    reward_scale: Positive = 20.0
    """multiplies rewards in training; values far below 1 drown in the noise of the critic's updates"""
    penalty_weight: Weight = 1.0
    """also multiplies negative rewards; below 1 it favours bold play, but in self-play both seats gain by trading"""
    shaping: Share = 1.0
    """the weight of the game's own reward; the rest goes to plain win and loss"""
    shaping_ends: Part | None = None
    """fade that weight out by this share of the run"""
    shaping_floor: Share = 0.0
    """the share of that weight that never fades; on wins alone, an agent may narrow to one trick"""
    vf_coef: Weight = 0.5
    """the weight of the value loss"""
    max_grad_norm: Positive = 0.5
    """gradients are scaled down to this norm"""

    average_coef: Weight = 0.0
    """the weight of a KL pull toward a moving average of the weights, which stops self-play from going in circles"""
    average_window: Part = 0.02
    """the share of the run over which that average fades"""
    play_average: bool = False
    """save that average as the model, in place of the latest weights"""
    barrier_coef: Weight = 0.0
    """the weight of a log barrier, which keeps every legal action in play, so that rare states are still learnt"""
    opening_moves: Whole = 0
    """games against itself start with up to this many random moves"""
    hard_fraction: Share = 0.0
    """the share of steps that goes to the bots and maps where the learner loses; with 0, the bots take turns"""

    num_main_agents: Count = 1
    """learners that must beat everyone: main, main2, ..."""
    num_main_exploiters: Whole = 1
    """learners that must beat a frozen copy of a main agent: exploiter1, ..."""
    num_league_exploiters: Whole = 1
    """learners that must beat the whole pool: league1, ..."""
    main_share: tuple[Positive, ...] = (1.0,)
    """scales a main agent's envs and steps; give one value for all of them, or one each"""
    main_exploiter_share: tuple[Positive, ...] = (0.25,)
    """the same for main exploiters"""
    league_exploiter_share: tuple[Positive, ...] = (0.25,)
    """the same for league exploiters"""
    pfsp_fraction: Share = 0.5
    """the share of a main agent's self-play games against the pool"""
    verification_fraction: Share = 0.15
    """the share against its exploiters and forgotten selves; the rest are against live main agents"""
    retest_fraction: Share = 0.05
    """the share of draws that ignore the scores; without it, a score that rules an opponent out is never updated"""
    phase_steps: Count | None = None
    """a learner is frozen after this many of its own steps if winning, else twice as many (None: 2% of run x share)"""
    snapshot_score: Share = 0.7
    """winning means a score above this against every one of its targets; a draw is half a win"""
    league_reset_probability: Share = 0.25
    """how often a league exploiter starts a phase from new weights; main exploiters always do"""
    exploiter_start: Share = 0.2
    """exploiters wait for this share of the run, so that there is something to exploit"""
    idle_effort: Share = 0.1
    """an exploiter rests so that it trains in this share of the rounds, or up to four times that if it finds holes"""


# A game takes the rows of all the families that it belongs to, from the top down. A run prints what that changed.
PRESETS = Args.presets = {
    "all but slimevolley": {"optimizer": "adam", "learning_rate": 4e-3, "reward_scale": 1.0, "anneal_entropy": False}
    | {"num_minibatches": 8, "action_repeat": 1},
    # SlimeVolley from --pretrain with no bot envs would drift into tricks that beat only its own kind.
    "fine-tuning": {"average_coef": 0.25, "average_window": 0.1, "play_average": True}
    | {"learning_rate": 4e-3, "num_minibatches": 8},
    "tictactoe": {"num_selfplay_envs": 512, "num_steps": 16, "num_minibatches": 16, "update_epochs": 2}
    | {"gae_lambda": 0.8, "ent_coef": 0.3, "total_timesteps": 20_000_000},
    "connect4": {"agent": "columns", "hidden_sizes": (64, 64, 64), "num_selfplay_envs": 1024, "num_steps": 16}
    | {"optimizer": "soap", "learning_rate": 5e-3, "gamma": 1.0, "gae_lambda": 0.8, "total_timesteps": 40_000_000}
    | {"ent_coef": 0.1, "anneal_entropy": True, "opening_moves": 30, "max_pool_size": 10}
    | {"pfsp_fraction": 0.08, "verification_fraction": 0.02},
    # Where the best play may be a mix, plain self-play circles round it. OpenSpiel's games and your own start here.
    "mixed play": {"ent_coef": 0.08, "anneal_entropy": True, "barrier_coef": 0.01, "greedy": False, "gae_lambda": 0.95}
    | {"average_coef": 0.3, "average_window": 0.04, "play_average": True, "num_minibatches": 4}
    | {"pfsp_fraction": 0.08, "verification_fraction": 0.02},
    "large board": {"agent": "cnn"},
    "nothing hidden": {"hidden_sizes": (128, 128), "num_selfplay_envs": 512, "num_steps": 8, "num_minibatches": 16}
    | {"optimizer": "soap", "gamma": 1.0, "gae_lambda": 0.5, "ent_coef": 0.15, "anneal_entropy": True}
    | {"learning_rate": 2e-3, "opening_moves": 40, "total_timesteps": 6_000_000, "max_pool_size": 10}
    | {"pfsp_fraction": 0.04, "verification_fraction": 0.01},
    # Only for that network. A weighty value loss keeps the policy's noisy gradient from wearing down the trunk.
    "board": {"agent": "resnet", "hidden_sizes": (64,) * 4, "learning_rate": 8e-3, "weight_decay": 0.1}
    | {"vf_coef": 15.0},
    "openspiel": {"hidden_sizes": (128, 128), "num_selfplay_envs": 256, "num_steps": 16, "update_epochs": 2}
    | {"learning_rate": 1e-3, "gamma": 1.0, "total_timesteps": 5_000_000},
    # Small games with hidden cards. Their odds are only as exact as the gradients, so batches are large.
    "poker": {"hidden_sizes": (64, 64), "num_selfplay_envs": 4096, "num_deals": 64, "total_timesteps": 200_000_000}
    | {"optimizer": "soap", "learning_rate": 1e-2, "update_epochs": 1, "gae_lambda": 1.0}
    | {"pfsp_fraction": 0.015, "verification_fraction": 0.005},
    # Steps are counted by seat, so a game with more than two seats scales the counts up.
    "own game": {"num_selfplay_envs": 64, "num_steps": 32, "update_epochs": 3, "learning_rate": 2e-3}
    | {"total_timesteps": 2_000_000},
    "free-for-all": {"ent_coef": 0.02, "average_coef": 0.1, "barrier_coef": 0.003},
    "continuous": {"barrier_coef": 0.0},
    "showdown": {"hidden_sizes": (128, 64), "num_bot_envs": 16, "num_selfplay_envs": 32, "num_steps": 24, "gamma": 0.97}
    | {"num_minibatches": 4, "update_epochs": 4, "learning_rate": 1e-3, "gae_lambda": 0.6, "ent_coef": 0.01}
    | {"total_timesteps": 1_000_000, "num_models": 10},
    # microRTS gives an order to each unit, so it needs a network of its own, and does not use the `Agent` below.
    "microrts": {"agent": "gridnet-general", "hidden_sizes": (256, 128), "num_bot_envs": 48, "num_selfplay_envs": 80}
    | {"optimizer": "soap", "learning_rate": 2e-3, "update_epochs": 2, "gamma": 0.999, "gae_lambda": 0.96}
    | {"ent_coef": 0.002, "anneal_entropy": True, "greedy": False, "hard_fraction": 0.7, "max_pool_size": 25}
    | {"reward_weight": (10.0, 0.0, 0.0, 0.0, 0.1, 0.0, 0.5), "shaping_ends": 0.5, "shaping_floor": 0.5},
    # For its other networks, whose layers are too wide for SOAP.
    "microrts by cells": {"hidden_sizes": (128, 128), "num_bot_envs": 24, "num_selfplay_envs": 24, "num_minibatches": 6}
    | {"optimizer": "adam", "learning_rate": 2.5e-3, "gamma": 0.997, "gae_lambda": 0.9, "anneal_entropy": False}
    | {"ent_coef": 0.005, "reward_weight": (10.0, 1.0, 1.0, 0.2, 1.0, 4.0), "shaping_floor": 0.1},
}


# Matchmaking. A score is the learner's against one opponent: (wins + draws / 2) / games, or with
# --rank-by score, its share of all the points that changed hands.


def squared(scores: np.ndarray) -> np.ndarray:
    """Favours whoever the learner cannot yet beat."""
    return (1 - scores) ** 2


def capped(scores: np.ndarray) -> np.ndarray:
    """Treats all unbeaten opponents alike."""
    return np.minimum(0.5, 1 - scores)


Weighting = Callable[[np.ndarray], np.ndarray]


def pfsp(scores: np.ndarray, weighting: Weighting) -> np.ndarray:
    """Opponent probabilities for prioritised fictitious self-play."""
    weights = weighting(scores)
    total = weights.sum()  # When every weight is 0, nothing tells the opponents apart.
    return weights / total if total > 1e-10 else np.full(len(scores), 1 / len(scores))


def draw(args: Args, league: League, learner: Learner, opponents: list[str], weighting: Weighting) -> str:
    if league.rng.random() < args.retest_fraction:
        return league.pick(opponents)
    return league.pick(opponents, pfsp(league.payoff.scores(learner.name, opponents), weighting))


def live_main_agent(league: League) -> str:
    return league.pick(league.names(MAIN))


def forgotten_selves(args: Args, league: League, learner: Learner) -> list[str]:
    """The newest snapshots, over which the score only falls, are set aside: they are hard because they are recent."""
    past_selves = league.snapshots_of(learner.name)
    scores = league.payoff.scores(learner.name, past_selves).tolist()
    last_rise = max((index for index in range(1, len(scores)) if scores[index] > scores[index - 1]), default=0)
    return [name for name, score in zip(past_selves[:last_rise], scores, strict=False) if score < args.snapshot_score]


def verification_opponent(args: Args, league: League, learner: Learner) -> str:
    """A main agent checks that no exploiter has found it out, and then that it has forgotten no one."""
    exploits = league.snapshots_of(*league.names(MAIN_EXPLOITER))
    if (league.payoff.scores(learner.name, exploits) < 1 - args.snapshot_score).any():
        return draw(args, league, learner, exploits, squared)
    forgotten = forgotten_selves(args, league, learner)
    return draw(args, league, learner, forgotten, squared) if forgotten else live_main_agent(league)


def choose_opponent(args: Args, league: League, learner: Learner) -> str:
    """Who the learner meets in its next self-play game."""
    if learner.role == LEAGUE_EXPLOITER:
        return draw(args, league, learner, league.pool(), capped)

    if learner.role == MAIN_EXPLOITER:
        return learner.target

    coin = league.rng.random()
    if coin < args.pfsp_fraction:
        return draw(args, league, learner, league.pool(), squared)
    if coin < args.pfsp_fraction + args.verification_fraction:
        return verification_opponent(args, league, learner)
    return live_main_agent(league)


def choose_bot_and_map(args: Args, league: League, learner: Learner) -> tuple[str, int]:
    """Mostly where the learner loses. A self-play game takes only the map."""
    losses = 1.001 - league.map_scores.scores(learner.name)  # As [bot, map], and never all 0.
    steps = args.hard_fraction * losses / losses.sum() + (1 - args.hard_fraction) / losses.size
    return league.pick_bot_and_map(steps / league.map_scores.ticks())  # Or the largest map would take most steps.


# Snapshots and resets

LEAST_UPDATES, LEAST_GAMES = 4, 50  # In a phase, however short the run. The games are an exploiter's.
ATTACK_UPDATES = 60  # A main exploiter tries for at least this many before it gives up.


def share_of(args: Args, learner: Learner) -> float:
    return learner.rollout.batch_size / ((args.num_bot_envs + args.num_selfplay_envs) * args.num_steps)


def steps_an_update(learner: Learner) -> float:
    return learner.rollout.batch_size * ranks.count() * max(1, learner.steps / (learner.decisions or 1))


def phase_steps(args: Args, league: League, learner: Learner) -> float:
    usual = 0.02 * share_of(args, learner) * league.expected_steps
    return args.phase_steps or max(usual, LEAST_UPDATES * steps_an_update(learner))


def targets(league: League, learner: Learner) -> list[str]:
    return [learner.target] if learner.role == MAIN_EXPLOITER else league.all_snapshots()


def lowest_score(league: League, learner: Learner) -> float:
    return float(league.payoff.scores(learner.name, targets(league, learner)).min())


def snapshot_is_due(args: Args, league: League, learner: Learner) -> bool:
    if learner.role != MAIN and not args.phase_steps:
        games = sum(league.payoff.record(learner.name, name).games for name in targets(league, learner))
        if games < LEAST_GAMES:  # Its score would say nothing.
            return False
    steps, phase = learner.steps_since_snapshot, phase_steps(args, league, learner)
    least = ATTACK_UPDATES * steps_an_update(learner) if learner.target and not args.phase_steps else 0
    return steps >= max(2 * phase, least) or (steps >= phase and lowest_score(league, learner) > args.snapshot_score)


def takes_turn(args: Args, run: Run, learner: Learner) -> bool:
    """An exploiter waits for something to exploit, and rests between phases. An attack runs in one go."""
    if learner.role == MAIN:  # It waits, for up to a tenth of the run, or the hole would be out of date.
        attack_steps = sum(each.steps_since_snapshot for each in run.league.learners if each.target)
        return not 0 < attack_steps < 0.1 * run.league.expected_steps
    if learner.steps_since_snapshot:
        return True
    rounds, own = (each.decisions / each.rollout.batch_size for each in (run.league.learners[0], learner))
    holes = [each.is_hole for each in run.league.findings if each.player == learner.name] or [False]
    effort, since_start = args.idle_effort * (1 + 3 * sum(holes) / len(holes)), run.progress - args.exploiter_start
    return since_start > 0 and own <= effort * rounds * since_start / run.progress


def start_phase(args: Args, league: League, exploiter: Learner) -> None:
    main = league.learners[league.shared_rng.integers(args.num_main_agents)]  # Every rank must decide alike.
    if exploiter.role == MAIN_EXPLOITER:
        league.retest_holes(args.snapshot_score)
        league.aim(exploiter, main)
    elif not exploiter.steps or league.shared_rng.random() < args.league_reset_probability:
        league.reset(exploiter, main.name)


def end_phase(args: Args, league: League, learner: Learner) -> None:
    if learner.role == MAIN_EXPLOITER:
        score = lowest_score(league, learner)
        league.add_finding(learner, score, is_hole=score > args.snapshot_score)
    league.snapshot(learner)


def as_exploiter(args: Args) -> Args:
    """league_eval.py attacks in the same way. A new run's rate and entropy bonus would undo a warm start."""
    args = replace(args, learning_rate=min(args.learning_rate, 1e-3), ent_coef=min(args.ent_coef, 0.003))
    return replace(args, anneal_lr=False, anneal_entropy=False, average_coef=0, play_average=False, barrier_coef=0)


# The PPO core, from here to `train_once`, is the same in both trainers, but for what is marked "League only".

Sizes = tuple[int, ...]


class Agent(nn.Module):
    """CleanRL's MLP. On a board or with a memory, a shared trunk takes the hidden layers, and each head keeps one."""

    def __init__(
        self, shape: Sizes, num_logits: int, hidden_sizes: Sizes, trunk: str = "mlp", recurrent: bool = False
    ) -> None:
        super().__init__()
        self.trunk: nn.Module = nn.Flatten()
        widths = [prod(shape), *hidden_sizes]
        if trunk != "mlp" or recurrent:
            self.trunk, widths = TRUNKS[trunk](shape, hidden_sizes), [widths[-1] * (1 + recurrent), widths[-1]]
        self.memory = Memory(widths[-1], widths[-1]) if recurrent else None
        self.actor, self.critic = FusedSequential(), FusedSequential()  # An nn.Sequential that is fast for tanh layers.
        for stack, num_outputs in ((self.actor, 1 if trunk == "columns" else num_logits), (self.critic, 1)):
            for inputs, outputs in pairwise(widths):
                stack.extend([nn.Linear(inputs, outputs), nn.Tanh()])
            stack.append(nn.Linear(widths[-1], num_outputs))
        self.by_cell = CellLogits(shape, self.trunk.channels, num_logits) if trunk == "resnet" else None
        gains = {self.actor[-1]: 0.01, self.by_cell: 0.01, self.critic[-1]: 1.0}  # The policy starts nearly uniform.
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                nn.init.orthogonal_(layer.weight, gains.get(layer, sqrt(2)))
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def forward(self, obs: Tensor, states: SeatStates | None = None) -> tuple[Tensor, ...]:
        """Logits as [sample, action], and values. The game's input scaling comes before this, and its mask after."""
        features = self.memory(self.trunk(obs), states) if self.memory else self.trunk(obs)
        if self.by_cell:  # The trunk `resnet` gives a summary of the board, and the features of each cell.
            return self.actor(features[0]) + self.by_cell(features[1]), self.critic(features[0]).flatten()
        # Behind the trunk `columns`, the heads give a logit and a value for each column.
        return self.actor(features).flatten(1), self.critic(features).flatten(1).mean(1)


class Batch(NamedTuple):
    obs: Tensor
    mask: Tensor
    actions: Tensor
    logprobs: Tensor
    values: Tensor
    advantages: Tensor
    memory: Tensor  # With --recurrent, the state before each decision.
    positions: Tensor  # And each row's place in its chunk of one seat's decisions.
    average_logprobs: Tensor = torch.empty(0)  # Of the same actions, under the averaged weights.


def make_optimizer(args: Args, network: Network) -> torch.optim.Optimizer:
    if args.optimizer == "soap":
        return Soap(network.parameters(), args.learning_rate, weight_decay=args.weight_decay)
    decay = {"weight_decay": args.weight_decay, "decoupled_weight_decay": True}
    return torch.optim.Adam(network.parameters(), args.learning_rate, eps=1e-5, fused=True, **decay)  # type: ignore[arg-type]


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
            discount = gamma ** ticks[row]
            delta = rewards[row] + discount * values[following] - values[row]
            advantages[row] = delta + discount * gae_lambda * advantages[following]
    return advantages


@torch.no_grad()
def logprobs_under(other: Network, batch: Batch, minibatch_size: int) -> Tensor:
    """Another network's log-probabilities of the learner's actions."""
    parts = (column.split(minibatch_size) for column in (batch.obs, batch.memory, batch.mask, batch.actions))
    return torch.cat(
        [other.evaluate(other.recall(obs, memory)[0], *rest)[0] for obs, memory, *rest in zip(*parts, strict=True)]
    )


@torch.no_grad()
def make_batch(args: Args, learner: Learner, minibatch_size: int) -> Batch:
    network, rows = learner.network, learner.rollout.decisions(packed=True)
    obs, mask, actions, logprobs, memory = learner.tensors()
    values = network.values_in_parts(obs, memory, minibatch_size)  # The critic runs here, and not during the rollout.
    rewards = training_rewards(args, rows, learner.arena.game.win_reward or 0)
    chains = (values.cpu().numpy(), rewards, rows.ticks, rows.next_row)
    batch = Batch(
        obs=obs,
        mask=mask,
        actions=actions,
        logprobs=logprobs,
        values=values,
        advantages=network.tensor(compute_advantages(*chains, args.gamma, args.gae_lambda)),
        memory=memory,
        positions=learner.rollout.positions,
    )
    batch = Batch(*take_rows(batch, learner.rollout.batch_rows()))  # The later rows wait for the next update.
    if args.average_coef:
        batch = batch._replace(average_logprobs=logprobs_under(learner.extras["averaged"], batch, minibatch_size))
    return batch


def ppo_loss(args: Args, network: Network, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
    inputs, _ = network.recall(batch.obs, batch.memory, batch.positions)  # Without --recurrent, the observations.
    policy, values, *_ = network.policy_and_value(inputs, batch.mask)
    logprobs = policy.log_prob(batch.actions)
    log_ratio = logprobs - batch.logprobs
    ratio = log_ratio.exp()
    mean, std = ranks.mean_and_std(batch.advantages)
    advantages = (batch.advantages - mean) / (std + 1e-8)
    clipped_ratio = ratio.clamp(1 - args.clip_coef, 1 + args.clip_coef)

    policy_loss = -torch.min(ratio * advantages, clipped_ratio * advantages).mean()
    value_loss = 0.5 * F.mse_loss(values, batch.values + batch.advantages)
    entropy = policy.entropy().mean()
    loss = policy_loss - args.ent_coef * entropy + args.vf_coef * value_loss
    terms = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
    if args.average_coef:  # KL(learner || average) from the actions taken. The last term averages 0, and cancels noise.
        terms["average_kl"] = (ratio * (logprobs - batch.average_logprobs) - (ratio - 1)).mean()
        loss = loss + args.average_coef * terms["average_kl"]
    if args.barrier_coef:  # Unlike the entropy's, its gradient does not vanish along with an action's probability.
        terms["barrier"] = -((policy.logits * batch.mask).sum(1) / batch.mask.sum(1).clamp(min=1)).mean()
        loss = loss + args.barrier_coef * terms["barrier"]

    with torch.no_grad():
        return loss, {name: term.detach() for name, term in terms.items()} | {
            "old_approx_kl": -log_ratio.mean(),
            "approx_kl": (ratio - 1 - log_ratio).mean(),
            "clipfrac": (ratio != clipped_ratio).float().mean(),
        }


def update(args: Args, run: Run, learner: Learner, batch: Batch, minibatch_size: int) -> dict[str, float]:
    """Returns the losses, averaged over the last pass."""
    parameters = list(learner.network.parameters())
    learner.network.train()
    for _ in range(args.update_epochs):
        seen = []
        for rows in shuffle_chunks(batch.positions, max(1, len(batch.obs) // minibatch_size), learner.rng):
            run.stop_if_asked()
            minibatch = Batch(*take_rows(batch, rows))
            loss, stats = ppo_loss(args, learner.network, minibatch)
            learner.optimizer.zero_grad()
            loss.backward()
            ranks.average_gradients(parameters)
            nn.utils.clip_grad_norm_(parameters, args.max_grad_norm, foreach=True)
            learner.optimizer.step()
            seen.append(torch.stack(list(stats.values())))  # Reading them here would make a GPU wait.
    learner.network.eval()
    losses = dict(zip(stats, ranks.average(torch.stack(seen).mean(0)).tolist(), strict=True))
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
    first_rate = args.learning_rate
    if learner.role != MAIN:  # League only.
        args = as_exploiter(args)
    args = scheduled(args, run.progress)
    for group in learner.optimizer.param_groups:  # Each is annealed from the rate that it was made with.
        group["lr"] = group.setdefault("initial_lr", group["lr"]) * args.learning_rate / first_rate
    minibatch_size = (args.num_bot_envs + args.num_selfplay_envs) * args.num_steps // args.num_minibatches
    collect_rollout(args, run, learner)
    batch = make_batch(args, learner, minibatch_size)
    run.finish_update(learner, update(args, run, learner, batch, minibatch_size))
    if args.average_coef or args.play_average:
        since, learner.extras["averaged_at"] = learner.extras["averaged_at"], run.league.global_step
        passed = (run.league.global_step - since) / run.league.expected_steps
        move_average(learner.extras["averaged"], learner.network, passed / args.average_window)


# The run


def roles(args: Args) -> list[tuple[str, int, tuple[float, ...]]]:
    return [
        (MAIN, args.num_main_agents, args.main_share),
        (MAIN_EXPLOITER, args.num_main_exploiters, args.main_exploiter_share),
        (LEAGUE_EXPLOITER, args.num_league_exploiters, args.league_exploiter_share),
    ]


def check_args(args: Args) -> None:
    args.check()
    require(
        args.pfsp_fraction + args.verification_fraction <= 1 + 1e-9,
        "--pfsp-fraction and --verification-fraction add up to more than 1. Lower one of them.",
    )
    for _, count, shares in roles(args):
        require(count <= MAX_LEARNERS, f"A role can have at most {MAX_LEARNERS:,} learners. Use fewer.")
        require(len(shares) in (1, count), f"{len(shares)} shares were given for {count} learners. Give 1 or {count}.")


def add_learners(args: Args, league: League) -> None:
    """Each learner has its own games and takes one batch a round, so its batch size sets its share of the steps."""
    num_envs = args.num_bot_envs + args.num_selfplay_envs
    optimizer = partial(make_optimizer, args)
    for role, count, shares in roles(args):
        for number, share in enumerate(shares * count if len(shares) == 1 else shares, start=1):
            name = MAIN if (role, number) == (MAIN, 1) else f"{role}{number}"
            if role == MAIN:
                bot_envs, selfplay_games = ceil(share * args.num_bot_envs), ceil(share * args.num_selfplay_envs / 2)
            else:  # An exploiter never plays itself, so each of its games gives it one seat.
                bot_envs, selfplay_games = 0, ceil(share * num_envs)
            batch_size = ceil(share * num_envs * args.num_steps)
            league.add_learner(name, role, optimizer, bot_envs, selfplay_games, batch_size)


def model_is_due(args: Args, run: Run) -> bool:
    """Models are evenly spaced over the run."""
    return int(run.progress * args.num_models) > int(run.progress_at_last_model * args.num_models)


def main(args: Args) -> Run:
    check_args(args)
    league = League(args, Agent)
    add_learners(args, league)
    main_agents = [learner for learner in league.learners if learner.role == MAIN]
    for learner in main_agents:
        keep_average(args, learner)
        if not args.resume:
            league.snapshot(learner)  # Matchmaking needs someone in the pool from the first game.

    with Run(league, save_on_exit=league.learners) as run:
        while run.continues():
            before = run.progress
            for learner in league.learners:
                if not takes_turn(args, run, learner):
                    continue
                was_resumed = learner.role == MAIN_EXPLOITER and not learner.target  # A target is not saved.
                if learner.role != MAIN and (was_resumed or not learner.steps_since_snapshot):
                    start_phase(args, league, learner)
                train_once(args, run, learner)
                if snapshot_is_due(args, league, learner):
                    end_phase(args, league, learner)
            if before < 0.02 <= run.progress:  # By now the run's length in steps is known, also under --max-minutes.
                warn_of_long_phases(league, partial(phase_steps, args, league), args.exploiter_start)
            if model_is_due(args, run):  # An exploiter means most just before a reset, and the pool has it then.
                run.save_models(main_agents)
        if run.progress == 1:
            league.retest_holes(args.snapshot_score, closed_too=True)
    return run


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
