"""The flags that both trainers share and that are no part of the algorithm."""

import filecmp
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeVar

from cleanleague.games import load_game
from cleanleague.games.flag_fields import Use
from cleanleague.games.flags import TrainerGameFlags, game_flags, identity_of, options_of, own_bots_in
from cleanleague.games.interface import Game
from cleanleague.games.names import words_of
from cleanleague.storage.run_files import kept_copy
from cleanleague.training.defaults import FIRST_RELEASE, SHIPPED_CLONING, SHIPPED_PPO, GameDefaults
from cleanleague.util import limits
from cleanleague.util.command_line import check_range, check_types
from cleanleague.util.errors import require, warn
from cleanleague.util.processes import DEFAULT_TIMEOUT
from cleanleague.util.user_code import importable_name, remember_named

# The saved weights and league only make sense under the values that they were made with.
FIXED_ON_RESUME = (
    *("env_kwargs", "env_id", "agent", "hidden_sizes", "action_repeat", "pretrain", "opponents", "anchors", "seed"),
    *("recurrent", "optimizer", "teacher", "clone", "rank_by"),
    *("num_main_agents", "num_main_exploiters", "num_league_exploiters"),
    *(name for name, each in game_flags(TrainerGameFlags()).items() if each.fixed),
)


@dataclass
class _RunFlags:
    env_id: str = "slimevolley"
    """slimevolley, microrts, tictactoe, connect4, showdown, openspiel/<game>, a PettingZoo id, or module:name"""
    env_kwargs: tuple[str, ...] = field(default=(), kw_only=True)
    """the game's arguments, as in size=7 fog=true"""
    exp_name: str = ""
    """the name of this experiment"""
    seed: int = 1
    """the seed of every random source"""
    cuda: bool = True
    """use the GPU when there is one; a small mlp stays on the CPU unless you type this"""
    num_ranks: int | Literal["auto"] = field(default=1, kw_only=True)
    """processes that train together, each with its own envs; auto takes one for each GPU, or for each core up to 8"""
    compile: bool = False
    """run the update of mlp, cnn or your own network through torch.compile"""
    mixed_precision: bool = False
    """run the learners' layers in bfloat16"""
    rank_timeout: float = 300.0
    """seconds that a rank waits for the others before it stops"""
    num_threads: int = 1
    """CPU threads for torch; more help only larger networks"""
    num_workers: int | None = None
    """processes that step the games; 0 keeps them in the main process (None: to suit the game and the cores)"""
    lock_step: bool = False
    """wait for every worker at each step, which makes a run with workers repeatable"""
    inference_batch_size: int | None = None
    """the most seats in one forward pass during play (None: all that are ready)"""
    worker_timeout: float = DEFAULT_TIMEOUT
    """seconds without progress after which a worker is replaced"""
    run_dir: Path | None = None
    """the run folder (None: runs/<env>__<exp-name>__<seed>__<time>)"""
    resume: Path | None = None
    """a run folder to carry on, with its own arguments unless others are given"""
    pretrain: Path | None = None
    """a checkpoint that every learner starts from"""

    total_timesteps: int | None = 100_000_000
    """game ticks lived by learning seats, over all learners; no limit if only --max-minutes is given"""
    max_minutes: float | None = None
    """end the run, and its schedules, by the clock"""
    num_bot_envs: int = 0
    """games against --bots and --opponents, on each rank"""
    num_selfplay_envs: int = 96
    """players in self-play games, two to a game, on each rank"""
    bots: tuple[str, ...] = ()
    """the bots in the bot envs; repeat a name to give it more envs (empty: the game's own mix)"""
    opponents: tuple[Path, ...] = ()
    """checkpoints as fixed opponents: they join the pool, and take the bot envs along with any --bots"""

    agent: str = "mlp"
    """mlp (the script's Agent), cnn, module:Class, columns (Connect Four), or gridnet-general and its kin (microRTS)"""
    hidden_sizes: tuple[int, ...] = (64, 64)
    """the widths of the hidden layers of mlp, cnn, columns, gridnet-general and gridnet-compact"""
    recurrent: bool = False
    """give the agent a memory of the game so far: a GRU as wide as its last hidden layer"""
    chunk_length: int = 32
    """with --recurrent, gradients flow back through this many decisions"""
    action_repeat: int = 2
    """ticks for which each action is held"""
    greedy: bool = True
    """checkpoints play their likeliest action; in training, learners and their snapshots always sample"""

    num_models: int = 20
    """checkpoints of each main agent to keep in models/, evenly spaced, the last being the final weights"""
    max_pool_size: int = 100
    """the most snapshots to keep as opponents"""
    max_eval_workers: int = 1
    """processes that rate checkpoints during training; 0 turns rating off"""
    anchors: str | None = None
    """the bots' frozen ratings: a CSV file of name,mu,sigma, or a published table (None: the game's own)"""
    track: bool = False
    """mirror the run to Weights & Biases (also --prod-mode)"""
    wandb_project_name: str = "cleanleague"
    """the W&B project"""
    wandb_entity: str | None = None
    """the W&B team or user"""
    capture_video: bool = False
    """record up to ten checkpoints against the strongest bot"""


