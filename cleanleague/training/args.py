"""The flags that both trainers share and that are no part of the algorithm."""

import filecmp
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from cleanleague.games import load_game
from cleanleague.games.flag_fields import Use
from cleanleague.games.flags import TrainerGameFlags, game_flags, identity_of, options_of, own_bots_in
from cleanleague.games.interface import Game
from cleanleague.games.names import words_of
from cleanleague.networks import check_agent
from cleanleague.storage.best import checkpoint_for
from cleanleague.storage.checkpoints import check_playable, load_checkpoint
from cleanleague.storage.run_files import kept_copy
from cleanleague.training.defaults import Presets
from cleanleague.util import limits
from cleanleague.util.command_line import Range, check_range, check_types
from cleanleague.util.errors import require, warn
from cleanleague.util.processes import DEFAULT_TIMEOUT
from cleanleague.util.user_code import importable_name, remember_named

# Types for a script's flags. A value outside its type's range is refused.
Count = Annotated[int, Range(1)]
Whole = Annotated[int, Range(0)]
Positive = Annotated[float, Range(0, exclusive=True)]
Weight = Annotated[float, Range(0)]
Share = Annotated[float, Range(0, 1)]
Part = Annotated[float, Range(0, 1, exclusive=True)]  # A share that may not be 0.
_Timeout = Annotated[float, Range(0, limits.MAX_TIMEOUT_SECONDS, exclusive=True)]
_Processes = Annotated[int, Range(0, limits.MAX_PROCESSES)]

# The saved weights and league only make sense under the values that they were made with.
FIXED_ON_RESUME = (
    *("env_kwargs", "env_id", "agent", "hidden_sizes", "action_repeat", "pretrain", "opponents", "anchors", "seed"),
    *("recurrent", "optimizer", "clone", "rank_by"),
    *("num_main_agents", "num_main_exploiters", "num_league_exploiters"),
    *(name for name, each in game_flags(TrainerGameFlags()).items() if each.fixed),
)


@dataclass(kw_only=True)
class _MainFlags:
    """The main flags"""

    env_id: str = "slimevolley"
    """slimevolley, microrts, tictactoe, connect4, showdown, openspiel/<game>, a PettingZoo id, or module:name"""
    num_bot_envs: int = 0
    """games against --bots and --opponents, on each rank"""
    num_selfplay_envs: int = 96
    """players in self-play games, two to a game, on each rank"""
    total_timesteps: int | None = 100_000_000
    """game ticks lived by learning seats, over all learners; no limit if only --max-minutes is given"""
    max_minutes: Positive | None = None
    """end the run, and its schedules, by the clock"""
    seed: int = 1
    """the seed of every random source"""
    track: bool = False
    """mirror the run to Weights & Biases (also --prod-mode)"""
    run_dir: Path | None = None
    """the run folder (None: runs/<env>__<exp-name>__<seed>__<time>)"""
    resume: Path | None = None
    """a run folder to carry on, with its own arguments unless others are given"""
    pretrain: Path | None = None
    """a checkpoint, or a run's best, that every learner starts from, with its network, reward scale and repeat"""


@dataclass(kw_only=True)
class _OpponentFlags:
    """The game and the opponents"""

    env_kwargs: tuple[str, ...] = ()
    """the game's arguments, as in size=7 fog=true"""
    action_repeat: Annotated[int, Range(1, limits.MAX_ACTION_REPEAT)] = 2
    """ticks for which each action is held"""
    bots: tuple[str, ...] = ()
    """the bots in the bot envs; repeat a name to give it more envs (empty: the game's own mix)"""
    opponents: tuple[Path, ...] = ()
    """checkpoints as fixed opponents: they join the pool, and take the bot envs along with any --bots"""
    max_pool_size: Count = 100
    """the most snapshots to keep as opponents"""


@dataclass(kw_only=True)
class _NetworkFlags:
    """The network"""

    agent: str = "mlp"
    """the script's Agent as mlp, or behind the trunk resnet, cnn or columns; module:Class; or a GridNet for microRTS"""
    hidden_sizes: tuple[Count, ...] = (64, 64)
    """the widths of the hidden layers"""
    recurrent: bool = False
    """give the agent a memory of the game so far: a GRU as wide as its last hidden layer"""
    chunk_length: Count = 32
    """with --recurrent, gradients flow back through this many decisions"""


@dataclass(kw_only=True)
class _OutputFlags:
    """Checkpoints, ratings and tracking"""

    exp_name: str = ""
    """the name of this experiment"""
    num_models: Whole = 20
    """checkpoints of each main agent to keep in models/, evenly spaced, the last being the final weights"""
    greedy: bool = True
    """checkpoints play their likeliest action; in training, learners and their snapshots always sample"""
    max_eval_workers: _Processes = 1
    """processes that rate checkpoints during training; 0 turns rating off"""
    anchors: str | None = None
    """the bots' frozen ratings: a CSV file of name,mu,sigma, or a published table (None: the game's own)"""
    capture_video: bool = False
    """record up to ten checkpoints against the strongest bot"""
    wandb_project_name: str = "cleanleague"
    """the W&B project"""
    wandb_entity: str | None = None
    """the W&B team or user"""


