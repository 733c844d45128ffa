"""A league's records: its learners, its frozen pool and their payoffs. The rules are in the scripts."""

import copy
import operator
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from cleanleague.networks import Network, new_network
from cleanleague.networks.acceleration import compile_update, use_mixed_precision
from cleanleague.play.arena import Arena
from cleanleague.play.failures import Failures
from cleanleague.play.roster import Roster
from cleanleague.play.workers import GameWorkers
from cleanleague.storage.checkpoints import (
    MAIN,
    SUFFIX,
    Checkpoint,
    check_playable,
    copy_weights,
    load_checkpoint,
    warn_of_other_conditions,
)
from cleanleague.training import ranks
from cleanleague.training.args import RunArgs
from cleanleague.training.learner import Learner
from cleanleague.training.payoff import PairRecord, Payoff
from cleanleague.training.pool import Snapshot, least_needed
from cleanleague.training.rollout import Rollout
from cleanleague.util.cpu import usable_cores
from cleanleague.util.errors import printable, require, warn
from cleanleague.util.files import plain_name
from cleanleague.util.limits import MAX_ENVS


def _snapshot_files(folder: Path) -> list[Path]:
    """Any other file in the pool is the user's, and is left alone."""
    return [path for path in (folder / "pool").glob(f"[!.]*_*{SUFFIX}") if path.stem.rpartition("_")[2].isdecimal()]


