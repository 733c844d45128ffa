"""The games by name. A game's module, and so its libraries, is imported only when it is played."""

import pkgutil

from cleanleague.errors import unknown_name
from cleanleague.games.interface import Game

GAMES = {"slimevolley": "cleanleague.games.slimevolley:SlimeVolley"}
ALIASES = {"SlimeVolley-v0": "slimevolley"}


def load_game(env_id: str) -> Game:
    name = ALIASES.get(env_id, env_id)
    if name not in GAMES:
        raise unknown_name("game", env_id, [*GAMES, *ALIASES])
    game: Game = pkgutil.resolve_name(GAMES[name])()
    return game
