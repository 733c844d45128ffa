"""The user's own batched `Game`, named as `module:Class`."""

import functools
import hashlib
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gymnasium import spaces

from cleanleague.games.custom.batch import RANDOM_BOT, CheckedBatch
from cleanleague.games.custom.outline import describe_arrays
from cleanleague.games.interface import Bot, Game, GameBatch, GameOptions
from cleanleague.games.traits import OWN_GAME_DEFAULTS, OWN_GAME_PLAIN_DEFAULTS
from cleanleague.games.views import has_planes_first, hides_seat
from cleanleague.util.errors import require
from cleanleague.util.user_code import import_named, keeping_tracebacks


@functools.cache
def _completed(kind: Any, env_id: str) -> type[Game]:
    """The user's class with what every game must have added, so that their own needs only the rules."""
    source = hashlib.sha256(Path(inspect.getfile(kind)).read_bytes()).hexdigest()[:16]

    class CustomGame(kind):
        def __init__(self, options: GameOptions) -> None:
            self.name = env_id
            super().__init__(*[options] * bool(inspect.signature(kind).parameters))
            self.name = env_id  # Checkpoints must lead back to this class, whatever it calls itself.
            self.check_options(options)
            _check(self)
            own = {name for base in type(self).__mro__[1 : type(self).__mro__.index(Game)] for name in vars(base)}
            own |= vars(self).keys()
            self.plays_random_bot = RANDOM_BOT not in self.bots
            self.training_bots: tuple[str, ...] = tuple(self.training_bots or self.bots) or (RANDOM_BOT,)
            self.bots: Mapping[str, Bot] = {RANDOM_BOT: Bot(random=True), **self.bots}
            self.plain_defaults = {**OWN_GAME_PLAIN_DEFAULTS, **self.defaults}
            self.defaults: Mapping[str, Any] = {**OWN_GAME_DEFAULTS, **self.defaults}
            if "has_action_repeat" not in own:  # It is the batch that would have to hold an action.
                self.has_action_repeat = False
            if "agents" not in own and len(self.observation_space.shape) == 3:
                self.agents = ("mlp", "cnn")
            if "normalised" not in own:
                self.normalised = True
            if "planes_first" not in own:
                self.planes_first = has_planes_first(self.observation_space.shape)
            self.knows_win_reward, self._says_if_seat_is_hidden = "win_reward" in own, "hides_seat" in own

        @functools.cached_property
        def hides_seat(self) -> bool:
            """Only a new network needs to know, so the trial games wait for that."""
            return bool(super().hides_seat) if self._says_if_seat_is_hidden else hides_seat(self)

        def __reduce__(self) -> tuple[Any, ...]:
            return load_custom_game, (env_id, self.options)

        @property
        def settings(self) -> dict[str, Any]:
            """An edit to the rules must not mix with the games played before it."""
            return {**super().settings, "source": source}

        @property
        def conditions(self) -> dict[str, Any]:
            return {**super().conditions, "arrays": describe_arrays(self)}

        def make_batch(self, num_games: int, watched: bool = False) -> GameBatch:
            return CheckedBatch(self, super().make_batch(num_games, watched), num_games, self.plays_random_bot)

    return CustomGame


def _check(game: Game) -> None:
    require(
        all(isinstance(bot, Bot) for bot in game.bots.values()),
        f"The bots of {game.name} must map names to Bot(random=...). Its batch plays them.",
    )
    actions = game.action_space
    require(isinstance(game.observation_space, spaces.Box), f"The observation_space of {game.name} must be a Box.")
    require(
        isinstance(actions, spaces.Discrete | spaces.MultiDiscrete)
        and len(actions.shape or ()) <= 1
        and not actions.start.any(),
        f"The action_space of {game.name} must be Discrete, or a flat MultiDiscrete, and start at 0.",
    )


def load_custom_game(env_id: str, options: GameOptions) -> Game:
    kind = import_named(env_id)
    require(
        not kind.__abstractmethods__,
        f"{env_id} lacks {', '.join(sorted(kind.__abstractmethods__))}. Add that to the class itself.",
    )
    require(
        kind.bots or not hasattr(sys.modules[kind.__module__], "BOTS"),
        f"BOTS is for PettingZoo games. List those of {env_id} in its `bots`, and play them in its batch.",
    )
    with keeping_tracebacks():
        return _completed(kind, env_id)(options)
