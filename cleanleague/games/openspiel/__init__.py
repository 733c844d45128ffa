"""OpenSpiel's two-player games, named as `openspiel/<game string>`. This file loads without the extra."""

import hashlib
import importlib.util
import re

from cleanleague.games.interface import Game, GameOptions
from cleanleague.util.errors import require

PREFIX = "openspiel/"
MAX_FOLDER_LETTERS = 80


def load_spiel_game(env_id: str, options: GameOptions) -> Game:
    require(
        importlib.util.find_spec("pyspiel"), "OpenSpiel's games need open_spiel. Run: pip install -e '.[openspiel]'"
    )
    from cleanleague.games.openspiel.game import game_named

    game = game_named(env_id.removeprefix(PREFIX))
    require(options.deals is None or options.deals >= 1, "--num-deals must be at least 1.")
    game.check_options(options)
    return game.in_deals(options.deals or 1)


def spiel_folder_name(name: str) -> str:
    """One word to a shell. Dropping the punctuation of parameters could join two games, so those get a hash."""
    words = "-".join(re.findall(r"\w+", name, re.ASCII))
    if re.fullmatch(r"\w+", name.removeprefix(PREFIX), re.ASCII):
        return words
    return f"{words[:MAX_FOLDER_LETTERS]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