@dataclass(kw_only=True)
class _HardwareFlags:
    """Hardware"""

    cuda: bool | None = None
    """train on a GPU, and stop if there is none (None: use one if it is there, unless the network is a small mlp)"""
    num_ranks: int | Literal["auto"] = 1
    """processes that train together, each with its own envs; auto takes one for each GPU, or for each core up to 8"""
    rank_timeout: _Timeout = 300.0
    """seconds that a rank waits for the others before it stops"""
    num_threads: int = 1
    """CPU threads for torch; more help only larger networks"""
    num_workers: _Processes | None = None
    """processes that step the games; 0 keeps them in the main process (None: to suit the game and the cores)"""
    lock_step: bool = False
    """wait for every worker at each step, which makes a run with workers repeatable"""
    inference_batch_size: Count | None = None
    """the most seats in one forward pass during play (None: all that are ready)"""
    worker_timeout: _Timeout = DEFAULT_TIMEOUT
    """seconds without progress after which a worker is replaced"""


@dataclass
class RunArgs(TrainerGameFlags, _HardwareFlags, _OutputFlags, _NetworkFlags, _OpponentFlags, _MainFlags, Presets):
    """The flags of every trainer. Each base class is a group in --help."""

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

    def take_from_pretrained(self) -> None:
        """The checkpoint's weights hold only under these flags of its own."""
        if self.pretrain and not self.resume:
            path = self.pretrain = checkpoint_for(Path(self.pretrain))
            start = load_checkpoint(path, importable_name(self.agent), or_built_in=True, or_in_script=True)
            check_playable(start, path, load_game(self.game_name))
            self.inherit(agent=start.agent, recurrent=bool(start.network.get("recurrent")), classic=start.classic)
            self.inherit(action_repeat=start.action_repeat)
            self.inherit(**{"reward_scale": start.reward_scale} if start.reward_scale else {})
            self.take_presets()

    def _settle_flags(self, game: Game) -> None:
        """For a new run, where one flag's best default depends on another."""
        if not self.was_given("num_bot_envs"):
            if not self.num_selfplay_envs and (self.opponents or not self.num_bot_envs):
                self.num_bot_envs += self.preset_values().get("num_selfplay_envs", type(self).num_selfplay_envs)
            elif self.bots and not self.num_bot_envs:
                self.num_bot_envs = max(1, self.num_selfplay_envs // 8)
        self.take_from_pretrained()
        if self.recurrent and self.agent in game.plain_agents and not self.was_given("agent"):
            self.agent = next(agent for agent in game.agents if agent not in game.plain_agents)
        self.take_presets()

    def check(self) -> None:
        """Refuse impossible flags before anything is written."""
        self.take_presets()
        if self.resume and not self.is_parsed:
            self.take_saved_values(Path(self.resume))
        check_types(self)
        game = self.training_game()
        self.env_id, self.env_kwargs, self.agent = game.name, words_of(game.name), importable_name(self.agent)
        game.check_bots(self.bots)
        for word in self.own_bots:
            remember_named(identity_of(word))
        game.check_rank_by(self.rank_by)
        if not self.resume:
            self._settle_flags(game)
        check_agent(self.agent, game, self.recurrent)
        require(game.has_classic_mode or not self.classic, f"{game.name} has no classic mode. Leave out --classic.")
        require(
            game.has_action_repeat or self.action_repeat == 1,
            f"An action in {game.name} lasts as long as the rules say. Leave out --action-repeat.",
        )
        check_range(self, "seed", 0)
        check_range(self, "total_timesteps", 1)
        check_range(self, "num_bot_envs num_selfplay_envs", 0, limits.MAX_ENVS)
        check_range(self, "num_threads" + " num_ranks" * (self.num_ranks != "auto"), 1, limits.MAX_PROCESSES)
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


@dataclass(kw_only=True)
class PPOArgs(RunArgs):
    rank_by: Literal["wins", "score"] = "wins"
    """whether matchmaking counts wins, or the mean payoff, as a game such as poker needs"""
    prior_games: Weight = 2.0
    """even games that each score starts with, so that one result rules no opponent out"""

    def check(self) -> None:
        """The flags named here are declared in the trainers. A copy that drops one of them drops its check."""
        super().check()
        game, flags = self.training_game(), vars(self)
        if "num_minibatches" in flags and "num_steps" in flags:
            check_range(self, "num_minibatches", 1, (self.num_bot_envs + self.num_selfplay_envs) * flags["num_steps"])
        require(
            not flags.get("barrier_coef") or game.lists_actions,
            f"{self.env_id} has too many actions to list. Leave out --barrier-coef.",
        )
        require(
            (flags.get("shaping", 1), flags.get("shaping_ends")) == (1, None) or game.win_reward is not None,
            f"The reward in {self.env_id} is its score, with no shaping to fade. "
            "Leave out --shaping and --shaping-ends.",
        )
        if flags.get("shaping_ends") and game.win_reward == 0:
            warn("A win pays 0, so fading the shaped reward would leave none. It is kept, as with --shaping-ends None.")
            flags["shaping_ends"] = None


RunArgsT = TypeVar("RunArgsT", bound=RunArgs)
