"""The games by name. A game's module, and so its libraries, is imported only when it is played."""

import pkgutil

from cleanleague.errors import unknown_name
from cleanleague.games.interface import NO_OPTIONS, Game, GameOptions

GAMES = {"slimevolley": "cleanleague.games.slimevolley:SlimeVolley", "microrts": "cleanleague.games.microrts:MicroRTS"}
ALIASES = {"SlimeVolley-v0": "slimevolley"}


def load_game(env_id: str, options: GameOptions = NO_OPTIONS) -> Game:
    name = ALIASES.get(env_id, env_id)
    if name not in GAMES:
        raise unknown_name("game", env_id, [*GAMES, *ALIASES])
    game: Game = pkgutil.resolve_name(GAMES[name])(options)
    return game