class League:
    """Lives in memory. `write_files` and `remove_old_files` bring a run folder in line with it."""

    def __init__(self, args: RunArgs) -> None:
        self.args = args
        self.game = args.training_game()
        self.device = ranks.choose_device(args.cuda)
        torch.manual_seed(args.seed)
        # Separate streams, so that a change to matchmaking leaves the other random choices as they were.
        self.rng = np.random.default_rng([args.seed, 0])
        self.shared_rng = self.rng  # For league decisions, which every rank must make alike.
        self._action_rng = np.random.default_rng([args.seed, 1])
        self.roster = Roster(self.game, self._action_rng, self.device, args.inference_batch_size)
        self.failures = Failures()
        cores = max(1, usable_cores() // ranks.count_here())
        self.num_workers = self.game.training_workers(cores) if args.num_workers is None else args.num_workers
        limits = (args.inference_batch_size, args.worker_timeout)
        self._workers = GameWorkers(self.game, self.num_workers, args.lock_step, *limits)
        self.payoff = Payoff(pooled=ranks.count() > 1)
        self.learners: list[Learner] = []
        self.snapshots: list[Snapshot] = []  # Oldest first.
        self.fixed_opponents: list[str] = []
        self.teacher: Network | None = None
        self.global_step = 0
        self.unwritten: dict[Path, Checkpoint] = {}  # By path within the run folder.
        self._bot_games: Counter[tuple[str, int]] = Counter()
        self._model: Checkpoint | None = None  # What every learner is built from, if not from the flags.
        if not args.resume:
            self._read_given_checkpoints()
        elif saved := min(
            _snapshot_files(args.resume), key=lambda path: path.stem.rpartition("_")[0] != MAIN, default=None
        ):
            self._model = self._load(saved)  # Its shape may have come from --pretrain.

    def _load(self, path: Path, or_built_in: bool = False) -> Checkpoint:
        checkpoint = load_checkpoint(path, self.args.agent, or_built_in)
        check_playable(checkpoint, path, self.game)
        return checkpoint

    def _warn_of_other_repeat(self, checkpoint: Checkpoint, path: Path) -> None:
        if checkpoint.action_repeat != self.args.action_repeat:
            warn(f"{path} was trained with --action-repeat {checkpoint.action_repeat}, unlike this run.")

    def _read_given_checkpoints(self) -> None:
        args = self.args
        if args.pretrain:
            start = self._model = load_checkpoint(args.pretrain, args.agent)
            network = check_playable(start, args.pretrain, self.game)
            require(
                bool(network.memory_size) == args.recurrent,
                f"The network comes from --pretrain, and has {'a' if network.memory_size else 'no'} memory. "
                "Leave out --recurrent and --no-recurrent.",
            )
            if missing := network.blind_to(self.game):
                warn(f"The network comes from --pretrain, and has no planes for {' or '.join(missing)}.")
            sizes = tuple(start.network.get("hidden_sizes", args.hidden_sizes))
            if sizes != args.hidden_sizes:
                warn(f"The network comes from --pretrain, so its hidden sizes are {sizes}.")
                args.hidden_sizes = sizes
            self._warn_of_other_repeat(start, args.pretrain)
        for number, path in enumerate(args.opponents, start=1):
            checkpoint = self._load(path, or_built_in=True)
            warn_of_other_conditions(checkpoint, path, self.game)
            name = f"fixed{number}_{printable(path.stem)}"
            self.roster.add_checkpoint(name, checkpoint)
            self.fixed_opponents.append(name)
            self.unwritten[Path("opponents", name + SUFFIX)] = checkpoint

    def add_teacher(self, path: Path) -> None:
        """The run keeps a copy, which a resumed run reads."""
        kept = Path("opponents", "teacher" + SUFFIX)
        source = self.args.resume / kept if self.args.resume else path
        is_there = ranks.from_first(source.exists)  # Other machines need not have the run's folder.
        require(is_there or not self.args.resume, f"The run's teacher is missing. Copy {path} to {source} again.")
        checkpoint = ranks.from_first(lambda: self._load(source, or_built_in=True))
        self.teacher = checkpoint.build(self.game).to(self.device)
        require(not self.teacher.memory_size, f"{path} has a memory, so it cannot be a teacher. Use one that has none.")
        warn_of_other_conditions(checkpoint, path, self.game)
        self._warn_of_other_repeat(checkpoint, path)
        self.unwritten[kept] = checkpoint

    def add_learner(
        self,
        name: str,
        role: str,
        make_optimizer: Callable[[Network], torch.optim.Optimizer],
        num_bot_envs: int,
        num_selfplay_games: int,
        batch_size: int,
    ) -> Learner:
        self._check_room(num_bot_envs + num_selfplay_games, batch_size)
        if self._model:
            network = self._model.build(self.game)
        else:
            network = new_network(self.game, self.args.agent, self.args.hidden_sizes, self.args.recurrent)
        start_weights = ranks.from_first(lambda: copy.deepcopy(network.state_dict()))
        network.load_state_dict(start_weights)
        network.to(self.device)
        if self.args.mixed_precision:
            use_mixed_precision(network)
        if self.args.compile:
            compile_update(network)
        self.roster.add(name, network, self.args.action_repeat, greedy=False, classic=self.args.classic)
        num_games = num_bot_envs + num_selfplay_games
        games = self._workers.make_batch(num_games) if self.num_workers else None
        arena = Arena(self.roster, num_games, games=games, failures=self.failures)
        rollout = Rollout(self.game, num_games, batch_size, arena.memory, network.memory_size)
        rng = np.random.default_rng([self.args.seed, 2 + len(self.learners)])
        learner = Learner(
            name, role, network, make_optimizer(network), arena, rollout, num_bot_envs, rng, start_weights
        )
        self.learners.append(learner)
        return learner

    def _check_room(self, num_games: int, batch_size: int) -> None:
        """Memory is handed out only as it is touched, so too large a batch would be killed much later."""
        require(num_games <= MAX_ENVS, f"A learner would have more than {MAX_ENVS:,} games. Lower its share.")
        rows = batch_size + sum(learner.rollout.batch_size for learner in self.learners)
        spaces = (self.game.observation_space, self.game.mask_space, self.game.action_space)
        needed, there = (
            rows * sum(np.zeros(s.shape or (), s.dtype).nbytes for s in spaces),
            psutil.virtual_memory().total,
        )
        require(
            needed < there,
            f"The rollouts need {needed / 1e9:,.0f} GB, and this machine has {there / 1e9:.0f}. "
            "Use fewer envs or fewer --num-steps.",
        )

    def part_the_ranks(self) -> None:
        """Rank 0 goes on with the run's random streams, and every other rank gets its own."""
        if ranks.count() == 1:
            return
        self.shared_rng = np.random.default_rng([self.args.seed, 0, 0, self.global_step, 1])
        if ranks.rank():
            for number, rng in enumerate([self.rng, self._action_rng, *(each.rng for each in self.learners)]):
                own = np.random.default_rng([self.args.seed, number, ranks.rank(), self.global_step])
                rng.bit_generator.state = own.bit_generator.state
            torch.manual_seed(int(self._action_rng.integers(2**62)))

    def names(self, role: str) -> list[str]:
        return [learner.name for learner in self.learners if learner.role == role]

    def snapshots_of(self, *players: str) -> list[str]:
        return [snapshot.name for snapshot in self.snapshots if snapshot.player in players]

    def all_snapshots(self) -> list[str]:
        return [snapshot.name for snapshot in self.snapshots]

    def pool(self) -> list[str]:
        """Every frozen opponent."""
        return self.all_snapshots() + self.fixed_opponents

    def bot_env_opponent(self, learner: Learner, game: int) -> str:
        """The list is dealt round the bot envs. Where it does not come out even, the envs take turns."""
        opponents = [*self.args.bots, *self.fixed_opponents] or self.game.training_bots
        turn = self._bot_games[learner.name, game] * ranks.count() + ranks.rank()
        self._bot_games[learner.name, game] += 1
        return opponents[(game + turn * learner.num_bot_envs) % len(opponents)]

    def publish_weights(self) -> None:
        """Have every learner play with its latest weights."""
        for learner in self.learners:
            self.roster.refresh(learner.name)

    def checkpoint(self, learner: Learner) -> Checkpoint:
        network, args = learner.network, self.args
        learner.require_finite()
        style = (network.agent, network.config, args.action_repeat, args.greedy)
        origin = (learner.name, self.global_step, args.classic, self.game.conditions)
        return Checkpoint(copy_weights(network), self.game.name, *style, *origin)

    def snapshot(self, learner: Learner) -> None:
        """Add a frozen copy of the learner to the pool."""
        learner.steps_since_snapshot = 0
        name = f"{learner.name}_{self.global_step}"
        if name in self.roster.members:
            return
        checkpoint = self.checkpoint(learner)
        self._seat_snapshot(name, checkpoint)  # Its weights are in place before it is listed.
        self.unwritten[Path("pool", name + SUFFIX)] = checkpoint
        self.snapshots.append(Snapshot(name, learner.name, self.global_step))
        self._prune()

    def reset(self, learner: Learner, source: str | None = None) -> None:
        """To the weights of the learner or snapshot `source`, or else back to its starting weights.

        Unfinished games go too, or they would be booked to the new player.
        """
        weights = self.roster.members[source].network.state_dict() if source else learner.start_weights
        learner.network.load_state_dict(weights)
        learner.optimizer.state.clear()
        learner.arena.matches.clear()
        learner.rollout.clear()
        learner.resets += 1
        self.payoff.rows[learner.name].clear()

    def write_files(self, folder: Path) -> None:
        for path, checkpoint in self.unwritten.items():
            checkpoint.save(folder / path)
        self.unwritten.clear()

    def remove_old_files(self, folder: Path) -> None:
        self._release_pruned()
        learners = {learner.name for learner in self.learners}
        for path in _snapshot_files(folder):
            if path.stem not in self.roster.members and path.stem.rpartition("_")[0] in learners:
                path.unlink()

    def state(self) -> dict[str, Any]:
        listed = {*self.pool(), *self.game.bots, *(learner.name for learner in self.learners)}
        return {
            "global_step": self.global_step,
            "learners": {learner.name: learner.state() for learner in self.learners},
            "snapshots": [list(snapshot) for snapshot in self.snapshots],
            "fixed_opponents": self.fixed_opponents,
            "dropped_games": self.failures.dropped,
            "payoff": {
                learner: {name: list(record) for name, record in row.items() if name in listed}
                for learner, row in self.payoff.rows.items()
                if row
            },
            "rngs": [self.rng.bit_generator.state, self._action_rng.bit_generator.state, torch.get_rng_state()],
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
        for learner in self.learners:
            learner.restore(state["learners"][learner.name])
        self.snapshots = [Snapshot(*snapshot) for snapshot in state["snapshots"]]
        self.fixed_opponents = state["fixed_opponents"]
        for subfolder, names in (("pool", self.all_snapshots()), ("opponents", self.fixed_opponents)):
            for path in (folder / subfolder / (plain_name(name) + SUFFIX) for name in names):
                require(path.is_file(), f"{path} is missing from the run. Put it back, or start anew with --pretrain.")
        for name in self.all_snapshots():
            self._seat_snapshot(name, self._load(folder / "pool" / (name + SUFFIX)))
        for name in self.fixed_opponents:
            path = folder / "opponents" / (name + SUFFIX)
            self.roster.add_checkpoint(name, self._load(path, or_built_in=True))
        for player, row in state["payoff"].items():
            self.payoff.rows[player] = {name: PairRecord(*record) for name, record in row.items()}
        self.rng.bit_generator.state, self._action_rng.bit_generator.state, torch_state = state["rngs"]
        torch.set_rng_state(torch_state)
        torch.cuda.manual_seed_all((self.args.seed + self.global_step) % 2**63)  # A GPU's own stream is not saved.
        self._prune()

    def _seat_snapshot(self, name: str, checkpoint: Checkpoint) -> None:
        # It samples as the learner does. A greedy copy would beat the very learner that it was taken from.
        self.roster.add(name, checkpoint.build(self.game), checkpoint.action_repeat, False, checkpoint.classic)

    def _prune(self) -> None:
        while len(self.snapshots) > self.args.max_pool_size:
            self.snapshots.remove(least_needed(self.snapshots, self.payoff.scores(MAIN, self.all_snapshots())))
        self._release_pruned()

    def _release_pruned(self) -> None:
        """A pruned snapshot gets no new games, and is let go when its last one has ended."""
        needed = {*self.pool(), *self.game.bots}
        for learner in self.learners:
            needed.update([learner.name], *(match.players for match in learner.arena.matches.values()))
        self.roster.keep_only(needed)
        self.payoff.keep_only(needed)
        for learner in self.learners:
            learner.games_started = Counter({name: n for name, n in learner.games_started.items() if name in needed})
