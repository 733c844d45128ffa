"""The games by name. A game's module, and so its libraries, is imported only when it is played."""

import os
import pkgutil

from cleanleague.games.interface import Ending, Game, GameBatch, LastStep, Ready, Result, Seat
from cleanleague.games.names import base_name, full_name, is_registry_id
from cleanleague.games.names import folder_name as folder_name
from cleanleague.games.openspiel import PREFIX, load_spiel_game
from cleanleague.games.plain.checked import is_position_class
from cleanleague.games.seating import Seating
from cleanleague.games.traits import NO_OPTIONS, Bot, GameOptions
from cleanleague.util.errors import require, unknown_name
from cleanleague.util.user_code import import_named, is_user_code

__all__ = ["Bot", "Ending", "Game", "GameBatch", "LastStep", "Ready", "Result", "Seat", "Seating", "load_game"]

GAMES = {
    "slimevolley": "cleanleague.games.slimevolley:SlimeVolley",
    "microrts": "cleanleague.games.microrts:MicroRTS",
    "tictactoe": "cleanleague.games.boards:TicTacToe",
    "connect4": "cleanleague.games.boards:ConnectFour",
    "showdown": "cleanleague.games.showdown:Showdown",
}
ALIASES = {"SlimeVolley-v0": "slimevolley"}


def _load_users_game(env_id: str, options: GameOptions) -> Game:
    for variable in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # Many games draw with pygame.
        os.environ.setdefault(variable, "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    from cleanleague.games.zoo import allow_old_names

    allow_old_names()
    named = import_named(base_name(env_id)) if is_user_code(env_id) else None
    if isinstance(named, type) and issubclass(named, Game):
        from cleanleague.games.custom import load_custom_game

        return load_custom_game(env_id, options)
    from cleanleague.games.plain.game import load_plain_game
    from cleanleague.games.zoo import load_zoo_game

    game = load_plain_game(env_id) if is_position_class(named) else load_zoo_game(env_id)
    game.check_options(options)
    return game


def load_game(env_id: str, options: GameOptions = NO_OPTIONS) -> Game:
    """An `env_id` of the form module:factory imports that module, so it must come from the user, not from a file."""
    if env_id.startswith(PREFIX):
        return load_spiel_game(env_id, options)
    if is_user_code(env_id) or is_registry_id(env_id):
        return _load_users_game(full_name(env_id), options)
    base = base_name(env_id)
    name = ALIASES.get(base, base)
    if name not in GAMES:
        raise unknown_name("game", base, [*GAMES, *ALIASES, f"{PREFIX}<game>", "classic/<game>", "mpe/<game>"])
    require(base == env_id, f"{name} takes no arguments. Leave out --env-kwargs.")
    return pkgutil.resolve_name(GAMES[name])(options)
