"""Rates checkpoints on the maps, and with the fog, that they trained with, unless the flags say otherwise."""

import contextlib
import glob
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cleanleague.games import load_game
from cleanleague.games.interface import Game
from cleanleague.games.traits import GameOptions
from cleanleague.storage.checkpoints import Checkpoint
from cleanleague.util.errors import UserError, printable

Trained = tuple[str, Checkpoint, Path | None]  # A checkpoint with its name and its run's folder.


def _map_names(checkpoint: Checkpoint) -> list[str]:
    names = checkpoint.conditions.get("maps")
    return list(dict.fromkeys(Path(str(name)).name for name in names)) if isinstance(names, list) else []


def _find_maps(checkpoint: Checkpoint, run: Path | None) -> tuple[str, ...]:
    """A run's copy of a map comes before a built-in map of that name. Empty unless these are the very maps."""
    words = []
    for name in _map_names(checkpoint):
        copies = (
            [path for path in run.glob(f"maps/*/{glob.escape(name)}*") if name in (path.name, path.stem)] if run else []
        )
        words.append(str(copies[0]) if copies else name)
    with contextlib.suppress(UserError):
        found = load_game(checkpoint.game, GameOptions(maps=tuple(words))).conditions["map_keys"]
        if found == checkpoint.conditions.get("map_keys"):
            return tuple(words)
    return ()


def _training_maps(players: Sequence[Trained]) -> tuple[str, ...]:
    """Empty if no checkpoint records its maps, as MicroRTS-Py's do not."""
    recorded = [player for player in players if _map_names(player[1])]
    examples = {str(checkpoint.conditions.get("map_keys")): (name, checkpoint) for name, checkpoint, _ in recorded}
    choices = [f"{name} was trained on {shlex.join(_map_names(each))}" for name, each in examples.values()]
    if len(choices) > 1:
        raise UserError(f"{choices[0]}, and {choices[1]}. Say which maps to play on with --eval-maps.")
    for run, checkpoint in {run: checkpoint for _, checkpoint, run in recorded}.items():
        if words := _find_maps(checkpoint, run):
            return words
    if recorded:
        raise UserError(f"{choices[0]}, and not all of those maps are at hand. Give their files with --eval-maps.")
    return ()


def as_trained(game: Game, players: Sequence[Trained], is_fog_typed: bool) -> Game:
    options = game.options
    if not options.maps:
        options = replace(options, maps=_training_maps(players))
    if not is_fog_typed:
        examples = {checkpoint.partial_obs: name for name, checkpoint, _ in players}
        if len(examples) > 1:
            raise UserError(
                f"{examples[True]} was trained with fog, and {examples[False]} without. "
                "Say how to play with --partial-obs or --no-partial-obs."
            )
        options = replace(options, partial_obs=True in examples)
    if (trained := load_game(game.name, options)).settings == game.settings:
        return game
    fog = " with fog" * options.partial_obs
    print(printable(f"Playing on {', '.join(trained.map_names)}{fog}, to suit the checkpoints' training."))
    return trained
