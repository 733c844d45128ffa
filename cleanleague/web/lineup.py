"""The game and the players that play.py offers. The page can name only these, and never a path."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cleanleague.games.flags import game_flags, own_bots_in
from cleanleague.games.interface import Game, Seat
from cleanleague.games.traits import simulations_of
from cleanleague.rating.args import EvalArgs
from cleanleague.rating.entrants import ALL_BOTS, Entrant, find_entrants
from cleanleague.storage.best import rated_best
from cleanleague.storage.checkpoints import MAIN, SUFFIX, Checkpoint, load_checkpoint
from cleanleague.storage.run_files import CONFIG_FILE
from cleanleague.training.ladder import RUNGS
from cleanleague.util.errors import UserError, require
from cleanleague.util.shipped import locate


@dataclass(frozen=True)
class Lineup:
    game: Game
    checkpoints: dict[str, Checkpoint]
    series: list[list[str]]  # Each learner's checkpoints, oldest first.
    bots: list[str]
    first_match: tuple[str | None, str]
    can_draw: bool
    search: int  # What the page starts with.

    @property
    def can_play(self) -> bool:
        """Whether a person can, in every seat."""
        return bool(self.game.controls) and all(role.action_layout.is_one_pick for role in self.game.by_role)

    @property
    def lists_moves(self) -> bool:
        return self.can_play and self.game.controls == "list"


def _files(word: str) -> list[Path]:
    """A folder's checkpoints, or a checkpoint and the other models of its run. A bot has none."""
    path = Path(word).expanduser()
    if own_bots_in([word]) or (path.name == word and not (path.suffix or path.exists())):
        return []
    if path.is_dir():
        paths = sorted(path.glob(f"models/[!.]*{SUFFIX}")) or sorted(path.glob(f"[!.]*{SUFFIX}"))
        require(paths, f"There are no checkpoints in {path} or in its models/. Give one run's folder, or a file.")
        return paths
    require(locate(path).is_file(), f"There is no checkpoint or run at {path}. Check the path.")
    folder = path.absolute().parent
    is_in_run = folder.name in ("models", "pool") and (folder.parent / CONFIG_FILE).exists()
    models = path.parent if folder.name == "models" else folder.with_name("models")
    return list(dict.fromkeys([path, *(sorted(models.glob(f"[!.]*{SUFFIX}")) if is_in_run else ())]))


def _can_draw(game: Game) -> bool:
    if game.has_server:  # A battle is not started only to be dropped.
        return True
    with contextlib.suppress(UserError), contextlib.closing(game.make_batch(1, watched=True)) as batch:
        batch.start(0, (Seat(),) * game.seating.count, 0)
        batch.recv()
        if not batch.take_failures():
            batch.render(0)
            return True
    return False


def _meant(word: str, files: list[Path], entrants: list[Entrant], agents: list[str]) -> str:
    """A folder that no rating has chosen from stands for its main agent's last model."""
    if not files:
        return word
    loaded = [load_checkpoint(path, agents, or_built_in=True) for path in (files if Path(word).is_dir() else files[:1])]
    key = max(loaded, key=lambda each: (each.player == MAIN, each.global_step)).key
    return next(entrant.name for entrant in entrants if entrant.key == key)


def find_lineup(args: Any) -> Lineup:
    """`args` are play.py's."""
    require(args.models, "Name a checkpoint, a run's folder or a bot, as in: pretrained/connect4.safetensors")
    words = [str(rated_best(Path(word).expanduser()) or word) for word in args.models]
    files = {word: _files(word) for word in words}
    search = EvalArgs(
        evals=tuple(each for word, paths in files.items() for each in [*map(str, paths)] or [word]),
        bots=(ALL_BOTS,),
        **{name: getattr(args, name) for name in ("env_id", "env_kwargs", "agent", *game_flags(args))},
    )
    search.check()
    (game, entrants), *others = find_entrants(search, (), search.env_id)
    require(not others, "Those checkpoints play different games. Name the checkpoints of one.")
    everyone = [each for entrant in entrants for each in (entrant, *entrant.copies)]
    series: dict[tuple[str, bool, str], list[str]] = {}
    for each in sorted(everyone, key=lambda each: each.age):
        if each.checkpoint:
            player = each.checkpoint.player if each.in_series else each.name
            series.setdefault((each.run, player != MAIN, player), []).append(each.name)
    named = [_meant(game.bot_key(word), files[word], entrants, search.agents) for word in words[:2]]
    bots = [each.key for each in entrants if not each.checkpoint]
    rungs = sorted({*filter(game.is_mcts, [*bots, *RUNGS])}, key=simulations_of)
    lineup = Lineup(
        game,
        {each.name: each.checkpoint for each in everyone if each.checkpoint},
        [names for _, names in sorted(series.items())],
        [*(bot for bot in bots if bot not in rungs), *rungs],
        (named[0], named[1] if named[1:] else game.training_bots[0]),
        _can_draw(game),
        args.search,
    )
    fault = "draws no pictures, and its actions are not a list to choose from"
    require(lineup.can_play or lineup.can_draw, f"{game.name} {fault}. Give it a render().")
    return replace(lineup, first_match=(None, named[0])) if lineup.can_play and len(named) == 1 else lineup
