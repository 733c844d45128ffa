"""The flags that both evaluators share."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from cleanleague.games import load_game
from cleanleague.games.flags import EvaluatorGameFlags, options_of, own_bots_in
from cleanleague.games.interface import Game
from cleanleague.games.names import full_name
from cleanleague.games.traits import GameOptions
from cleanleague.networks import check_agent
from cleanleague.util.command_line import check_range, check_types
from cleanleague.util.errors import require
from cleanleague.util.limits import MAX_PROCESSES, MAX_SIMULATIONS, MAX_TIMEOUT_SECONDS
from cleanleague.util.processes import DEFAULT_TIMEOUT
from cleanleague.util.user_code import importable_name


@dataclass(kw_only=True)
class _TournamentFlags:
    models_dir: Path | None = None
    """a folder to search for checkpoints (None: runs/, unless other flags name the players)"""
    evals: tuple[str, ...] = ()
    """play only these checkpoints and bots, along with any in --bots or --anchors"""
    bots: tuple[str, ...] | None = None
    """the bots that take part, or `all`; the flag alone means none (None: the fast ones, unless --evals is given)"""
    search: int = 0
    """also rate each checkpoint as <name>+search<N>, searching with this many simulations a move"""
    quick: bool = False
    """leave out the bots that search by the wall clock, even if --bots or --anchors names them"""
    results: tuple[Path, ...] = ()
    """games that were played elsewhere: CSV, JSON, PGN, microRTS's tournament.csv or MicroRTS-Py's league.db"""
    results_columns: tuple[str, ...] = ()
    """which of your columns is which in --results, as in player=bot1 opponent=bot2 winner=victor"""
    rank_by: Literal["wins", "score"] | None = None
    """what pairings, tables and the order go by: games won, or the mean score, as in poker (None: the game's choice)"""
    anchors: str | None = None
    """ratings to hold frozen: a CSV file of name,mu,sigma, or microrts-py-2021 or microrts-py-2023"""
    training_scale: bool = True
    """without --anchors, freeze the bots at the ratings that they had during training, if the runs agree on those"""
    env_id: str | None = None
    """rate only this game; your own must be named here (None: each built-in game that has checkpoints)"""
    env_kwargs: tuple[str, ...] = ()
    """rate that game only under these arguments, as in size=7 fog=true (empty: under each checkpoint's own)"""
    agent: str | tuple[str, ...] | None = None
    """rate only checkpoints of these built-in networks, or also those of your own, each named as module:Class"""
    num_games: int | None = None
    """games for each pair that meets, split over the seats (None: 10, 100 by score, or for microRTS 2 on each map)"""
    num_workers: int | None = None
    """processes that play the games; 0 keeps them in the main process (None: to suit the game and the cores)"""
    ray_address: str | None = None
    """play the games on a running Ray cluster: its head's host:port, or `auto` on one of its nodes"""
    worker_timeout: float = DEFAULT_TIMEOUT
    """seconds without progress after which a worker is replaced"""
    output_dir: Path | None = None
    """results go to <output-dir>/<game>/ (None: ratings/, inside --models-dir if there is one)"""
    seed: int = 1
    """the seed of the pairings and the games"""
    capture_video: bool = False
    """record the two players named in --evals, or else the best checkpoint against the best other player"""
    track: bool = False
    """mirror the leaderboard, report and video to Weights & Biases"""
    wandb_project_name: str = "cleanleague"
    """the W&B project"""
    wandb_entity: str | None = None
    """the W&B team or user"""


@dataclass
class EvalArgs(EvaluatorGameFlags, _TournamentFlags):
    def check(self) -> None:
        check_types(self)
        check_range(self, "num_games", 1)
        check_range(self, "seed", 0)
        check_range(self, "search", 0, MAX_SIMULATIONS)
        check_range(self, "num_workers", 0, MAX_PROCESSES)
        check_range(self, "worker_timeout", 0, MAX_TIMEOUT_SECONDS, exclusive=True)
        require(
            self.ray_address is None or self.num_workers is None,
            "With --ray-address, each CPU of the cluster is a worker. Leave out --num-workers.",
        )
        require(self.results or not self.results_columns, "--results-columns does nothing by itself. Add --results.")
        require(self.env_id or not self.env_kwargs, "--env-kwargs needs to know its game. Add --env-id.")
        self.env_id = self.env_id and full_name(self.env_id, self.env_kwargs)
        for name in self.agents:
            check_agent(name)
        if folder := self.search_folder:
            require(
                folder.is_dir(), f"There is no folder at {folder}. Train first, or point --models-dir at your runs."
            )

    @property
    def agents(self) -> list[str]:
        return [importable_name(name) for name in ((self.agent,) if isinstance(self.agent, str) else self.agent or ())]

    def game(self, env_id: str) -> Game:
        return load_game(env_id, self.game_options)

    @property
    def game_options(self) -> GameOptions:
        return replace(options_of(self, "rating"), own_bots=own_bots_in([*self.evals, *(self.bots or ())]))

    def games_a_pair(self, game: Game | None, usual: int, if_slow: int) -> int:
        if self.num_games and game and game.has_unlike_seats:  # A game more on one side would favour that player.
            return self.num_games + self.num_games % 2
        return self.num_games or (if_slow * game.num_starts if game and game.slow else usual)

    @property
    def search_folder(self) -> Path | None:
        return self.models_dir or (None if self.evals or self.results or self.bots else Path("runs"))

    @property
    def output_folder(self) -> Path:
        return self.output_dir or (self.search_folder or Path()) / "ratings"
