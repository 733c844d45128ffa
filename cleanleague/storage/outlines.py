"""A checkpoint's game, as far as choosing actions needs it. None of the user's code is imported."""

from pathlib import Path

from cleanleague.games import load_game
from cleanleague.games.custom import BatchedOutline
from cleanleague.games.interface import Game
from cleanleague.games.names import is_registry_id
from cleanleague.games.plain.game import PlainOutline
from cleanleague.games.seating import Seating
from cleanleague.games.traits import GameOptions
from cleanleague.storage.checkpoints import Checkpoint
from cleanleague.util.errors import UserError
from cleanleague.util.user_code import is_user_code


def game_of(checkpoint: Checkpoint, path: Path) -> Game:
    if not (is_user_code(checkpoint.game) or is_registry_id(checkpoint.game)):
        return load_game(checkpoint.game, GameOptions(partial_obs=checkpoint.partial_obs))
    from cleanleague.games.zoo.cast import Cast
    from cleanleague.games.zoo.outline import ZooOutline

    try:
        seating = Seating(list(checkpoint.conditions.get("seats", "01")))  # Seats without names go by their numbers.
        if "position" in checkpoint.conditions:
            return PlainOutline(checkpoint.game, checkpoint.conditions["position"])
        if "arrays" in checkpoint.conditions:
            return BatchedOutline(checkpoint.game, checkpoint.conditions["arrays"], seating)
        return ZooOutline(checkpoint.game, Cast.of_conditions(checkpoint.conditions), seating)
    except (ValueError, LookupError, TypeError, AssertionError, RecursionError):
        raise UserError(f"{path} does not describe its game's spaces. Use another checkpoint.") from None
