"""Holds a league's learners, pool and payoffs together for a script. The league's rules are in the scripts."""

import copy
import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cleanleague.networks import Network, Soap, take_rows
from cleanleague.play.arena import Arena
from cleanleague.play.failures import Failures
from cleanleague.play.roster import Roster
from cleanleague.play.workers import GameWorkers
from cleanleague.rating.payoff import PairRecord, Payoff
from cleanleague.storage.checkpoints import MAIN as MAIN
from cleanleague.storage.checkpoints import Checkpoint, copy_weights, trained_reward_scale, warn_of_other_conditions
from cleanleague.training import hardware, ranks
from cleanleague.training.args import RunArgs
from cleanleague.training.blueprint import Blueprint
from cleanleague.training.findings import Finding, score_against
from cleanleague.training.learner import Learner as Learner
from cleanleague.training.map_scores import MapScores
from cleanleague.training.normalising import keeping_statistics
from cleanleague.training.pool import Pool, least_needed
from cleanleague.training.rollout import Rollout, require_room
from cleanleague.training.streams import RandomStreams, weighted_index
from cleanleague.util.cpu import tune_process, usable_cores
from cleanleague.util.errors import printable, require
from cleanleague.util.limits import MAX_ENVS

TARGET = "_target"  # It follows an exploiter's name.


