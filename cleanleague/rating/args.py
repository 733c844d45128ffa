"""The flags that both evaluators share."""

from dataclasses import dataclass
from pathlib import Path

from cleanleague.cli import check_range
from cleanleague.errors import require
from cleanleague.networks import check_agent


@dataclass
class EvalArgs:
    models_dir: Path | None = None
    """a folder to search for checkpoints (None: runs/, unless other flags name the players)"""
    evals: tuple[str, ...] = ()
    """play only these checkpoints and bots, along with any in --bots or --anchors"""
    bots: tuple[str, ...] | None = None
    """the bots that take part; the flag alone means none (None: all of them, unless --evals is given)"""
    results: tuple[Path, ...] = ()
    """CSV files of games that were played elsewhere"""
    anchors: str | None = None
    """a CSV file of name,mu,sigma with ratings to hold frozen"""
    env_id: str | None = None
    """rate only this game (None: each game that has checkpoints)"""
    agent: str | None = None
    """rate only checkpoints of this network"""
    num_games: int = 10
    """games for each pair that meets, split over the seats"""
    num_workers: int = 0
    """processes that play the games; 0 keeps them in the main process"""
    output_dir: Path | None = None
    """results go to <output-dir>/<game>/ (None: ratings/, inside --models-dir if there is one)"""
    seed: int = 1
    """the seed of the pairings and the games"""
    capture_video: bool = False
    """record the two players named in --evals, or else the two best"""
    track: bool = False
    """mirror the leaderboard, report and video to Weights & Biases"""
    wandb_project_name: str = "cleanleague"
    """the W&B project"""
    wandb_entity: str | None = None
    """the W&B team or user"""

    def check(self) -> None:
        check_range(self, "num_games", 1)
        check_range(self, "num_workers seed", 0)
        if self.agent:
            check_agent(self.agent)
        if folder := self.search_folder:
            require(
                folder.is_dir(), f"There is no folder at {folder}. Train first, or point --models-dir at your runs."
            )

    @property
    def search_folder(self) -> Path | None:
        return self.models_dir or (None if self.evals or self.results or self.bots else Path("runs"))

    @property
    def output_folder(self) -> Path:
        return self.output_dir or (self.search_folder or Path()) / "ratings"