@dataclass
class RunArgs(TrainerGameFlags, _RunFlags, GameDefaults):
    """The base of the first release's scripts, whose defaults were the safe ones. Today's use the subclasses below."""

    shipped = SHIPPED_PPO | SHIPPED_CLONING | FIRST_RELEASE
    rank_by, prior_games = "wins", 0.0  # Only PPOArgs has these as flags.

    def training_game(self) -> Game:
        return self._game("training")

    def rating_game(self) -> Game:
        return self._game("rating")

    def _game(self, use: Use) -> Game:
        options = options_of(self, use)
        own_bots = self.own_bots if use == "training" else ()
        return load_game(self.game_name, replace(options, maps=self._kept_copies(options.maps), own_bots=own_bots))

    @property
    def own_bots(self) -> tuple[str, ...]:
        return own_bots_in([*self.bots, getattr(self, "clone", None) or ""])

    def _kept_copies(self, maps: tuple[str, ...]) -> tuple[str, ...]:
        """A resumed run plays its own copies, since the originals may have moved or changed."""
        copies = {word: self.resume / kept_copy(word) for word in maps if self.resume}
        return tuple(str(copies[word]) if word in copies and copies[word].is_file() else word for word in maps)

    def settle_agent(self, game: Game) -> None:
        """The game's default network gives way to that of --pretrain, or to one that takes the flags given."""
        from cleanleague.storage.checkpoints import load_checkpoint  # Late, as --help must not wait for torch.

        if self.was_given("agent") or self.resume or self.agent not in game.plain_agents:
            return
        # The parser has looked into a typed file already, and under torchrun only rank 0 may have it.
        if self.pretrain and not (self.is_parsed and self.was_given("pretrain")):
            self.agent = load_checkpoint(self.pretrain, self.agent, or_built_in=True).agent
        elif not self.pretrain and (self.recurrent or self.compile):
            self.agent = next(agent for agent in game.agents if agent not in game.plain_agents)
        self.take_game_defaults()

    def check(self) -> None:
        """Refuse impossible flags before anything is written."""
        from cleanleague.networks import check_agent  # Late, as --help must not wait for torch.

        self.take_game_defaults()
        if self.resume and not self.is_parsed:
            self.take_saved_values(Path(self.resume))
        check_types(self)
        game = self.training_game()
        self.env_id, self.env_kwargs, self.agent = game.name, words_of(game.name), importable_name(self.agent)
        game.check_bots(self.bots)
        for word in self.own_bots:
            remember_named(identity_of(word))
        game.check_rank_by(self.rank_by)
        wants_bot_envs = self.bots or self.opponents or not self.num_selfplay_envs
        if wants_bot_envs and not (self.num_bot_envs or self.resume or self.was_given("num_bot_envs")):
            self.num_bot_envs = (game.plain_defaults or {}).get("num_bot_envs", 0)
        self.settle_agent(game)
        require(
            not (self.agent in game.plain_agents and (self.recurrent or self.compile)),
            f"The {self.agent} network takes neither --recurrent nor --compile. Leave that out, or choose another.",
        )
        check_agent(self.agent, game, self.recurrent)
        require(game.has_classic_mode or not self.classic, f"{game.name} has no classic mode. Leave out --classic.")
        require(
            game.has_action_repeat or self.action_repeat == 1,
            f"An action in {game.name} lasts as long as the rules say. Leave out --action-repeat.",
        )
        check_range(self, "seed num_models prior_games", 0)
        check_range(self, "inference_batch_size chunk_length total_timesteps max_pool_size hidden_sizes", 1)
        check_range(self, "num_bot_envs num_selfplay_envs", 0, limits.MAX_ENVS)
        check_range(self, "num_workers max_eval_workers", 0, limits.MAX_PROCESSES)
        check_range(
            self, "num_threads" if self.num_ranks == "auto" else "num_threads num_ranks", 1, limits.MAX_PROCESSES
        )
        check_range(self, "action_repeat", 1, limits.MAX_ACTION_REPEAT)
        check_range(self, "worker_timeout rank_timeout", 0, limits.MAX_TIMEOUT_SECONDS, exclusive=True)
        check_range(self, "max_minutes", 0, exclusive=True)
        require(self.total_timesteps or self.max_minutes, "The run has no end. Set --total-timesteps or --max-minutes.")
        require(
            self.num_bot_envs or self.num_selfplay_envs,
            "There are no games to learn from. Set --num-bot-envs or --num-selfplay-envs above 0.",
        )
        require(self.num_selfplay_envs % 2 == 0, "--num-selfplay-envs counts players, two to a game. Make it even.")
        require(game.repeatable or not self.lock_step, f"{game.name} takes no seeds. Leave out --lock-step.")
        require(not {"/", "\\"} & set(self.exp_name), "--exp-name is part of a folder's name. Leave out the slashes.")
        if self.bots and not self.num_bot_envs:
            warn("--bots has no effect on training while --num-bot-envs is 0.")
        words = (*options_of(self, "training").maps, *options_of(self, "rating").maps)
        for word, copy in dict(zip(words, self._kept_copies(words), strict=True)).items():
            if (path := Path(word).expanduser()).is_file() and not filecmp.cmp(path, Path(copy).expanduser(), False):
                warn(f"{word} has changed. The run plays its own copy, {copy}; give the new map a new name.")
        for each in (game, self.rating_game()):
            each.prepare(self.capture_video)


@dataclass
class PPOArgs(RunArgs):
    rank_by: Literal["wins", "score"] = "wins"
    """whether matchmaking counts wins, or the mean payoff, as a game such as poker needs"""
    prior_games: float = 2.0
    """even games that each score starts with, so that one result rules no opponent out"""

    shipped = SHIPPED_PPO


@dataclass
class CloningArgs(RunArgs):
    shipped = SHIPPED_CLONING


RunArgsT = TypeVar("RunArgsT", bound=RunArgs)