class League:
    """Lives in memory. `write_files` and `remove_old_files` bring a run folder in line with it."""

    def __init__(self, args: RunArgs, agent_class: type[torch.nn.Module] | None = None) -> None:
        """`agent_class` is the script's `Agent`."""
        self.args = args
        args.take_from_pretrained()  # A program may have left out `check`.
        tune_process(args.num_threads)
        self.game = args.training_game()
        ranks.join()
        hardware.check_ranks(args, agent_class)
        self._streams = RandomStreams(args.seed)
        self.rng = self._streams.matchmaking
        self.shared_rng = self.rng  # For league decisions, which every rank must make alike.
        self._blueprint = Blueprint(args, self.game, agent_class)
        self.spares_gpu = hardware.spares_gpu(args, self._blueprint)
        self.device = hardware.choose_device(False if self.spares_gpu else args.cuda)
        self.roster = Roster(self.game, self._streams.actions, self.device, args.inference_batch_size)
        self._pool = pool = Pool(self.roster)
        self.snapshots, self.fixed_opponents, self.unwritten = pool.snapshots, pool.fixed_opponents, pool.unwritten
        self.failures = Failures()
        cores = max(1, usable_cores() // ranks.count_here())
        self.num_workers = self.game.training_workers(cores) if args.num_workers is None else args.num_workers
        limits = (args.inference_batch_size, args.worker_timeout)
        self._workers = GameWorkers(self.game, self.num_workers, args.lock_step, *limits)
        self.payoff = Payoff.of(self.game, args.rank_by == "score", args.prior_games, pooled=ranks.count() > 1)
        self.findings: list[Finding] = []
        self._aimed_at: dict[str, str] = {}
        self.learners: list[Learner] = []
        self.global_step = 0
        self.expected_steps = float(args.total_timesteps or math.inf)  # At the run's end. `Run` keeps it up to date.
        self._bot_games: Counter[tuple[str, int]] = Counter()
        for number, path in enumerate(() if args.resume else args.opponents, start=1):
            checkpoint = self._blueprint.load(path, or_built_in=True)
            warn_of_other_conditions(checkpoint, path, self.game)
            pool.add_fixed(f"fixed{number}_{printable(path.stem)}", checkpoint)
        self.map_scores = MapScores(self.bot_env_opponents(), self.game.map_names)

    def add_learner(
        self,
        name: str,
        role: str,
        make_optimizer: Callable[[Network], torch.optim.Optimizer],
        num_bot_envs: int,
        num_selfplay_games: int,
        batch_size: int,
    ) -> Learner:
        num_games = num_bot_envs + num_selfplay_games
        require(num_games <= MAX_ENVS, f"A learner would have more than {MAX_ENVS:,} games. Lower its share.")
        require_room(self.game, batch_size + sum(learner.rollout.batch_size for learner in self.learners))
        network = self._blueprint.new_network()
        start_weights = ranks.from_first(lambda: copy.deepcopy(network.state_dict()))
        network.load_state_dict(start_weights)
        if self.device.type != "cpu" and not (network.reads_on_host or self.game.roles):
            require_room(self.game, 2 * batch_size, self.device)  # It is held twice while its rows are picked.
        network.to(self.device)
        self.roster.add(name, network, self.args.action_repeat, greedy=False, classic=self.args.classic)
        games = self._workers.make_batch(num_games) if self.num_workers else None
        arena = Arena(self.roster, num_games, games=games, failures=self.failures)
        adapters = [part.game_adapter for part in network.by_role]
        chunk_length = self.args.chunk_length if network.memory_size else 1
        rollout = Rollout(self.game, num_games, batch_size, arena.memory, network.memory_size, adapters, chunk_length)
        rng = self._streams.for_learner(len(self.learners))
        learner = Learner(
            name, role, network, make_optimizer(network), arena, rollout, num_bot_envs, rng, start_weights
        )
        self.learners.append(learner)
        return learner

    def part_the_ranks(self) -> None:
        if ranks.count() > 1:
            self.shared_rng = self._streams.part_the_ranks([each.rng for each in self.learners], self.global_step)

    def names(self, role: str) -> list[str]:
        return [learner.name for learner in self.learners if learner.role == role]

    def snapshots_of(self, *players: str) -> list[str]:
        return [snapshot.name for snapshot in self.snapshots if snapshot.player in players]

    def all_snapshots(self) -> list[str]:
        return [snapshot.name for snapshot in self.snapshots]

    def pool(self) -> list[str]:
        """Every frozen opponent."""
        return self.all_snapshots() + self.fixed_opponents

    def pick(self, names: Sequence[str], weights: np.ndarray | None = None) -> str:
        """`rng.choice`, in a tenth of the time. The weights need not add up to 1."""
        if weights is None:
            return names[int(self.rng.random() * len(names))]
        index = weighted_index(np.asarray(weights, float), self.rng.random())
        if index < 0 or len(weights) != len(names):
            raise ValueError(f"{len(names)} opponents need as many finite weights, from 0 up and not all 0: {weights}")
        return names[int(index)]

    def pick_bot_and_map(self, weights: np.ndarray) -> tuple[str, int]:
        """By weights of the shape of `map_scores.scores`."""
        if (index := weighted_index(np.ravel(weights).astype(float), self.rng.random())) < 0:
            raise ValueError(f"Bots and maps need finite weights, from 0 up and not all 0: {weights}")
        opponent, number = divmod(int(index), weights.shape[1])
        return self.map_scores.opponents[opponent], number

    def bot_env_opponents(self) -> Sequence[str]:
        return [*map(self.game.bot_key, self.args.bots), *self.fixed_opponents] or self.game.training_bots

    def bot_env_opponent(self, learner: Learner, game: int) -> str:
        """Opponents are assigned to the bot envs in turn. Where that does not come out even, the envs rotate."""
        opponents = self.bot_env_opponents()
        turn = self._bot_games[learner.name, game] * ranks.count() + ranks.rank()
        self._bot_games[learner.name, game] += 1
        return opponents[(game + turn * learner.num_bot_envs) % len(opponents)]

    def publish_weights(self) -> None:
        """Have every learner play with its latest weights."""
        for learner in self.learners:
            self.roster.refresh(learner.name)
            if isinstance(learner.optimizer, Soap) and self.device.type != "cpu":
                learner.optimizer.find_axes()  # Between updates, a GPU has no queue of work that it would hold up.

    def checkpoint(self, learner: Learner, network: Network | None = None) -> Checkpoint:
        """Of the learner's `model`, unless another network of the same kind is given."""
        learner.require_finite()
        about = (learner.name, learner.role, self.global_step, learner.sample_rows)
        return self._blueprint.checkpoint(network or learner.model, *about)

    def try_saving(self, learner: Learner) -> None:
        """After its first update, so that a network which cannot be saved stops the run at its start."""
        if not learner.sample_rows:
            obs, mask, actions, _, memory = learner.tensors()
            learner.sample_rows = take_rows([obs, mask, actions, memory], learner.rollout.batch_rows()[:64])
            self.checkpoint(learner, learner.network)

    def snapshot(self, learner: Learner) -> None:
        """Add a frozen copy of the learner to the pool."""
        learner.steps_since_snapshot = 0
        if (name := f"{learner.name}_{self.global_step}") not in self.roster.members:
            self._pool.add_snapshot(name, self.checkpoint(learner, learner.network))
            self._prune()

    def add_finding(self, exploiter: Learner, score: float, is_hole: bool) -> None:
        """For the snapshot that is taken of it at this step."""
        snapshot, main = f"{exploiter.name}_{self.global_step}", self._aimed_at.get(exploiter.name, MAIN)
        self.findings.append(Finding(snapshot, exploiter.name, score, is_hole, main=main))

    def retest_holes(self, hole_score: float, closed_too: bool = False) -> None:
        """A hole is open while its snapshot scores above `hole_score` against the model of its main agent."""
        for hole in self.findings:
            if hole.is_hole and hole.snapshot in self.all_snapshots() and (closed_too or hole.closed_at is None):
                main = self.checkpoint(next(each for each in self.learners if each.name == hole.main))
                weights = copy_weights(self.roster.members[hole.snapshot].network)
                players = main, replace(main, weights=weights, greedy=False, fingerprint=[])
                test = partial(score_against, self.game, *players, self.args.rank_by == "score", self.global_step)
                hole.main_score = score = ranks.from_first(test)  # A game may have dice of its own.
                hole.closed_at = None if 1 - score > hole_score else hole.closed_at or self.global_step

    def aim(self, exploiter: Learner, at: Learner) -> None:
        """Freeze that learner's `model` as the exploiter's `target`, which plays as its checkpoint would.

        The exploiter starts again from the same weights.
        """
        exploiter.target, exploiter.steps_since_snapshot = exploiter.name + TARGET, 0
        exploiter.start_weights, self._aimed_at[exploiter.name] = copy.deepcopy(at.model.state_dict()), at.name
        self.reset(exploiter)
        self.roster.keep_only(self.roster.members.keys() - {exploiter.target})
        self.roster.add_checkpoint(exploiter.target, self.checkpoint(at))

    def reset(self, learner: Learner, source: str | None = None) -> None:
        """To the weights of the learner or snapshot `source`, or else back to its starting weights.

        Unfinished games go too, or they would be booked to the new player.
        """
        weights = self.roster.members[source].network.state_dict() if source else learner.start_weights
        for network in (learner.network, learner.model):
            network.load_state_dict(keeping_statistics(weights, learner.network))
        learner.optimizer.state.clear()
        learner.arena.matches.clear()
        learner.rollout.clear()
        learner.resets += 1
        self.payoff.forget(learner.name)

    def write_files(self, folder: Path) -> None:
        self._pool.write_files(folder)

    def remove_old_files(self, folder: Path) -> None:
        self._release_pruned()
        self._pool.remove_old_files(folder, [learner.name for learner in self.learners])

    def _listed(self) -> set[str]:
        learners = (learner.name + ending for learner in self.learners for ending in ("", TARGET))
        return {*self.pool(), *self.game.bots, *self.args.bots, *learners}

    def state(self) -> dict[str, Any]:
        listed = self._listed()
        return {
            "global_step": self.global_step,
            "reward_scale": self._blueprint.reward_scale,
            "learners": {learner.name: learner.state() for learner in self.learners},
            **self._pool.state(),
            "findings": [list(astuple(each)) for each in self.findings],
            "dropped_games": self.failures.dropped,
            "payoff": {
                learner: {name: list(record) for name, record in row.items() if name in listed}
                for learner, row in self.payoff.rows.items()
                if row
            },
            "map_scores": self.map_scores.state(),
            "rngs": self._streams.state(),
        }

    def restore(self, state: dict[str, Any], folder: Path) -> None:
        names = [learner.name for learner in self.learners]
        require(
            names == list(state["learners"]),
            f"{folder} holds the learners {', '.join(state['learners'])}, but this script made {', '.join(names)}. "
            "Resume it with the script that started it.",
        )
        self.global_step = operator.index(state["global_step"])
        self.failures.dropped = state.get("dropped_games", 0)
        self.findings[:] = [Finding(*each) for each in state.get("findings", ())]
        scale = float(state.get("reward_scale") or ranks.from_first(lambda: trained_reward_scale(folder)))
        for learner in self.learners:
            learner.restore(state["learners"][learner.name], (scale, self._blueprint.reward_scale))
        self._pool.restore(state, folder, self._blueprint.load)
        for player, row in state["payoff"].items():
            self.payoff.rows[player] = {name: PairRecord(*record) for name, record in row.items()}
        self.map_scores = MapScores(self.bot_env_opponents(), self.game.map_names)
        self.map_scores.restore(state.get("map_scores", {}))
        self._streams.restore(state["rngs"], self.global_step)
        self._prune()

    def _prune(self) -> None:
        while len(self.snapshots) > self.args.max_pool_size:
            names, holes = self.all_snapshots(), [each.snapshot for each in self.findings if each.verdict == "open"]
            scores = self.payoff.scores(MAIN, names) - np.isin(names, holes)  # An open hole has to be tested again.
            self.snapshots.remove(least_needed(self.snapshots, scores))
        self._release_pruned()

    def _release_pruned(self) -> None:
        """A pruned snapshot gets no new games, and is let go when its last one has ended."""
        needed = self._listed()
        for learner in self.learners:
            needed.update(*(match.players for match in learner.arena.matches.values()))
        self.roster.keep_only(needed)
        self.payoff.keep_only(needed)
        for learner in self.learners:
            learner.games_started = Counter({name: n for name, n in learner.games_started.items() if name in needed})
