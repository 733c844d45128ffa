"""OpenSpiel's games, named as `openspiel/<game string>`. This file loads without the extra."""

import importlib.util
from collections.abc import Mapping

from cleanleague.games.interface import Game
from cleanleague.games.traits import GameOptions
from cleanleague.util.errors import require

PREFIX = "openspiel/"


def _require_extra() -> None:
    require(
        importlib.util.find_spec("pyspiel"), "OpenSpiel's games need open_spiel. Run: pip install -e '.[openspiel]'"
    )


def load_spiel_game(env_id: str, options: GameOptions) -> Game:
    _require_extra()
    from cleanleague.games.openspiel.game import game_named

    game = game_named(env_id.removeprefix(PREFIX))
    require(options.deals is None or options.deals >= 1, "--num-deals must be at least 1.")
    game.check_options(options)
    return game.in_deals(options.deals or 1)


def with_parameters(env_id: str, texts: Mapping[str, str]) -> str:
    """They replace any of the same name in the game string."""
    _require_extra()
    from cleanleague.games.openspiel.strings import parse, spell

    parameters = parse(env_id.removeprefix(PREFIX))
    listed = ",".join(f"{key}={text}" for key, text in texts.items())
    return PREFIX + spell(parameters | parse(f"{parameters['name']}({listed})"))
